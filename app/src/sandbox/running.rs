use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use axum::Router;
use clap::ValueEnum;
use serde_json::{Value, json};
use stablepipe_pipeline::{chains::Chain, ports::wall_clock};
use stablepipe_schemas::json::Text;
use tokio::{runtime::Handle, sync::oneshot, task::JoinHandle};

use super::{
    CHAIN, CHAINS, ORG,
    chain::{FINAL_DEPTH, SimulatedChain},
    controls, nodes,
};
use crate::{
    api::Api,
    config::Config,
    remote::{Remote, text},
    secrets::Secrets,
    server::{self, ANY_PORT, Role, Server},
};

const ADDRESSES: usize = 500;
const CONFIRMED_DEPTH: usize = 3;

/// An embedded stablepipe, and the simulated chains that it reads.
pub struct Sandbox {
    pub remote: Remote,
    pub api: Arc<Api>,
    pub(super) chains: Vec<Arc<SimulatedChain>>,
    stop: oneshot::Sender<()>,
    serving: JoinHandle<anyhow::Result<()>>,
    _server: Server,
}

impl Sandbox {
    pub fn start(
        listen: SocketAddr,
        data_dir: PathBuf,
        retry_schedule: &[&str],
        more_routes: Router,
        tokio: &Handle,
    ) -> anyhow::Result<Self> {
        let (listener, node_listener) = (server::listen(listen)?, server::listen(ANY_PORT)?);
        let (node, own) = (node_listener.local_addr()?, ipnet::IpNet::from(listen.ip()));
        let section = |name| {
            format!(
                r#"
                [chains.{name}]
                rpc = ["http://{node}/{name}"]
                poll_interval = "100ms"
                start_block = 0
                confirmed = [{{ blocks = {CONFIRMED_DEPTH} }}]
                "#
            )
        };
        // Solana's section is the last.
        let sections = CHAINS.map(section).concat();
        let config = Config::parse(&format!(
            r#"{sections}
            mode = "blocks"

            [webhooks]
            allow_networks = ["127.0.0.0/8", "::1/128", "{own}"]
            retry_schedule = {retry_schedule:?}
            "#
        ))?;
        let config = Config { data_dir, is_simulated: true, ..config };
        let server = Server::start(&config, || Secrets::find(&config, |_| None), Role::value_variants(), tokio)?;

        let (mut chains, mut node_routes) = (Vec::new(), Router::new());
        for name in CHAINS {
            let settings =
                config.chains.iter().find(|settings| settings.chain.name == name).expect("it was just configured");
            let chain =
                Arc::new(SimulatedChain::open(&config.data_dir.join(format!("{name}.jsonl")), &settings.chain)?);
            node_routes = node_routes.merge(nodes::routes(chain.clone()));
            tokio.spawn(chain.clone().keep_mining());
            chains.push(chain);
        }
        tokio.spawn(server::serve(node_listener, node_routes, std::future::pending()));
        let api = server.api.clone().expect("the sandbox runs every role");
        let router = server.router.clone().merge(controls::routes(api.clone(), chains.clone())).merge(more_routes);
        let remote = Remote::at(listener.local_addr()?)?;
        let (stop, stopped) = oneshot::channel();
        let serving = tokio.spawn(server::serve(listener, router, async { drop(stopped.await) }));
        Ok(Self { remote, api, chains, stop, serving, _server: server })
    }

    /// Makes a key and fills its pools.
    pub async fn open_account(&self) -> anyhow::Result<String> {
        let new_key = json!({ "org": ORG, "env": "sandbox" });
        let key = text(&self.remote.post("/admin/v1/keys", &self.api.admin_token, &new_key).await?, "key")?;
        let address =
            |chain: &Chain| json!({ "chain": chain.name, "address": chain.family.address_in(&rand::random()) });
        let addresses: Vec<_> = self.chains.iter().flat_map(|it| (0..ADDRESSES).map(|_| address(&it.chain))).collect();
        self.remote.post("/v1/addresses/import", &key, &json!({ "addresses": addresses })).await?;
        Ok(key)
    }

    pub fn new_order(merchant_order_id: &str, amount: &str) -> Value {
        json!({
            "merchant_order_id": merchant_order_id,
            "amount": amount,
            "accepted_assets": [{ "chain": CHAIN, "asset": "USDC" }],
            "expires_at": Text(wall_clock() + Duration::from_mins(15)),
        })
    }

    pub fn mine_until_confirmed(&self) {
        self.chains[0].mine(CONFIRMED_DEPTH - 1);
    }

    pub fn mine_until_final(&self) {
        self.chains[0].mine(FINAL_DEPTH);
    }

    pub fn stop(self, tokio: &Handle) -> anyhow::Result<()> {
        drop(self.stop);
        tokio.block_on(self.serving)?
    }
}
