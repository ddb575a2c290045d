use std::{
    process::ExitCode,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use clap::Parser;
use parking_lot::Mutex;
use stablepipe_simulation::{Tally, simulate};

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// Runs seeds until one breaks a promise.
#[derive(Parser)]
struct Options {
    /// The first seed.
    #[arg(long, default_value_t = 0)]
    seed: u64,
    #[arg(long, default_value_t = 1)]
    count: u64,
    /// Prints each fault, each act of the world and each event.
    #[arg(long)]
    trace: bool,
    /// One per core unless given.
    #[arg(long)]
    threads: Option<usize>,
}

fn main() -> ExitCode {
    let options = Options::parse();
    let (next, end) = (AtomicU64::new(options.seed), options.seed + options.count);
    let (total, failures) = (Mutex::new(Tally::new()), AtomicU64::new(0));
    let work = || {
        while let seed = next.fetch_add(1, Relaxed)
            && seed < end
            && failures.load(Relaxed) == 0
        {
            match simulate(seed, options.trace) {
                Ok(run) => {
                    run.tally.into_iter().for_each(|(name, count)| *total.lock().entry(name).or_default() += count)
                }
                Err(problem) => {
                    failures.fetch_add(1, Relaxed);
                    println!("seed {seed}: {problem:#}");
                }
            }
        }
    };
    let threads = options.threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    if failures.into_inner() > 0 {
        return ExitCode::FAILURE;
    }
    println!("{:>12} seeds kept every promise", options.count);
    total.lock().iter().for_each(|(name, count)| println!("{count:>12} {name}"));
    ExitCode::SUCCESS
}
