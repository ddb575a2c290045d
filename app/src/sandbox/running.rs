use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use axum::Router;
use clap::ValueEnum;
use serde_json::{Value, json};
use stablepipe_pipeline::ports::wall_clock;
use stablepipe_schemas::{Address, json::Text};
use tokio::{runtime::Handle, sync::oneshot, task::JoinHandle};

use super::{
    CHAIN, ORG,
    chain::{FINAL_DEPTH, SimulatedChain},
    controls, node,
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

/// An embedded stablepipe, and the simulated chain that it reads.
pub struct Sandbox {
    pub remote: Remote,
    pub api: Arc<Api>,
    pub(super) chain: Arc<SimulatedChain>,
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
        let config = Config::parse(&format!(
            r#"
            [chains.{CHAIN}]
            rpc = ["http://{node}"]
            poll_interval = "100ms"
            start_block = 0
            confirmed = [{{ blocks = {CONFIRMED_DEPTH} }}]

            [webhooks]
            allow_networks = ["127.0.0.0/8", "::1/128", "{own}"]
            retry_schedule = {retry_schedule:?}
            "#
        ))?;
        let config = Config { data_dir, ..config };
        let server = Server::start(&config, || Secrets::find(&config, |_| None), Role::value_variants(), tokio)?;

        let chain = Arc::new(SimulatedChain::open(&config.data_dir.join("chain.jsonl"), &config.chains[0].chain)?);
        tokio.spawn(server::serve(node_listener, node::routes(chain.clone()), std::future::pending()));
        tokio.spawn(chain.clone().keep_mining());
        let api = server.api.clone().expect("the sandbox runs every role");
        let router = server.router.clone().merge(controls::routes(api.clone(), chain.clone())).merge(more_routes);
        let remote = Remote::at(listener.local_addr()?)?;
        let (stop, stopped) = oneshot::channel();
        let serving = tokio.spawn(server::serve(listener, router, async { drop(stopped.await) }));
        Ok(Self { remote, api, chain, stop, serving, _server: server })
    }

    /// Makes a key and fills its pool.
    pub async fn open_account(&self) -> anyhow::Result<String> {
        let new_key = json!({ "org": ORG, "env": "sandbox" });
        let key = text(&self.remote.post("/admin/v1/keys", &self.api.admin_token, &new_key).await?, "key")?;
        let addresses: Vec<_> =
            (0..ADDRESSES).map(|_| json!({ "chain": CHAIN, "address": Address::Evm(rand::random()) })).collect();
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
        self.chain.mine(CONFIRMED_DEPTH - 1);
    }

    pub fn mine_until_final(&self) {
        self.chain.mine(FINAL_DEPTH);
    }

    pub fn stop(self, tokio: &Handle) -> anyhow::Result<()> {
        drop(self.stop);
        tokio.block_on(self.serving)?
    }
}
