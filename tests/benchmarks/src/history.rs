//! What closed orders cost a process that has the same open ones.

use std::time::Instant;

use crate::{
    Args,
    contestant::{Arena, Contestant},
    http::Bench,
    workload::{FINAL_DEPTH, Workload},
};

/// Peak megabytes while it works through the payments; and after a clean stop, milliseconds until it is ready.
pub fn run(args: &Args, contestant: Contestant, payments: usize) -> anyhow::Result<[f64; 2]> {
    let (bench, mut arena) = (Bench::start(args)?, Arena::new(args, contestant)?);
    let (log, open) = (arena.log()?, args.scaled(20_000));
    let mut workload = Workload::start(&*log, 2 * open)?;
    workload.pour(&*log, payments, open.div_ceil(FINAL_DEPTH))?;
    log.append(&workload.create(open).0)?;
    drop(log);
    arena.start("engine")?;
    arena.wait_until(|arena| {
        Ok(arena.metric("stablepipe_open_orders") == Some(open as i64)
            && arena.inputs_done() > Some((payments + open) as i64))
    })?;
    let megabytes = arena.peak_megabytes()?;
    arena.stop_cleanly()?;
    let started = Instant::now();
    bench.open_shop(&mut arena, "api,engine")?;
    Ok([megabytes, started.elapsed().as_secs_f64() * 1e3])
}
