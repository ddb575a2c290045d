//! The HTTP API. It follows the StableOps contract, so that its SDKs work unchanged. A file per resource.

mod addresses;
mod auth;
mod endpoints;
mod error;
mod exceptions;
mod extract;
pub mod health;
mod keys;
mod orders;
mod page;
pub mod registry;

use std::sync::Arc;

use axum::{
    Router,
    http::StatusCode,
    routing::{get, post},
};
pub use error::ApiError;
pub use extract::Body;
pub use orders::find as find_order;
use stablepipe_connectors::{MasterKey, webhook::Guard};
use stablepipe_pipeline::{
    Fault,
    chains::Chain,
    ports::Store,
    runtime::{Client, Directory},
};
use stablepipe_schemas::{Action, Answered, Counters, GetCounters, Tenant};

pub struct Api {
    pub client: Client,
    pub store: Arc<dyn Store>,
    pub directory: Arc<Directory>,
    pub chains: Vec<Chain>,
    pub guard: Guard,
    pub admin_token: String,
    pub master_key: MasterKey,
}

type State = axum::extract::State<Arc<Api>>;

/// A process without the `api` role has none of these routes.
pub fn routes(api: Option<Arc<Api>>) -> Router {
    let routes = api.map_or_else(Router::new, |api| {
        Router::new()
            .route("/admin/v1/keys", post(keys::create))
            .route("/v1/payment-orders", post(orders::create).get(orders::list))
            .route("/v1/payment-orders/{id}", get(orders::get))
            .route("/v1/payment-orders/{id}/cancel", post(orders::cancel))
            .route("/v1/addresses/import", post(addresses::import))
            .route("/v1/webhook-endpoints", post(endpoints::create).get(endpoints::list))
            .route("/v1/exceptions", get(exceptions::list))
            .with_state(api)
    });
    routes
        .method_not_allowed_fallback(async || {
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "wrong_method", "this route does not take this method")
        })
        .fallback(async || ApiError::new(StatusCode::NOT_FOUND, "unknown_route", "there is no such route"))
}

impl Api {
    async fn ask(&self, tenant: &Tenant, action: Action) -> Result<Answered, ApiError> {
        match self.client.request(tenant, action).await? {
            Answered::Refusal(refusal) => Err(refusal.into()),
            answered => Ok(answered),
        }
    }

    pub async fn counters(&self, tenant: &Tenant) -> Result<Counters, ApiError> {
        match self.ask(tenant, Action::GetCounters(GetCounters {})).await? {
            Answered::Counters(counters) => Ok(counters),
            _ => Err(ApiError::wrong_answer()),
        }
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
