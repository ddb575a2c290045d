//! `stablepipe listen`: events on a developer's machine, with no endpoint that the server must reach.

use std::{io::Write, time::Duration};

use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use sha2::{Digest, Sha256};
use stablepipe_receiver::signature;
use stablepipe_schemas::{EventType, Subscription};
use url::Url;

use super::{Connection, print::cell};
use crate::{forward::Forwarder, remote::Remote};

#[derive(clap::Args)]
pub struct Listen {
    /// Post each event here, signed.
    #[arg(long, value_name = "URL")]
    forward_to: Option<Url>,
    /// Sign with this [default: one derived from the key, the same on every run].
    #[arg(long, env = "STABLEPIPE_WEBHOOK_SECRET", hide_env_values = true)]
    secret: Option<String>,
    /// A type to take [default: all but the opt-in ones].
    #[arg(long)]
    event: Vec<EventType>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Deserialize)]
struct Feed {
    items: Vec<Box<RawValue>>,
    next: u64,
}

impl Listen {
    pub async fn run(self) -> anyhow::Result<()> {
        let (remote, key) = (Remote::new(&self.connection.url)?, self.connection.key()?);
        let secret =
            self.secret.unwrap_or_else(|| signature::secret_from(&Sha256::digest(format!("listen {key}"))[..24]));
        let forwarder = self.forward_to.map(|url| Forwarder::new(url, secret.clone())).transpose()?;
        let filter = Subscription { from_sequence: 0, types: self.event };
        let read = async |after: Option<u64>| -> anyhow::Result<Feed> {
            Ok(remote.call(Method::GET, "/v1/webhook-events", key, &json!({ "after": after })).await?.json().await?)
        };
        let mut next = read(None).await?.next;
        eprintln!("Ready. Requests carry the signing secret {secret}");
        loop {
            let Ok(feed) = read(Some(next)).await.inspect_err(|error| eprintln!("will retry: {error}")) else {
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            };
            next = feed.next;
            for body in &feed.items {
                let event: Value = serde_json::from_str(body.get())?;
                // A newer server may have types that we lack.
                if !serde_json::from_value(event["type"].clone()).is_ok_and(|kind| filter.wants(kind)) {
                    continue;
                }
                let outcome = match &forwarder {
                    Some(forwarder) => match forwarder.post(&cell(&event["id"]), body.get().as_bytes()).await {
                        Ok(status) => format!("  -> {status}"),
                        Err(error) => format!("  -> failed: {error:#}"),
                    },
                    None => String::new(),
                };
                let [at, kind, id, order] = ["/created_at", "/type", "/id", "/data/payment_order_id"]
                    .map(|field| cell(event.pointer(field).unwrap_or_default()));
                let line = format!("{at}  {kind:<23}  {id}  {order}{outcome}");
                if self.connection.json && forwarder.is_some() {
                    eprintln!("{line}");
                }
                writeln!(std::io::stdout(), "{}", if self.connection.json { body.get() } else { &line })?;
            }
        }
    }
}
