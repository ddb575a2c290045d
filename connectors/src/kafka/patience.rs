//! How long a process waits for its brokers.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use rdkafka::error::KafkaResult;

/// The deadline of each call to a broker.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// A broker that is paused gives no error.
pub const TRY_TIMEOUT: Duration = Duration::from_secs(3);
/// A little longer than a broker keeps a transaction open.
pub const COMMIT_TIMEOUT: Duration = Duration::from_secs(12);
/// A stop can meet several waits in a row, and the other processes take over only after it.
const WHILE_STOPPING: Duration = Duration::from_secs(3);

#[derive(Clone, Default)]
pub struct Patience {
    is_stopping: Arc<AtomicBool>,
}

impl Patience {
    /// Also for the waits that have begun.
    pub fn shorten(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
    }

    pub fn has_run_out(&self, waited: Duration, usual: Duration) -> bool {
        waited >= if self.is_stopping.load(Ordering::Relaxed) { WHILE_STOPPING } else { usual }
    }

    /// Leaders and coordinators move when brokers do, and a new cluster elects them on first use.
    pub fn persist<T>(&self, call: impl Fn() -> KafkaResult<T>) -> KafkaResult<T> {
        let started = Instant::now();
        loop {
            match call() {
                Err(_) if !self.has_run_out(started.elapsed(), CALL_TIMEOUT) => {
                    std::thread::sleep(Duration::from_millis(50))
                }
                result => return result,
            }
        }
    }
}
