//! The time from writing a rollback to reading the last `payment.reverted` that it causes.

use std::time::{Duration, Instant};

use anyhow::ensure;
use stablepipe_schemas::{Event, EventType, Record};

use crate::{
    Args,
    contestant::{Arena, Contestant, EVENTS, PATIENCE},
    workload::{Workload, append_in_turn},
};

const BLOCKS: usize = 10;

/// In milliseconds.
pub fn run(args: &Args, payments: usize) -> anyhow::Result<f64> {
    let mut arena = Arena::new(args, Contestant::OnKafka)?;
    let (log, per_block) = (arena.log()?, payments.div_ceil(BLOCKS));
    let mut workload = Workload::start(&*log, BLOCKS * per_block)?;
    append_in_turn(&*log, &workload.mine(0..0))?;
    for _ in 0..BLOCKS {
        let (commands, numbers) = workload.create(per_block);
        append_in_turn(&*log, &commands)?;
        append_in_turn(&*log, &workload.mine(numbers))?;
    }
    arena.start("engine")?;
    let mut reader = log.reader(&[(EVENTS, 0)])?;
    let mut await_all = |kind| {
        let (started, mut left) = (Instant::now(), BLOCKS * per_block);
        while left > 0 {
            ensure!(started.elapsed() < PATIENCE, "{left} payments never got {kind}");
            match reader.next(0)? {
                Some(message) => left -= usize::from(Event::decode(&message.value)?.kind == kind),
                None => reader.wait(Duration::from_millis(100))?,
            }
        }
        Ok(())
    };
    await_all(EventType::Detected)?;
    // Open rows are written once the input is dry.
    std::thread::sleep(Duration::from_secs(1));
    let started = Instant::now();
    log.append(&workload.roll_back())?;
    await_all(EventType::Reverted)?;
    Ok(started.elapsed().as_secs_f64() * 1e3)
}
