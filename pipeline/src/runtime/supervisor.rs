//! Runs each job on its own thread, restarts it after a passing fault, and shares partitions among processes.

use std::{
    collections::BTreeMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    thread::JoinHandle,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use stablepipe_schemas::Topic;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::{
    Fault,
    ports::{Log, Partition},
};

/// How long a job may block before it looks at whether it should stop.
pub(crate) const TICK: Duration = Duration::from_millis(200);

/// Long enough for a job that was fenced to learn that it lost its partition, before it would fence its successor.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);

#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Problem {
    pub message: String,
    pub is_halted: bool,
}

pub struct Supervisor {
    root: Job,
    running: Vec<Running>,
}

/// What a job's code knows of its supervisor.
#[derive(Clone)]
pub struct Job {
    name: String,
    stop: CancellationToken,
    tokio: Handle,
    problems: Arc<Mutex<BTreeMap<String, Problem>>>,
}

/// Dropping it stops the job and waits for it.
struct Running {
    job: Job,
    thread: Option<JoinHandle<()>>,
}

impl Supervisor {
    pub fn new(tokio: Handle) -> Self {
        Self { root: Job::new("", tokio), running: Vec::new() }
    }

    /// Gives the current problems, by job.
    pub fn health(&self) -> impl Fn() -> BTreeMap<String, Problem> + Send + Sync + use<> {
        let problems = self.root.problems.clone();
        move || problems.lock().clone()
    }

    pub fn spawn(&mut self, name: &str, work: impl FnMut(&Job) -> Result<(), Fault> + Send + 'static) {
        self.running.push(self.root.spawn(name.into(), work));
    }

    /// Runs `work` for each partition of `topics` for as long as `group` gives it to this process. It may block.
    pub fn share(
        &mut self,
        log: Arc<dyn Log>,
        group: &'static str,
        topics: Vec<Topic>,
        work: impl AsyncFn(&Partition, &Job) -> Result<(), Fault> + Send + Sync + 'static,
    ) {
        let work = Arc::new(work);
        self.spawn(group, move |job| {
            let mut membership = log.join(group, &topics)?;
            let mut held = BTreeMap::<Partition, Running>::new();
            job.report(Ok(()));
            while !job.is_stopping() {
                let assigned = membership.poll(TICK)?;
                // All are told before any is waited for, as their new owners are starting already.
                let lost: Vec<_> = held.extract_if(.., |partition, _| !assigned.contains(partition)).collect();
                lost.iter().for_each(|(_, running)| running.job.stop.cancel());
                drop(lost);
                for partition in assigned {
                    let name = match &partition.topic {
                        Topic::ChainRaw(chain) => format!("{group}.{chain}"),
                        _ => format!("{group}.{}", partition.index),
                    };
                    let work = work.clone();
                    held.entry(partition.clone())
                        .or_insert_with(|| job.spawn(name, move |job| job.tokio.block_on(work(&partition, job))));
                }
            }
            Ok(())
        });
    }
}

impl Drop for Supervisor {
    /// Tells all jobs at once, so that they stop side by side.
    fn drop(&mut self) {
        self.root.stop.cancel();
    }
}

impl Job {
    /// One that no supervisor runs.
    pub fn new(name: &str, tokio: Handle) -> Self {
        Self { name: name.into(), stop: CancellationToken::new(), tokio, problems: Arc::default() }
    }

    pub fn stop(&self) {
        self.stop.cancel();
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn is_stopping(&self) -> bool {
        self.stop.is_cancelled()
    }

    pub(crate) fn check_running(&self) -> Result<(), Fault> {
        if self.is_stopping() { Err(Fault::Retry("stopped while reading".into())) } else { Ok(()) }
    }

    pub(crate) fn stop_token(&self) -> CancellationToken {
        self.stop.child_token()
    }

    pub(crate) fn tokio(&self) -> &Handle {
        &self.tokio
    }

    /// `None` if the job was told to stop first.
    pub async fn unless_stopped<T>(&self, future: impl Future<Output = T>) -> Option<T> {
        self.stop.run_until_cancelled(future).await
    }

    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> Option<T> {
        self.tokio.block_on(self.unless_stopped(future))
    }

    pub fn sleep(&self, span: Duration) {
        self.block_on(async { tokio::time::sleep(span).await });
    }

    /// Shows or clears this job's problem. A problem is logged when it changes.
    pub fn report(&self, state: Result<(), &Fault>) {
        let job = &self.name;
        let mut problems = self.problems.lock();
        match state {
            Ok(()) if problems.remove(job).is_some() => tracing::info!(job, "recovered"),
            Ok(()) => {}
            Err(fault) => {
                let problem = Problem { message: fault.to_string(), is_halted: matches!(fault, Fault::Halt(_)) };
                match (problems.insert(job.clone(), problem.clone()) == Some(problem), fault) {
                    (true, _) => {}
                    (false, Fault::Halt(_)) => tracing::error!(job, "halted: {fault}"),
                    (false, Fault::Retry(_)) => tracing::warn!(job, "will retry: {fault}"),
                }
            }
        }
        self.show(u8::from(state.is_ok()).into(), u8::from(matches!(state, Err(Fault::Halt(_)))).into());
    }

    fn show(&self, healthy: f64, halted: f64) {
        metrics::gauge!("stablepipe_job_healthy", "job" => self.name.clone()).set(healthy);
        metrics::gauge!("stablepipe_job_halted", "job" => self.name.clone()).set(halted);
    }

    fn spawn(&self, name: String, work: impl FnMut(&Job) -> Result<(), Fault> + Send + 'static) -> Running {
        let job = Self { name, stop: self.stop.child_token(), ..self.clone() };
        let own = job.clone();
        let thread = std::thread::Builder::new().name(job.name.clone()).spawn(move || own.keep_running(work));
        Running { job, thread: Some(thread.expect("the system can start a thread")) }
    }

    fn keep_running(&self, mut work: impl FnMut(&Job) -> Result<(), Fault>) {
        let mut pause = FIRST_PAUSE;
        while !self.is_stopping() {
            let started = Instant::now();
            let result = catch_unwind(AssertUnwindSafe(|| work(self)));
            let result =
                result.unwrap_or_else(|_| Err(Fault::Halt("an invariant broke; the log has the details".into())));
            let (Err(fault), false) = (result, self.is_stopping()) else { return };
            self.report(Err(&fault));
            if let Fault::Halt(_) = fault {
                return;
            }
            if started.elapsed() > 8 * LONGEST_PAUSE {
                pause = FIRST_PAUSE;
            }
            self.sleep(pause);
            pause = (2 * pause).min(LONGEST_PAUSE);
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.job.stop.cancel();
        if let Some(thread) = self.thread.take() {
            thread.join().ok();
        }
        self.job.problems.lock().remove(&self.job.name);
        self.job.show(f64::NAN, f64::NAN);
    }
}
