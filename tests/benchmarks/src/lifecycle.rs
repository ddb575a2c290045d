//! Payments per second, from commands and raw logs that wait in the log to `finalized`.

use std::time::{Duration, Instant};

use anyhow::ensure;
use stablepipe_pipeline::ports::{End, Log, Partition};
use stablepipe_schemas::{Event, Record, Topic};

use crate::{
    Args,
    contestant::{Arena, Contestant, EVENTS, PATIENCE, settle_disk},
    workload::{CHAIN, FINAL_DEPTH, Referee, Workload},
};

const EVENTS_PER_PAYMENT: usize = 4;

/// An engine that has committed nothing for this long has no input left.
const SETTLED_AFTER: Duration = Duration::from_secs(8);

pub struct Outcome {
    pub per_second: f64,
    pub peak_megabytes: f64,
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub payments: usize,
    /// At a time.
    pub open: usize,
    pub orgs: usize,
    pub shares_one_address: bool,
}

impl Shape {
    pub fn usual(payments: usize) -> Self {
        Self { payments, open: payments / 10, orgs: 1, shares_one_address: false }
    }
}

pub fn run(args: &Args, contestant: Contestant, shape: Shape) -> anyhow::Result<Outcome> {
    if args.alone && matches!(contestant, Contestant::Streams { .. }) {
        return Ok(Outcome { per_second: f64::NAN, peak_megabytes: f64::NAN });
    }
    let is_embedded = matches!(contestant, Contestant::Embedded);
    let mut arena = Arena::new(args, contestant)?;
    let mut log = arena.log()?;
    let (payments, per_block) = (shape.payments, shape.open.div_ceil(FINAL_DEPTH));
    let addresses = if shape.shares_one_address { 1 } else { per_block * (FINAL_DEPTH + 2) };
    Workload::start_among(&*log, addresses, shape.orgs)?.pour(&*log, payments, per_block)?;
    let end = |log: &dyn Log, topic| anyhow::Ok(log.end(&Partition::new(topic, 0), End::Stable)?);

    settle_disk()?;
    let peak_megabytes;
    if is_embedded {
        let topics = [Topic::Commands, Topic::EngineRequests, Topic::ChainRaw(CHAIN.into())];
        let inputs = topics.into_iter().map(|topic| end(&*log, topic)).sum::<anyhow::Result<i64>>()?;
        drop(log);
        arena.start("engine")?;
        arena.wait_until(|arena| Ok(arena.inputs_done() >= Some(inputs)))?;
        peak_megabytes = arena.peak_megabytes()?;
        arena.stop();
        log = arena.log()?;
    } else {
        arena.start("engine")?;
        arena.wait_until(|_| Ok(end(&*log, Topic::Events)? >= (EVENTS_PER_PAYMENT * payments) as i64))?;
        peak_megabytes = arena.peak_megabytes()?;
    }
    Ok(Outcome { per_second: check_and_time(&*log, payments)?, peak_megabytes })
}

/// Kills the engine twice amid the backlog, while rows trail their events. Returns the seconds until it is at work again.
pub fn with_crashes(args: &Args, contestant: Contestant, payments: usize) -> anyhow::Result<f64> {
    let mut arena = Arena::new(args, contestant)?;
    let per_block = payments.div_ceil(640);
    let log = arena.log()?;
    Workload::start(&*log, per_block * (FINAL_DEPTH + 2))?.pour(&*log, payments, per_block)?;
    drop(log);
    let mut slowest = Duration::ZERO;
    for is_last in [false, false, true] {
        let started = Instant::now();
        arena.start("engine")?;
        arena.wait_until(|arena| Ok(arena.inputs_done().is_some()))?;
        slowest = slowest.max(started.elapsed());
        let (mut done, mut changed_at) = (None, Instant::now());
        arena.wait_until(|arena| {
            let now_done = arena.inputs_done();
            if std::mem::replace(&mut done, now_done) != now_done {
                changed_at = Instant::now();
            }
            Ok(changed_at.elapsed() > SETTLED_AFTER || (!is_last && done > Some(payments as i64 / 5)))
        })?;
        arena.stop();
    }
    check_and_time(&*arena.log()?, payments)?;
    Ok(slowest.as_secs_f64())
}

/// Goes by the log's own timestamps, and leaves out the first fifth, in which a JVM warms up.
fn check_and_time(log: &dyn Log, payments: usize) -> anyhow::Result<f64> {
    let (mut reader, mut referee, mut times) = (log.reader(&[(EVENTS, 0)])?, Referee::default(), Vec::new());
    let started = Instant::now();
    while referee.finalized < payments {
        ensure!(started.elapsed() < PATIENCE, "only {} of {payments} payments were finalized", referee.finalized);
        match reader.next(0)? {
            Some(message) => times.push(referee.check(&Event::decode(&message.value)?).map(|_| message.at)?),
            None => reader.wait(Duration::from_millis(100))?,
        }
    }
    let timed = &times[times.len() / 5..];
    let elapsed = timed[timed.len() - 1].since(timed[0]).max(Duration::from_millis(1));
    Ok((timed.len() / EVENTS_PER_PAYMENT) as f64 / elapsed.as_secs_f64())
}
