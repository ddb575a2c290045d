//! The commands for endpoints and deliveries.

use std::time::Duration;

use anyhow::{Context, ensure};
use clap::Subcommand;
use reqwest::Method;
use serde_json::json;

use super::{Call, Connection, Paging, batches::spinner};

const ENDPOINT: &str = "/v1/webhook-endpoints/{id}";
const DELIVERY: &str = "/v1/webhook-deliveries/{id}";
const PING_PATIENCE: Duration = Duration::from_mins(2);

#[derive(Subcommand)]
pub enum Endpoints {
    /// Create an endpoint. Its secret is shown once.
    Create {
        #[arg(value_name = "URL")]
        target: String,
        #[arg(long)]
        description: Option<String>,
        /// A type to send [default: all but the opt-in ones].
        #[arg(long)]
        event: Vec<String>,
        #[arg(long)]
        redact_metadata: bool,
    },
    /// List endpoints.
    List(Paging),
    /// Change an endpoint.
    Set {
        id: String,
        #[arg(long)]
        description: Option<String>,
        /// A type to send. Those given replace the list.
        #[arg(long)]
        event: Option<Vec<String>>,
        #[arg(long)]
        redact_metadata: Option<bool>,
    },
    /// Delete an endpoint. What it is still owed becomes dead letters.
    Delete { id: String },
    /// Replace the secret. The old one signs too for a while.
    Rotate { id: String },
    /// Stop sending. Its events become dead letters.
    Disable { id: String },
    /// Send again from now on. Replay the dead letters to catch up.
    Enable { id: String },
    /// Send a test event. Exits with 1 if it fails.
    Ping { id: String },
    /// Send one event again, or those of a period.
    #[command(group(clap::ArgGroup::new("what").required(true).args(["event", "from"])))]
    Replay {
        id: String,
        #[arg(long, conflicts_with = "to")]
        event: Option<String>,
        /// Such as 2027-01-01T00:00:00Z.
        #[arg(long)]
        from: Option<String>,
        #[arg(long)]
        to: Option<String>,
    },
}

impl Endpoints {
    pub async fn run(self, connection: &Connection) -> anyhow::Result<()> {
        let post = |id: &str, action, fields| Call::on(Method::POST, &format!("{ENDPOINT}/{action}"), id, fields);
        let call = match self {
            Self::Create { target, description, event, redact_metadata } => Call::post(
                "/v1/webhook-endpoints",
                json!({ "url": target, "description": description, "enabled_events": event, "redact_metadata": redact_metadata }),
            ),
            Self::List(paging) => {
                Call::list("/v1/webhook-endpoints", json!({}), paging, "id url description disabled_reason")
            }
            Self::Set { id, description, event, redact_metadata } => {
                let extra = event.as_ref().map(|_| [(); 0]);
                let fields = json!({ "description": description, "enabled_events": event, "extra_events": extra, "redact_metadata": redact_metadata });
                Call::patch(ENDPOINT, &id, fields)
            }
            Self::Delete { id } => Call::on(Method::DELETE, ENDPOINT, &id, json!({})),
            Self::Rotate { id } => post(&id, "rotate-secret", json!({})),
            Self::Disable { id } => post(&id, "disable", json!({})),
            Self::Enable { id } => post(&id, "enable", json!({})),
            Self::Ping { id } => return ping(connection, post(&id, "ping", json!({}))).await,
            Self::Replay { id, event: Some(event), .. } => post(&id, "replay", json!({ "event_id": event })),
            Self::Replay { id, from, to, .. } => post(&id, "replay-range", json!({ "from": from, "to": to })),
        };
        connection.show(call).await
    }
}

async fn ping(connection: &Connection, call: Call) -> anyhow::Result<()> {
    let (queued, progress) = (connection.send(&call).await?, spinner("waiting for the endpoint"));
    let read = Call::on(Method::GET, DELIVERY, queued["deliveryId"].as_str().unwrap_or_default(), json!({}));
    let attempted = async {
        loop {
            match connection.send(&read).await? {
                delivery if delivery["status"] == "pending" => tokio::time::sleep(Duration::from_millis(100)).await,
                delivery => return anyhow::Ok(delivery),
            }
        }
    };
    let delivery = tokio::time::timeout(PING_PATIENCE, attempted).await.context("the ping is still queued")??;
    progress.finish_and_clear();
    connection.output().answer(&delivery, "")?;
    ensure!(delivery["status"] == "succeeded", "the ping failed: {}", delivery["error_message"]);
    Ok(())
}

#[derive(Subcommand)]
pub enum Deliveries {
    /// List deliveries.
    List {
        /// pending, failed, dead_letter or succeeded.
        #[arg(long)]
        status: Option<String>,
        #[arg(long)]
        endpoint: Option<String>,
        #[arg(long)]
        order: Option<String>,
        /// Also those of exception events and pings.
        #[arg(long)]
        extra_events: bool,
        #[command(flatten)]
        paging: Paging,
    },
    /// Show a delivery and its attempts.
    Show { id: String },
    /// Send a delivery again.
    Replay { id: String },
    /// Send again the dead letters that were not replayed yet.
    ReplayDeadLetters {
        #[arg(long)]
        endpoint: Option<String>,
        #[arg(long)]
        limit: Option<u32>,
    },
}

impl Deliveries {
    pub(super) fn call(self) -> Call {
        match self {
            Self::List { status, endpoint, order, extra_events, paging } => Call::list(
                "/v1/webhook-deliveries",
                json!({ "status": status, "endpoint_id": endpoint, "payment_order_id": order, "extra_events": extra_events }),
                paging,
                "id event_type status attempts error_message next_retry_at payment_order_id",
            ),
            Self::Show { id } => Call::on(Method::GET, DELIVERY, &id, json!({})),
            Self::Replay { id } => Call::on(Method::POST, &format!("{DELIVERY}/replay"), &id, json!({})),
            Self::ReplayDeadLetters { endpoint, limit } => Call::post(
                "/v1/webhook-deliveries/replay-dead-letters",
                json!({ "endpoint_id": endpoint, "limit": limit }),
            ),
        }
    }
}
