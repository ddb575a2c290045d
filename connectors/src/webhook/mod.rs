//! Posts signed events to merchants.

mod guard;

use std::time::{Duration, Instant};

use async_trait::async_trait;
pub use guard::Guard;
use reqwest::{Client, redirect::Policy};
use stablepipe_pipeline::{
    Fault,
    ports::{Courier, wall_clock},
};
use stablepipe_receiver::signature;
use stablepipe_schemas::{Attempt, DeliveryId, Endpoint, Event, json::webhook_body};

use crate::{MasterKey, describe, retry_after};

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

    async fn post(
        &self,
        endpoint: &Endpoint,
        id: DeliveryId,
        event: &Event<'_>,
        secrets: &[&str],
    ) -> Result<Attempt, String> {
        // An IP literal never reaches the resolver, and the allowed networks may have changed since it was saved.
        let url = self.guard.check_url(&endpoint.url).map_err(|problem| problem.0)?;
        let client = if url.scheme() == "https" { &self.https } else { &self.plain_http };
        let body = webhook_body(event, Some(endpoint));
        let headers = signature::headers(secrets, &event.id.to_string(), wall_clock().seconds(), &body);
        let request = headers.into_iter().fold(client.post(url), |request, (name, value)| request.header(name, value));
        let mut response = request.header("X-Delivery-Id", id.to_string()).body(body).send().await.map_err(describe)?;
        // The status decides, even if the body then fails.
        let mut kept = Vec::new();
        while kept.len() < KEPT_BYTES
            && let Ok(Some(chunk)) = response.chunk().await
        {
            kept.extend_from_slice(&chunk[..chunk.len().min(KEPT_BYTES - kept.len())]);
        }
        Ok(Attempt {
            response_status: Some(response.status().as_u16().into()),
            detail: String::from_utf8_lossy(&kept).into_owned(),
            retry_after_ms: retry_after(&response).map(|wait| wait.as_millis() as i64),
            ..Attempt::default()
        })
    }
}

#[async_trait]
impl Courier for HttpCourier {
    async fn deliver(&self, endpoint: &Endpoint, id: DeliveryId, event: &Event<'_>) -> Result<Attempt, Fault> {
        let (at, started) = (wall_clock(), Instant::now());
        let live = endpoint.secrets.iter().filter(|secret| secret.until.is_none_or(|until| at < until));
        let secrets = live.map(|secret| String::from_utf8(self.master_key.open(&secret.sealed, &endpoint.id.0)?).ok());
        let secrets = secrets.collect::<Option<Vec<_>>>();
        let secrets =
            secrets.ok_or_else(|| Fault::Halt("the master key does not open the endpoint's secret".into()))?;
        let posted = self.post(endpoint, id, event, &secrets.iter().map(String::as_str).collect::<Vec<_>>()).await;
        let attempt = posted.unwrap_or_else(|detail| Attempt { detail, ..Attempt::default() });
        Ok(Attempt { at, duration_ms: started.elapsed().as_millis() as i64, ..attempt })
    }
}
