//! The real embedded pipeline on a simulated chain, with a demonstration and controls to play with.

mod chain;
mod controls;
mod demo;
mod node;
mod shop;

use std::{
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    sync::Arc,
};

use anyhow::Context;
use clap::ValueEnum;
use tokio::{runtime::Handle, sync::oneshot};

use self::{chain::SimulatedChain, controls::Control, shop::Shop};
use crate::{
    config::{Config, DEFAULT_LISTEN},
    remote::Remote,
    secrets::Secrets,
    server::{self, Role, Server},
};

const CHAIN: &str = "base-sepolia";
const ORG: &str = "demo";

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    /// Exit after the demonstration, with 0 only if it held.
    #[arg(long)]
    once: bool,
    /// Where to serve the API [default: 127.0.0.1:8080, or any free port with --once].
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    /// Keep orders and the chain here between runs [default: a temporary directory].
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    #[command(subcommand)]
    control: Option<Control>,
}

pub fn run(args: Args, tokio: &Handle) -> anyhow::Result<()> {
    if let Some(control) = args.control {
        return tokio.block_on(control.send());
    }
    let any_port = SocketAddr::new(DEFAULT_LISTEN.ip(), 0);
    let listener = server::listen(args.listen.unwrap_or(if args.once { any_port } else { DEFAULT_LISTEN }))?;
    let node_listener = server::listen(any_port)?;
    let temporary = tempfile::tempdir().context("making a temporary directory")?;
    // A folder of its own, so that the simulated chain can never mix with a real installation's.
    let data_dir = args.data_dir.as_deref().unwrap_or(temporary.path()).join("sandbox");
    let config = Config { data_dir, ..configuration(node_listener.local_addr()?, listener.local_addr()?.ip())? };
    let server = Server::start(&config, || Secrets::find(&config, |_| None), Role::value_variants(), tokio)?;

    let chain = Arc::new(SimulatedChain::open(&config.data_dir.join("chain.jsonl"), &config.chains[0].chain)?);
    tokio.spawn(server::serve(node_listener, node::routes(chain.clone()), std::future::pending()));
    tokio.spawn(chain.clone().keep_mining());
    let shop = Arc::new(Shop::open(config.data_dir.join("shop.json"))?);
    let api = server.api.clone().expect("the sandbox runs every role");
    let router = server.router.clone().merge(controls::routes(api.clone(), chain.clone())).merge(shop.routes());
    let remote = Remote::at(listener.local_addr()?)?;
    let (stop, stopped) = oneshot::channel::<()>();
    let serving = tokio.spawn(server::serve(listener, router, async { drop(stopped.await) }));

    let session = async {
        let key = shop.set_up(&remote, &api.admin_token).await?;
        demo::run(&remote, &key, &shop, &chain).await?;
        if !args.once {
            demo::print_next_steps(&remote, &key, &api.admin_token);
            std::future::pending::<()>().await;
        }
        Ok(())
    };
    tokio.block_on(async {
        let result = tokio::select! {
            result = session => result,
            () = server::stop_signal() => if args.once { Err(anyhow::anyhow!("interrupted")) } else { Ok(()) },
        };
        drop(stop);
        serving.await?.and(result)
    })
}

fn configuration(node: SocketAddr, own: IpAddr) -> anyhow::Result<Config> {
    let own = ipnet::IpNet::from(own);
    Config::parse(&format!(
        r#"
        [chains.{CHAIN}]
        rpc = ["http://{node}"]
        poll_interval = "100ms"
        start_block = 0
        confirmed = [{{ blocks = 3 }}]

        [webhooks]
        allow_networks = ["127.0.0.0/8", "::1/128", "{own}"]
        retry_schedule = ["1s", "5s", "15s", "1m", "5m", "30m", "2h"]
        "#
    ))
}
