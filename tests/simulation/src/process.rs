//! The lives of one job: it crashes, stops, or is paused while another process takes over.

use std::{
    cell::RefCell,
    hash::Hash,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::anyhow;
use futures_util::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use stablepipe_pipeline::{Fault, runtime::Job};
use tokio::{runtime::Handle, time::Instant};
use tokio_util::sync::CancellationToken;

use crate::{disk::Drive, fate::Fate};

pub struct Life {
    pub fate: Arc<Fate>,
    name: (String, usize),
    /// Set once a successor runs beside it.
    pub is_replaced: AtomicBool,
    death: CancellationToken,
    paused_until: Mutex<Instant>,
}

impl Life {
    pub fn new(fate: &Arc<Fate>, job: &str, number: usize) -> Arc<Self> {
        Arc::new(Self {
            fate: fate.clone(),
            name: (job.into(), number),
            is_replaced: false.into(),
            death: CancellationToken::new(),
            paused_until: Mutex::new(Instant::now()),
        })
    }

    /// A step before which the process may crash, and which may fail.
    pub fn call(&self, what: &'static str, fault: &'static str, odds: f64) -> Result<(), Fault> {
        self.fate.step(what);
        if !self.death.is_cancelled() && self.fate.strikes("crashes", 0.0005) {
            self.death.cancel();
        }
        if self.death.is_cancelled() || self.fate.strikes(fault, odds) {
            return Err(Fault::Retry(format!("{what} failed")));
        }
        Ok(())
    }

    /// The dead never wake.
    pub async fn wait(&self, what: impl Hash, span: Duration) {
        self.fate.sleep((&self.name, &what), span).await;
        let pause = self.paused_until.lock().duration_since(Instant::now());
        if !pause.is_zero() {
            self.fate.sleep((&self.name, &what), pause).await;
        }
        if self.death.is_cancelled() {
            std::future::pending::<()>().await;
        }
    }
}

/// Returns only if the job halts.
pub async fn keep_running(
    fate: Arc<Fate>,
    name: String,
    work: impl AsyncFn(Arc<Life>, Drive, &Job) -> Result<(), Fault>,
) -> anyhow::Error {
    let free_drives = RefCell::default();
    let mut running = FuturesUnordered::new();
    for number in 0.. {
        let (life, job) = (Life::new(&fate, &name, number), Job::new(&name, Handle::current()));
        let ended = CancellationToken::new();
        running.push(live(life.clone(), job.clone(), &free_drives, &work, ended.clone()));
        let next_is_due = async {
            ended.run_until_cancelled(disturb(&life, &job, &ended)).await;
            fate.sleep(&name, Duration::ZERO).await;
            let outage = if fate.strikes("long outages", 0.03) { 150 } else { 3 };
            fate.sleep(&name, fate.span(outage)).await;
        };
        let halt = async {
            while let Some(result) = running.next().await {
                if let Err(Fault::Halt(why)) = result {
                    return anyhow!("{name} halted: {why}");
                }
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            problem = halt => return problem,
            () = next_is_due => {}
        }
    }
    unreachable!("the numbers do not run out")
}

/// Returns when a successor should start although this life goes on.
async fn disturb(life: &Life, job: &Job, ended: &CancellationToken) {
    let fate = &life.fate;
    loop {
        fate.sleep(("disturbance", &life.name), Duration::from_secs(10)).await;
        if fate.strikes("clean stops", 0.03) {
            job.stop();
            ended.cancelled().await;
        } else if fate.strikes("takeovers from a paused process", 0.04) {
            *life.paused_until.lock() = Instant::now() + fate.span(40);
            return life.is_replaced.store(true, Relaxed);
        }
    }
}

async fn live(
    life: Arc<Life>,
    job: Job,
    free_drives: &RefCell<Vec<Drive>>,
    work: &impl AsyncFn(Arc<Life>, Drive, &Job) -> Result<(), Fault>,
    ended: CancellationToken,
) -> Result<(), Fault> {
    let fate = &life.fate;
    fate.sleep(&life.name, Duration::ZERO).await;
    let count = free_drives.borrow().len();
    let is_new = count == 0 || fate.strikes("starts on an empty disk", 0.1);
    let drive = if is_new { Drive::default() } else { free_drives.borrow_mut().remove(fate.roll(0..count)) };
    // Its group tells it to go only some time after it wakes.
    let dismiss = async {
        while !life.is_replaced.load(Relaxed) {
            life.wait("membership", Duration::from_secs(10)).await;
        }
        job.stop();
        std::future::pending().await
    };
    fate.trace(format_args!("{:?} starts", life.name));
    let result = tokio::select! {
        biased;
        result = work(life.clone(), drive.clone(), &job) => result,
        () = life.death.cancelled() => Ok(()),
        never = dismiss => never,
    };
    let has_crashed = life.death.is_cancelled();
    life.death.cancel();
    fate.sleep(&life.name, Duration::ZERO).await;
    fate.trace(format_args!("{:?} ends: {result:?}", life.name));
    if has_crashed {
        drive.lose_writes(fate.roll(0..=Drive::UNSYNCED_WRITES));
    }
    free_drives.borrow_mut().push(drive);
    ended.cancel();
    result
}
