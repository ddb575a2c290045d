//! Decides which event goes to one endpoint next, and what an attempt's result means.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use foldhash::HashMap;
use stablepipe_schemas::{Attempt, Delivery, DeliveryStatus, EventId, OrderId, Timestamp};

/// An event that is refused this often, by an endpoint that takes others, stops holding back its order.
const REFUSALS_TO_STEP_ASIDE: usize = 3;

/// Events are known by their sequence numbers. Call order for each: `admit`, then `next`, `judge` and, once the
/// result is on record, `settle`. Receivers discard a status that comes out of turn, so an order's events go singly.
pub struct Lane {
    retry_schedule: Vec<Duration>,
    next_unread: i64,
    unsettled: BTreeMap<i64, Entry>,
    /// Per order, the events that wait for their turn. The first has it.
    turns: HashMap<OrderId, VecDeque<i64>>,
    ready: BTreeSet<i64>,
    retries: BTreeSet<(Timestamp, i64)>,
    last_success_at: Option<Timestamp>,
}

struct Entry {
    /// `None` if it waits for no other event, and none for it.
    order: Option<OrderId>,
    retry_at: Option<Timestamp>,
}

impl Lane {
    pub fn new(first: i64, retry_schedule: Vec<Duration>) -> Self {
        Self {
            retry_schedule,
            next_unread: first,
            unsettled: BTreeMap::new(),
            turns: HashMap::default(),
            ready: BTreeSet::new(),
            retries: BTreeSet::new(),
            last_success_at: None,
        }
    }

    pub fn next_unread(&self) -> i64 {
        self.next_unread
    }

    /// Every event below this needs nothing more.
    pub fn floor(&self) -> i64 {
        self.unsettled.first_key_value().map_or(self.next_unread, |(sequence, _)| *sequence)
    }

    pub fn ready_count(&self) -> usize {
        self.ready.len()
    }

    pub fn next_retry_at(&self) -> Option<Timestamp> {
        self.retries.first().map(|(at, _)| *at)
    }

    /// Passes over the next unread event, which the endpoint does not want.
    pub fn skip(&mut self) {
        self.next_unread += 1;
    }

    /// Takes the next unread event, with what the ledger has on it.
    pub fn admit(&mut self, order: Option<OrderId>, recorded: Option<&Delivery>) {
        let sequence = self.next_unread;
        self.next_unread += 1;
        if recorded.is_some_and(|delivery| delivery.status != DeliveryStatus::Failed) {
            return;
        }
        let order = order.filter(|_| !recorded.is_some_and(|delivery| delivery.stepped_aside));
        self.unsettled
            .insert(sequence, Entry { order, retry_at: recorded.and_then(|delivery| delivery.next_retry_at) });
        let queue = order.map(|order| self.turns.entry(order).or_default());
        let has_turn = queue.is_none_or(|queue| {
            queue.push_back(sequence);
            queue.len() == 1
        });
        if has_turn {
            self.schedule(sequence);
        }
    }

    /// An event to attempt now.
    pub fn next(&mut self, now: Timestamp) -> Option<i64> {
        self.ready.extend(self.retries.extract_if(..=(now, i64::MAX), |_| true).map(|(_, sequence)| sequence));
        self.ready.pop_first()
    }

    /// The ledger row after one more attempt. `jitter`, from 0 to 1, stretches the wait by up to a tenth.
    pub fn judge(&mut self, event_id: EventId, earlier: Option<Delivery>, attempt: Attempt, jitter: f64) -> Delivery {
        let (mut attempts, stepped_aside) =
            earlier.map_or((Vec::new(), false), |row| (row.attempts, row.stepped_aside));
        let succeeded = attempt.succeeded();
        let wait = self.retry_schedule.get(attempts.len()).filter(|_| !succeeded);
        let ended_at = attempt.at + Duration::from_millis(attempt.duration_ms as u64);
        let next_retry_at = wait.map(|wait| ended_at + *wait + wait.mul_f64(jitter / 10.0));
        let was_refused = !succeeded && attempt.response_status.is_some();
        // A success between two refusals tells a bad event from an outage.
        let takes_others = attempts.first().is_some_and(|first: &Attempt| Some(first.at) <= self.last_success_at);
        if succeeded {
            self.last_success_at = Some(ended_at);
        }
        attempts.push(attempt);

        let refusals = attempts.iter().filter(|attempt| attempt.response_status.is_some()).count();
        let stepped_aside = stepped_aside || (was_refused && takes_others && refusals >= REFUSALS_TO_STEP_ASIDE);
        let status = match (succeeded, next_retry_at) {
            (true, _) => DeliveryStatus::Succeeded,
            (false, Some(_)) => DeliveryStatus::Failed,
            (false, None) => DeliveryStatus::DeadLetter,
        };
        Delivery { event_id, status, next_retry_at, stepped_aside, attempts }
    }

    pub fn settle(&mut self, sequence: i64, recorded: &Delivery) {
        let mut entry = self.unsettled.remove(&sequence).expect("only events from `next` are settled");
        let will_retry = recorded.status == DeliveryStatus::Failed;
        if let Some(order) = entry.order.take_if(|_| recorded.stepped_aside || !will_retry) {
            self.pass_turn(order);
        }
        if will_retry {
            self.unsettled.insert(sequence, Entry { retry_at: recorded.next_retry_at, ..entry });
            self.schedule(sequence);
        }
    }

    fn pass_turn(&mut self, order: OrderId) {
        let queue = self.turns.get_mut(&order).expect("an event that has its turn is in its order's queue");
        queue.pop_front();
        match queue.front() {
            Some(&next) => self.schedule(next),
            None => drop(self.turns.remove(&order)),
        }
    }

    fn schedule(&mut self, sequence: i64) {
        match self.unsettled[&sequence].retry_at {
            Some(at) => self.retries.insert((at, sequence)),
            None => self.ready.insert(sequence),
        };
    }
}
