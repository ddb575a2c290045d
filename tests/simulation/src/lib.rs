//! The real stages, runtime and sink, on simulated ports and one thread. A seed decides everything that happens.

mod chain;
mod disk;
mod fate;
mod log;
mod merchant;
mod model;
mod node;
mod payer;
mod process;
mod receiver;
mod store;
mod world;

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, anyhow};
use stablepipe_pipeline::ports::anchor_clock;
use stablepipe_schemas::Timestamp;
use tokio::task::{JoinSet, LocalSet};

use self::{fate::Fate, world::World};

const TRADING_TIME: Duration = Duration::from_mins(3);
/// What is left to do when the faults end must be done within so many pauses.
const SETTLING_PAUSE: Duration = Duration::from_mins(1);
const SETTLING_PAUSES: usize = 15;

/// How often each thing happened.
pub type Tally = BTreeMap<&'static str, u64>;

#[derive(Debug, Eq, PartialEq)]
pub struct Run {
    pub tally: Tally,
    /// Of the time and the kind of every step.
    pub digest: u64,
}

pub fn simulate(seed: u64, is_traced: bool) -> anyhow::Result<Run> {
    let tokio = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()?;
    LocalSet::new().block_on(&tokio, async {
        anchor_clock(Timestamp::from_seconds(1_800_000_000));
        let world = World::new(Fate::new(seed, is_traced));
        let mut parts = JoinSet::new();
        world.start(&mut parts);
        tokio::select! {
            biased;
            Some(ended) = parts.join_next() => Err(ended.unwrap_or_else(|panic| anyhow!(panic))),
            verdict = trade_and_judge(&world) => verdict.map(|()| world.fate.summary()),
        }
    })
}

async fn trade_and_judge(world: &World) -> anyhow::Result<()> {
    let calm = async {
        world.fate.sleep("calm", TRADING_TIME).await;
        world.fate.calm_down();
        Ok(())
    };
    let trading = tokio::time::timeout(10 * TRADING_TIME, merchant::trade(world));
    futures_util::future::try_join(calm, async { trading.await.context("a request was never answered")? }).await?;
    let mut verdict = Ok(());
    for _ in 0..SETTLING_PAUSES {
        world.fate.sleep("settling", SETTLING_PAUSE).await;
        verdict = model::check(world).await;
        if verdict.is_ok() {
            break;
        }
    }
    verdict
}
