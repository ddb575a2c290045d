//! Posts signed events to merchants.

mod guard;
pub mod signature;

use std::time::{Duration, Instant};

use async_trait::async_trait;
pub use guard::Guard;
use reqwest::{Client, header::CONTENT_TYPE, redirect::Policy};
use stablepipe_pipeline::{
    Fault,
    ports::{Courier, wall_clock},
};
use stablepipe_schemas::{Attempt, DeliveryId, Endpoint, Event, json::webhook_body};

use crate::{MasterKey, describe};

/// How much of a response goes on record.
const KEPT_BYTES: usize = 1024;

pub struct HttpCourier {
    guard: Guard,
    master_key: MasterKey,
    https: Client,
    /// Resolves only to the allowed networks.
    plain_http: Client,
}

impl HttpCourier {
    /// `timeout` covers the connection, the headers and the body together.
    pub fn new(guard: Guard, master_key: MasterKey, timeout: Duration) -> Result<Self, Fault> {
        let client = |is_encrypted| {
            // A redirect or a proxy would reach addresses that the guard never saw.
            let builder = Client::builder().redirect(Policy::none()).no_proxy().no_gzip().timeout(timeout);
            let builder = builder.user_agent(concat!("stablepipe/", env!("CARGO_PKG_VERSION")));
            builder.dns_resolver(guard.resolver(is_encrypted)).build().map_err(|error| Fault::Halt(describe(error)))
        };
        Ok(Self { https: client(true)?, plain_http: client(false)?, guard, master_key })
    }

    async fn post(&self, endpoint: &Endpoint, event: &Event<'_>, secret: &[u8]) -> Result<(i32, String), String> {
        // An IP literal never reaches the resolver, and the allowed networks may have changed since it was saved.
        let url = self.guard.check_url(&endpoint.url).map_err(|problem| problem.0)?;
        let client = if url.scheme() == "https" { &self.https } else { &self.plain_http };
        let body = webhook_body(event, endpoint.redact_metadata);
        let request = client
            .post(url)
            .header(CONTENT_TYPE, "application/json")
            .header(signature::HEADER, signature::sign(&[secret], wall_clock().seconds(), &body))
            .header("X-Event-Id", event.id.to_string())
            .header("X-Delivery-Id", DeliveryId::for_event(endpoint.id, event.id).to_string());
        let mut response = request.body(body).send().await.map_err(describe)?;
        // The status decides, even if the body then fails.
        let mut kept = Vec::new();
        while kept.len() < KEPT_BYTES
            && let Ok(Some(chunk)) = response.chunk().await
        {
            kept.extend_from_slice(&chunk[..chunk.len().min(KEPT_BYTES - kept.len())]);
        }
        Ok((response.status().as_u16().into(), String::from_utf8_lossy(&kept).into_owned()))
    }
}

#[async_trait]
impl Courier for HttpCourier {
    async fn deliver(&self, endpoint: &Endpoint, event: &Event<'_>) -> Result<Attempt, Fault> {
        let secret = self.master_key.open(&endpoint.sealed_secret, &endpoint.id.0);
        let secret = secret.ok_or_else(|| Fault::Halt("the master key does not open the endpoint's secret".into()))?;
        let (at, started) = (wall_clock(), Instant::now());
        let (response_status, detail) = match self.post(endpoint, event, &secret).await {
            Ok((status, body)) => (Some(status), body),
            Err(problem) => (None, problem),
        };
        Ok(Attempt { at, duration_ms: started.elapsed().as_millis() as i64, response_status, detail })
    }
}
