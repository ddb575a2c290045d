//! The time from writing a block record to reading its `payment.detected` events, as committed.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use anyhow::ensure;
use rand::{Rng, SeedableRng, rngs::StdRng};
use stablepipe_pipeline::ports::{End, Log};
use stablepipe_schemas::{Event, EventType, Record};

use crate::{
    Args,
    contestant::{Arena, Contestant, EVENTS, PATIENCE, settle_disk},
    workload::{Referee, Workload},
};

/// Orders are made this many blocks before they are paid: Streams can let a block overtake a command just before it.
const ORDERS_AHEAD: usize = 50;

#[derive(Clone, Copy)]
pub struct Pace {
    block_interval: Duration,
    payments_per_block: usize,
    blocks: usize,
}

impl Pace {
    pub const QUIET: Self = Self { block_interval: Duration::from_millis(100), payments_per_block: 1, blocks: 400 };
    /// A thousand payments a second.
    pub const BUSY: Self = Self { block_interval: Duration::from_millis(20), payments_per_block: 20, blocks: 2000 };
}

/// In milliseconds. A burst warms the contestant up, and the first quarter at pace is left out too.
pub fn run(args: &Args, contestant: Contestant, pace: Pace, percentile: usize) -> anyhow::Result<f64> {
    let mut arena = Arena::new(args, contestant)?;
    let log = arena.log()?;
    let (warm_up, blocks) = (args.scaled(60_000), args.scaled(pace.blocks).max(4));
    let payments = warm_up + blocks * pace.payments_per_block;
    let mut workload = Workload::start(&*log, payments)?;
    workload.pour(&*log, warm_up, 500)?;
    arena.start("engine")?;
    arena.wait_until(|_| Ok(log.end(&EVENTS, End::Stable)? >= 4 * warm_up as i64))?;
    settle_disk()?;

    let (mined_at, detected_at) = std::thread::scope(|scope| {
        let watcher = scope.spawn(|| watch(&*log, payments));
        (feed(&*log, &mut workload, Pace { blocks, ..pace }), watcher.join().expect("the watcher does not panic"))
    });
    let (mined_at, detected_at) = (mined_at?, detected_at?);
    let delay = |(mined, detected): (&Instant, &Option<Instant>)| detected.expect("all were detected") - *mined;
    let mut delays: Vec<_> = mined_at.iter().zip(&detected_at[warm_up..]).skip(mined_at.len() / 4).map(delay).collect();
    Ok(crate::http::percentile(&mut delays, percentile))
}

/// Commands and blocks take turns. Returns when each payment's block was written.
fn feed(log: &dyn Log, workload: &mut Workload, pace: Pace) -> anyhow::Result<Vec<Instant>> {
    // The watcher first reads past the warm-up.
    let mut due = Instant::now() + Duration::from_secs(2);
    let mut random = StdRng::seed_from_u64(1);
    let mut next_beat = || {
        // A steady beat can lock in with a peer that commits on a timer, for better or worse.
        due += pace.block_interval.mul_f64(random.random_range(0.2..0.8));
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
    };
    let (mut mined_at, mut unpaid) = (Vec::new(), VecDeque::new());
    for step in 0..pace.blocks + ORDERS_AHEAD {
        next_beat();
        if step < pace.blocks {
            let (commands, numbers) = workload.create(pace.payments_per_block);
            log.append(&commands)?;
            unpaid.push_back(numbers);
        }
        let Some(block) = unpaid.pop_front_if(|_| step >= ORDERS_AHEAD).map(|numbers| workload.mine(numbers)) else {
            continue;
        };
        next_beat();
        mined_at.extend(std::iter::repeat_n(Instant::now(), pace.payments_per_block));
        log.append(&block)?;
    }
    Ok(mined_at)
}

fn watch(log: &dyn Log, payments: usize) -> anyhow::Result<Vec<Option<Instant>>> {
    let (mut reader, mut referee) = (log.reader(&[(EVENTS, 0)])?, Referee::default());
    let (mut detected_at, mut left, started) = (vec![None; payments], payments, Instant::now());
    while left > 0 {
        ensure!(started.elapsed() < PATIENCE / 5, "{left} payments were never detected");
        let Some(message) = reader.next(0)? else {
            reader.wait(Duration::from_millis(100))?;
            continue;
        };
        let event = Event::decode(&message.value)?;
        let order = referee.check(&event)?;
        if event.kind == EventType::Detected {
            (detected_at[order], left) = (Some(Instant::now()), left - 1);
        }
    }
    Ok(detected_at)
}
