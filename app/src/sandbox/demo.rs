//! The demonstration: one payment to `finalized`, and one through a reorg. It checks what the shop hears.

use std::time::Duration;

use anyhow::ensure;
use serde_json::json;
use stablepipe_schemas::{EventType, Status};

use super::{CHAIN, Control, Sandbox, chain::FINAL_DEPTH, shop::Shop};
use crate::remote::{Remote, text};

const PATIENCE: Duration = Duration::from_secs(30);

pub async fn run(sandbox: &Sandbox, key: &str, shop: &Shop) -> anyhow::Result<()> {
    use Status::*;
    let (remote, chain) = (&sandbox.remote, &sandbox.chains[0]);
    println!("1. A payment of 25.00 USDC on a simulated {CHAIN}");
    let mut order = Story::begin(remote, key, shop, "25.00").await?;
    order.pay().await?;
    order.hears(&[Detected]).await?;
    println!("  mined {FINAL_DEPTH} blocks");
    chain.mine(FINAL_DEPTH);
    order.hears(&[Confirmed, Finalized]).await?;

    println!("\n2. A payment of 40.00 USDC whose block is replaced");
    let mut order = Story::begin(remote, key, shop, "40.00").await?;
    order.pay().await?;
    order.hears(&[Detected]).await?;
    println!("  mined 2 blocks");
    chain.mine(2);
    order.hears(&[Confirmed]).await?;
    println!("  {}", Control::reorg(true).send_to(remote).await?);
    order.hears(&[Reverted, Detected]).await?;
    println!("  mined {FINAL_DEPTH} blocks");
    chain.mine(FINAL_DEPTH);
    order.hears(&[Confirmed, Finalized]).await?;
    println!("\nBoth orders were finalized, once each.");
    Ok(())
}

/// One order, and what the shop should have heard of it so far.
struct Story<'a> {
    remote: &'a Remote,
    shop: &'a Shop,
    id: String,
    expected: Vec<&'static str>,
}

impl<'a> Story<'a> {
    async fn begin(remote: &'a Remote, key: &str, shop: &'a Shop, amount: &str) -> anyhow::Result<Self> {
        let order = Sandbox::new_order(&format!("demo-{:08x}", rand::random::<u32>()), amount);
        let id = text(&remote.post("/v1/payment-orders", key, &order).await?, "id")?;
        let mut story = Self { remote, shop, id, expected: Vec::new() };
        story.hears(&[Status::Created]).await?;
        Ok(story)
    }

    async fn pay(&self) -> anyhow::Result<()> {
        let pay = Control::pay(&self.id);
        println!("  {}", pay.send_to(self.remote).await?);
        Ok(())
    }

    async fn hears(&mut self, statuses: &[Status]) -> anyhow::Result<()> {
        self.expected.extend(statuses.iter().map(|status| EventType::of(*status).as_str()));
        let (id, expected, mut heard) = (&self.id, &self.expected, self.shop.heard.subscribe());
        let enough = heard.wait_for(|heard| heard.get(id).is_some_and(|kinds| kinds.len() >= expected.len()));
        drop(tokio::time::timeout(PATIENCE, enough).await);
        let kinds = heard.borrow().get(id).cloned().unwrap_or_default();
        // The chain mines by itself too, so the shop may have heard more.
        ensure!(
            kinds.iter().take(expected.len()).eq(expected),
            "the demonstration failed: {id} gave {kinds:?}, not {expected:?}"
        );
        Ok(())
    }
}

pub async fn print_next_steps(sandbox: &Sandbox, key: &str) -> anyhow::Result<()> {
    let (url, admin_token) = (&sandbox.remote.url, &sandbox.api.admin_token);
    let mut order = Sandbox::new_order(&format!("demo-{:08x}", rand::random::<u32>()), "19.00");
    let pairs = sandbox.chains.iter().map(|it| json!({ "chain": it.chain.name, "asset": it.token().name }));
    (order["accepted_assets"], order["title"]) = (pairs.collect(), "A demonstration order".into());
    let session = sandbox.remote.post("/v1/checkout-sessions", key, &order).await?;
    let (id, secret) = (text(&session, "id")?, text(&session, "client_secret")?);
    let program = std::env::current_exe().map_or("stablepipe".into(), |path| path.display().to_string());
    let program = shlex::try_quote(&program).unwrap_or("stablepipe".into());
    let in_15_minutes = if cfg!(target_os = "macos") { "-v+15M" } else { "-d '+15 min'" };
    println!(
        r#"
The sandbox is running. It simulates USDC on {CHAIN}, USDT on tron-nile and USDC on solana-devnet.
Each mines a block a second, and a block is final {FINAL_DEPTH} blocks later.
Webhooks are printed here. Ctrl-C stops it.

URL          {url}
API key      {key}
Admin token  {admin_token}
Console      {url}/console#key={key}
Checkout     {url}/c/{id}?client_secret={secret}

Create an order:
  curl -s {url}/v1/payment-orders -H "Authorization: Bearer {key}" -H "Idempotency-Key: $(date +%s)$RANDOM" -H 'Content-Type: application/json' -d '{{"merchant_order_id": "order-'"$(date +%s)$RANDOM"'", "amount": "10.00", "accepted_assets": [{{"chain": "{CHAIN}", "asset": "USDC"}}], "expires_at": "'"$(date -u {in_15_minutes} +%Y-%m-%dT%H:%M:%SZ)"'"}}'
Pay the newest order (or name one, or add --amount 9.50 or --chain tron-nile):
  {program} sandbox pay --url {url}
Replace its block before it is final (add --remine to mine the payment again):
  {program} sandbox reorg --url {url}
Skip time, so that unpaid orders expire:
  {program} sandbox skip 1h --url {url}
"#
    );
    Ok(())
}
