//! `stablepipe drill`: real payments in a sandbox, with a relay that breaks their webhooks in eight ways.

mod drills;
mod relay;
mod rig;
mod shop;

use std::sync::Arc;

use anyhow::{Context, ensure};
use serde_json::json;
use tokio::runtime::Handle;
use url::Url;

use self::{drills::Lesson, relay::Relay, rig::Rig, shop::Shop};
use crate::{
    forward::Forwarder,
    remote::text,
    sandbox::Sandbox,
    server::{self, ANY_PORT},
};

/// Short, so that an outage of a second is a long one.
const RETRY_SCHEDULE: [&str; 2] = ["100ms", "200ms"];

#[derive(clap::Args)]
pub struct Args {
    /// Start this in place of the example shop. It must read the SHOP_ variables and keep the same three tables.
    #[arg(long, value_name = "COMMAND", conflicts_with = "endpoint")]
    shop: Option<String>,
    /// Drill a receiver that is running, from outside. It is sent sandbox orders, so use a test copy.
    #[arg(long, value_name = "URL")]
    endpoint: Option<Url>,
    /// The secret with which that receiver verifies.
    #[arg(long, env = "STABLEPIPE_WEBHOOK_SECRET", hide_env_values = true)]
    secret: Option<String>,
}

pub fn run(args: Args, tokio: &Handle) -> anyhow::Result<()> {
    let directory = tempfile::tempdir().context("making a temporary directory")?;
    let (shop, forwarder) = match args.endpoint {
        Some(url) => {
            let secret =
                args.secret.context("--secret: give the secret with which the endpoint verifies signatures")?;
            (None, Forwarder::new(url, secret)?)
        }
        None => {
            let shop = tokio.block_on(Shop::start(args.shop.as_deref(), directory.path()))?;
            let forwarder = shop.forwarder()?;
            (Some(shop), forwarder)
        }
    };
    let relay = Arc::new(Relay::new(forwarder));
    let sandbox = Sandbox::start(ANY_PORT, directory.path().join("sandbox"), &RETRY_SCHEDULE, relay.routes(), tokio)?;
    let session = async {
        let key = sandbox.open_account().await?;
        let endpoint = json!({ "url": format!("{}{}", sandbox.remote.url, relay::ROUTE) });
        let endpoint = sandbox.remote.post("/v1/webhook-endpoints", &key, &endpoint).await?;
        relay.trust(text(&endpoint, "secret")?);
        run_all(&Rig { sandbox: &sandbox, key, relay: &relay, shop: shop.as_ref() }).await
    };
    let result = tokio.block_on(async {
        tokio::select! {
            result = session => result,
            () = server::stop_signal() => Err(anyhow::anyhow!("interrupted")),
        }
    });
    drop(shop);
    sandbox.stop(tokio).and(result)
}

async fn run_all(rig: &Rig<'_>) -> anyhow::Result<()> {
    if rig.shop.is_none() {
        println!("From outside, only the receiver's answers can be seen: not its database, nor what it ships.\n");
    }
    let mut failures = 0;
    for (title, drill) in drills::ALL {
        rig.relay.set(relay::Mode::Pass);
        match drill(rig).await {
            Ok(Lesson { was_run, record, retry, key, unseen }) => {
                println!("{title} ... {}", if was_run { "held" } else { "not run" });
                let expected = if rig.shop.is_none() { "(expected) " } else { "" };
                println!("   record: {expected}{record}\n   retry: {retry}\n   key: {key}");
                if rig.shop.is_none() {
                    println!("   unseen: {unseen}");
                }
            }
            Err(error) => {
                println!("{title} ... FAILED: {error:#}");
                failures += 1;
            }
        }
        println!();
    }
    ensure!(failures == 0, "{failures} of {} checks failed", drills::ALL.len());
    println!("{}", if rig.shop.is_some() { "All held." } else { "All that can be seen from outside held." });
    Ok(())
}
