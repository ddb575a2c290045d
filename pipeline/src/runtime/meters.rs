//! The metrics that every job that reads the log has.

use std::time::Duration;

use metrics::{Counter, Gauge, Histogram};
use stablepipe_schemas::Timestamp;
use tokio::time::Instant;

use super::Job;
use crate::{ports::wall_clock, stage::Reading};

const GAUGE_INTERVAL: Duration = Duration::from_secs(2);

pub struct Meters {
    inputs: Counter,
    commit_seconds: Histogram,
    lag_seconds: Gauge,
    gauges: Vec<Gauge>,
    read_at: Option<Instant>,
}

impl Meters {
    pub fn new(job: &Job) -> Self {
        let job = [("job", job.name().to_owned())];
        Self {
            inputs: metrics::counter!("stablepipe_inputs_total", &job),
            commit_seconds: metrics::histogram!("stablepipe_commit_seconds", &job),
            lag_seconds: metrics::gauge!("stablepipe_input_lag_seconds", &job),
            gauges: Vec::new(),
            read_at: None,
        }
    }

    pub fn committed(&self, inputs: u64, last_input_at: Option<Timestamp>, started: Instant) {
        self.inputs.increment(inputs);
        self.commit_seconds.record(started.elapsed());
        last_input_at.inspect(|at| self.lag_seconds.set(wall_clock().since(*at)));
    }

    pub fn idle(&self) {
        self.lag_seconds.set(0);
    }

    pub fn read_gauges(&mut self, read: impl FnOnce() -> Vec<Reading>) {
        if self.read_at.is_none_or(|at| at.elapsed() > GAUGE_INTERVAL) {
            self.read_at = Some(Instant::now());
            let show = |Reading { name, labels, value }| {
                let gauge = metrics::gauge!(name, &labels);
                gauge.set(value as f64);
                gauge
            };
            self.gauges = read().into_iter().map(show).collect();
        }
    }
}

/// The job's next owner reports from now on.
impl Drop for Meters {
    fn drop(&mut self) {
        self.gauges.iter().chain([&self.lag_seconds]).for_each(|gauge| gauge.set(f64::NAN));
    }
}
