//! `sandbox pay`, `reorg` and `skip`: the commands, and the route that carries them out.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{Json, Router, routing::post};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use serde_json::json;
use stablepipe_schemas::{Action, Address, Amount, Env, Order, Refusal, RefusalCode, Status, Tenant};
use url::Url;

use super::{
    ORG,
    chain::{FINAL_DEPTH, SimulatedChain},
};
use crate::api::{Api, ApiError, Body, public::checkout::Session};
use crate::remote::Remote;

const ROUTE: &str = "/sandbox/control";
const LONGEST_SKIP: Duration = Duration::from_hours(24 * 365);

#[derive(clap::Subcommand, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Control {
    /// Pay an order on a simulated chain.
    Pay {
        /// The payment order's id [default: the newest order].
        order: Option<String>,
        /// Send this instead of the order's amount.
        #[arg(long)]
        amount: Option<Amount>,
        /// Pay the order's instruction on this chain [default: its first].
        #[arg(long, conflicts_with = "to")]
        chain: Option<String>,
        /// Send to this address instead of an order's.
        #[arg(long, requires = "amount", conflicts_with = "order")]
        to: Option<Address>,
        #[command(flatten)]
        #[serde(skip)]
        at: At,
    },
    /// Replace the block of the last payment, while it is not final.
    Reorg {
        /// Mine the payment again in a later block.
        #[arg(long)]
        remine: bool,
        #[command(flatten)]
        #[serde(skip)]
        at: At,
    },
    /// Let chain time pass: open payments become final, and unpaid orders expire.
    Skip {
        /// How long, such as 90s or 1h.
        #[arg(value_parser = humantime::parse_duration, default_value = "1h")]
        span: Duration,
        #[command(flatten)]
        #[serde(skip)]
        at: At,
    },
}

#[derive(clap::Args, Default)]
pub struct At {
    /// The running sandbox.
    #[arg(long, env = "STABLEPIPE_URL", default_value = "http://127.0.0.1:8080")]
    url: Option<Url>,
}

impl Control {
    pub fn pay(order: &str) -> Self {
        Self::Pay { order: Some(order.into()), amount: None, chain: None, to: None, at: At::default() }
    }

    pub fn reorg(remine: bool) -> Self {
        Self::Reorg { remine, at: At::default() }
    }

    pub fn skip(span: Duration) -> Self {
        Self::Skip { span, at: At::default() }
    }

    pub async fn send(self) -> anyhow::Result<()> {
        let (Self::Pay { at, .. } | Self::Reorg { at, .. } | Self::Skip { at, .. }) = &self;
        let remote = Remote::new(at.url.as_ref().expect("it has a default").as_str())?;
        println!("{}", self.send_to(&remote).await?);
        Ok(())
    }

    /// Returns what happened, in words.
    pub async fn send_to(&self, remote: &Remote) -> anyhow::Result<String> {
        Ok(remote.post(ROUTE, "", self).await?["message"].as_str().unwrap_or_default().to_owned())
    }

    async fn carry_out(self, world: &World) -> Result<String, ApiError> {
        match self {
            Self::Pay { to: Some(to), amount: Some(amount), .. } => world.pay(to, amount),
            Self::Pay { order, amount, chain, .. } => {
                let tenant = Tenant { org: ORG.into(), env: Env::Sandbox };
                let order = match order {
                    Some(id) => world.api.ask(&tenant, Action::GetOrder(id)).await?,
                    None => newest_order(&world.api, &tenant).await?,
                };
                let place =
                    order.instructions.iter().find(|place| chain.as_ref().is_none_or(|chain| *place.chain == chain));
                let place = place.ok_or_else(|| ApiError::invalid("chain", "the order has no instruction on it"))?;
                Ok(format!("{}, for {}", world.pay(place.address, amount.unwrap_or(order.amount))?, order.id))
            }
            Self::Reorg { remine, .. } => {
                let too_late =
                    format!("no payment is in the last {FINAL_DEPTH} blocks, and older ones are final: pay first");
                let lost = world.chains[world.last_paid.load(Relaxed)].reorg(remine).await;
                let lost = lost.ok_or(Refusal::new(RefusalCode::WrongStatus, too_late))?;
                let fate = if remine { "was mined again" } else { "is gone" };
                Ok(format!("replaced the blocks from {} on; the transfer {fate}", lost.number))
            }
            Self::Skip { span, .. } if span > LONGEST_SKIP => {
                Err(ApiError::invalid("span", "it must be a year or less"))
            }
            Self::Skip { span, .. } => {
                join_all(world.chains.iter().map(|chain| chain.skip(span))).await;
                Ok(format!("the chains went {} ahead, and are back in the present", humantime::format_duration(span)))
            }
        }
    }
}

/// What the controls act on.
struct World {
    api: Arc<Api>,
    chains: Vec<Arc<SimulatedChain>>,
    last_paid: AtomicUsize,
}

impl World {
    fn pay(&self, to: Address, amount: Amount) -> Result<String, ApiError> {
        let index = self.chains.iter().position(|it| it.chain.family == to.family()).expect("each family has a chain");
        let (chain, token) = (&self.chains[index], self.chains[index].token());
        let units = amount.base_units(token.decimals).filter(|units| u64::try_from(*units).is_ok());
        let unsendable =
            || ApiError::invalid("amount", format_args!("{} has {} decimals, and 64 bits", token.name, token.decimals));
        let block = chain.pay(to, units.ok_or_else(unsendable)?);
        self.last_paid.store(index, Relaxed);
        let hash = chain.hash_text(block.payments[0].tx_hash);
        Ok(format!("sent {amount} {} to {to} in block {} by {hash}", token.name, block.number))
    }
}

pub fn routes(api: Arc<Api>, chains: Vec<Arc<SimulatedChain>>) -> Router {
    let world = Arc::new(World { api, chains, last_paid: AtomicUsize::new(0) });
    let simulated = world.clone();
    let simulate = async move |Session(order), Body(Simulation { action, chain }): Body<Simulation>| {
        let pay =
            |amount| Control::Pay { order: Some(order.id.to_string()), amount, chain, to: None, at: At::default() };
        let control = match action {
            Button::Pay => pay(None),
            Button::Underpay => pay(Some(
                order.amount.saturating_sub(Amount::CENT.times(order.amount.steps_below(Amount::CENT) / 10 + 1)),
            )),
            Button::Reorg => Control::reorg(false),
        };
        control.carry_out(&simulated).await.map(|message| Json(json!({ "message": message })))
    };
    let api = world.api.clone();
    let control = async move |Body(control): Body<Control>| {
        control.carry_out(&world).await.map(|message| Json(json!({ "message": message })))
    };
    Router::new()
        .route(ROUTE, post(control))
        .route("/public/v1/checkouts/{id}/simulate", post(simulate))
        .with_state(api)
}

/// A button on the checkout page.
#[derive(Deserialize)]
struct Simulation {
    action: Button,
    chain: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Button {
    Pay,
    Underpay,
    Reorg,
}

async fn newest_order(api: &Api, tenant: &Tenant) -> Result<Order, ApiError> {
    let shelf = api.whole_shelf::<Order>(tenant, api.counters(tenant).await?.orders).await?;
    let newest = shelf.page(Status::ALL, None, 0, 1).await?.items.pop();
    Ok(newest.ok_or(Refusal::new(RefusalCode::NotFound, "create an order first"))?)
}
