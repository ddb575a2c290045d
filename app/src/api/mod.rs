//! The HTTP API. It follows the StableOps contract, so that its SDKs work unchanged. A file per resource.

mod addresses;
mod admin;
mod auth;
mod balances;
mod chain_events;
mod checkouts;
mod deliveries;
mod endpoints;
mod error;
mod exceptions;
mod explain;
mod export;
mod extract;
mod halts;
pub mod health;
mod links;
mod maintenance;
mod orders;
mod overview;
mod page;
pub mod public;
mod refunds;
pub mod registry;
mod replays;
mod reply;
mod rescan;
mod routes;

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

pub use addresses::MOST_ADDRESSES;
pub use error::ApiError;
pub use extract::Body;
pub use routes::routes;
use serde::de::DeserializeOwned;
use stablepipe_connectors::{MasterKey, local::LocalDisk, webhook::Guard};
use stablepipe_pipeline::{
    Fault,
    chains::{self, Chain},
    ports::{Log, Node, Store},
    runtime::{self, Client, Directory, Entry, Listed, Nodes, Shelf},
};
use stablepipe_schemas::{Action, ChainProgress, Counters, Endpoint, Name, Refusal, Tenant};

use self::page::Paging;

const CHECK_ROUTE: &str = "/v1/reconciliation/check";
/// How long an answer that must be complete waits for the projector.
const PROJECTOR_PATIENCE: Duration = Duration::from_secs(10);

pub struct Api {
    pub client: Client,
    pub log: Arc<dyn Log>,
    /// Set when embedded.
    pub disk: Option<LocalDisk>,
    pub store: Arc<dyn Store>,
    pub directory: Arc<Directory>,
    pub chains: Vec<Chain>,
    pub nodes: BTreeMap<Name, Nodes>,
    pub guard: Guard,
    pub limits: public::Limits,
    /// Its chains are the sandbox's.
    pub is_simulated: bool,
    pub rotation_overlap: Duration,
    pub admin_token: String,
    pub master_key: MasterKey,
}

type State = axum::extract::State<Arc<Api>>;

impl Api {
    /// Asks the engine and not the store, so the answer is never older than a webhook or an earlier answer.
    pub async fn ask<T: DeserializeOwned>(&self, tenant: &Tenant, action: Action) -> Result<T, ApiError> {
        Ok(self.client.request(tenant, action).await??)
    }

    /// `None` in place of a refusal.
    async fn look_up<T: DeserializeOwned>(&self, tenant: &Tenant, action: Action) -> Result<Option<T>, ApiError> {
        Ok(self.client.request(tenant, action).await?.ok())
    }

    pub async fn counters(&self, tenant: &Tenant) -> Result<Counters, ApiError> {
        self.ask(tenant, Action::GetCounters).await
    }

    async fn progress(&self, tenant: &Tenant, chain: &Chain) -> Result<Option<ChainProgress>, ApiError> {
        self.ask(tenant, Action::GetProgress(chain.name.clone())).await
    }

    async fn page<L: Listed>(
        &self,
        tenant: &Tenant,
        filters: &[L::Filter],
        key: Option<&str>,
        paging: Paging,
    ) -> Result<runtime::Page<L>, ApiError> {
        extract::check_length("query", key, 255)?;
        Ok(Shelf::<L>::open(&*self.store, tenant).await?.page(filters, key, paging.offset, paging.limit).await?)
    }

    /// Waits until the store has the first `count` rows.
    pub async fn whole_shelf<L: Listed>(&self, tenant: &Tenant, count: i64) -> Result<Shelf<'_, L>, ApiError> {
        let started = Instant::now();
        loop {
            let shelf = Shelf::open(&*self.store, tenant).await?;
            if shelf.has_all(count).await? {
                return Ok(shelf);
            }
            wait_for_projector(started).await?;
        }
    }

    /// A configured chain of the tenant's environment.
    fn chain(&self, tenant: &Tenant, name: &str) -> Result<&Chain, String> {
        let chain = chains::find(&self.chains, name, tenant.env).map_err(|problem| problem.0)?;
        chain.ok_or_else(|| format!("{name} is not configured under [chains]"))
    }

    /// A node that was just seen to serve the chain.
    async fn node(&self, chain: &Chain) -> Result<&dyn Node, ApiError> {
        let unset = || {
            Refusal::wrong_status(format!("chains.{}.rpc is not set in the process that serves the API", chain.name))
        };
        self.nodes.get(&chain.name).ok_or_else(unset)?.pick().await.map_err(ApiError::node)
    }

    /// For `map_err`: the next request will ask another node.
    fn blame(&self, chain: &Chain) -> impl Fn(Fault) -> ApiError {
        |fault| {
            self.nodes[&chain.name].pass_over();
            ApiError::node(fault)
        }
    }

    /// Deleted ones too.
    async fn endpoints(&self, tenant: &Tenant) -> Result<Vec<Arc<Endpoint>>, ApiError> {
        self.refresh_directory().await?;
        Ok(self.directory.endpoints(tenant))
    }

    async fn put_in_directory(&self, entry: impl Entry + Send + 'static) -> Result<(), ApiError> {
        self.in_directory(move |directory| directory.put(&entry)).await
    }

    async fn refresh_directory(&self) -> Result<(), ApiError> {
        let now = Instant::now();
        self.in_directory(move |directory| directory.catch_up(now)).await
    }

    /// The directory's calls block.
    async fn in_directory(
        &self,
        work: impl FnOnce(&Directory) -> Result<(), Fault> + Send + 'static,
    ) -> Result<(), ApiError> {
        let directory = self.directory.clone();
        Ok(tokio::task::spawn_blocking(move || work(&directory))
            .await
            .map_err(Fault::retry("using the directory"))??)
    }
}

async fn wait_for_projector(since: Instant) -> Result<(), Fault> {
    tokio::time::sleep(Duration::from_millis(50)).await;
    if since.elapsed() < PROJECTOR_PATIENCE { Ok(()) } else { Err(Fault::Retry("the projector is behind".into())) }
}
