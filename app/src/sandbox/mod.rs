//! The real embedded pipeline on three simulated chains, with a demonstration and controls to play with.

mod chain;
mod controls;
mod demo;
mod nodes;
mod running;
mod shop;

use std::{net::SocketAddr, path::PathBuf, sync::Arc};

use anyhow::Context;
use tokio::runtime::Handle;

use self::shop::Shop;
pub use self::{controls::Control, running::Sandbox};
use crate::{
    config::DEFAULT_LISTEN,
    server::{self, ANY_PORT},
};

/// The demonstration and the drills use the first.
const CHAINS: [&str; 3] = ["base-sepolia", "tron-nile", "solana-devnet"];
const CHAIN: &str = CHAINS[0];
const RETRY_SCHEDULE: [&str; 7] = ["1s", "5s", "15s", "1m", "5m", "30m", "2h"];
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
    let listen = args.listen.unwrap_or(if args.once { ANY_PORT } else { DEFAULT_LISTEN });
    let temporary = tempfile::tempdir().context("making a temporary directory")?;
    // A folder of its own, so that the simulated chain can never mix with a real installation's.
    let data_dir = args.data_dir.as_deref().unwrap_or(temporary.path()).join("sandbox");
    let shop = Arc::new(Shop::open(data_dir.join("shop.json"))?);
    let sandbox = Sandbox::start(listen, data_dir, &RETRY_SCHEDULE, shop.routes(), tokio)?;
    let session = async {
        let key = shop.set_up(&sandbox).await?;
        demo::run(&sandbox, &key, &shop).await?;
        if !args.once {
            demo::print_next_steps(&sandbox, &key).await?;
            std::future::pending::<()>().await;
        }
        Ok(())
    };
    let result = tokio.block_on(async {
        tokio::select! {
            result = session => result,
            () = server::stop_signal() => if args.once { Err(anyhow::anyhow!("interrupted")) } else { Ok(()) },
        }
    });
    sandbox.stop(tokio).and(result)
}
