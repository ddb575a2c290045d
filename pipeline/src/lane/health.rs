//! How an endpoint has been answering, and so how hard it may be pressed.

use std::time::Duration;

use stablepipe_schemas::{Attempt, Timestamp};

const FIRST_LIMIT: usize = 16;
const FAILURES_WHEN_DOWN: usize = 16;
const LONGEST_PAUSE: Duration = Duration::from_mins(1);
pub(super) const SHORTEST_PROBE_WAIT: Duration = Duration::from_secs(10);

pub(super) struct Health {
    limit: usize,
    most: usize,
    failures: usize,
    last_failure_at: Timestamp,
    pub failing_since: Option<Timestamp>,
    pub last_success_at: Option<Timestamp>,
    pub paused_until: Timestamp,
}

impl Health {
    pub fn new(most: usize, failing_since: Option<Timestamp>) -> Self {
        Self {
            limit: FIRST_LIMIT.min(most),
            most,
            failures: 0,
            last_failure_at: failing_since.unwrap_or_default(),
            failing_since,
            last_success_at: None,
            paused_until: Timestamp::default(),
        }
    }

    /// A failure after a silence of `memory` begins a new run.
    pub fn note(&mut self, attempt: &Attempt, memory: Duration) {
        let now = attempt.ended_at();
        if attempt.succeeded() {
            (self.failures, self.failing_since, self.last_success_at) = (0, None, Some(now));
            self.limit = (self.limit + 1).min(self.most);
            return;
        }
        if self.failures > 0 && attempt.at.since(self.last_failure_at) > memory {
            self.failing_since = None;
        }
        (self.failures, self.last_failure_at) = (self.failures + 1, now);
        self.failing_since.get_or_insert(now);
        if self.is_down() {
            self.limit = 1;
        } else if matches!(attempt.response_status, None | Some(429 | 502..=504)) {
            self.limit = self.limit.div_ceil(2);
        }
        if let (Some(429 | 503), Some(wait)) = (attempt.response_status, attempt.retry_after_ms) {
            self.paused_until = self.paused_until.max(now + Duration::from_millis(wait as u64).min(LONGEST_PAUSE));
        }
    }

    /// How many requests may be in flight.
    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn is_down(&self) -> bool {
        self.failures >= FAILURES_WHEN_DOWN
    }

    pub fn failing_for(&self, now: Timestamp) -> Duration {
        self.failing_since.map_or(Duration::ZERO, |since| now.since(since))
    }

    pub fn probe_at(&self) -> Timestamp {
        self.last_failure_at + (self.failing_for(self.last_failure_at) / 8).clamp(SHORTEST_PROBE_WAIT, LONGEST_PAUSE)
    }
}
