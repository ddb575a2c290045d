//! Decides which delivery goes to one endpoint next, and what an attempt's result means.

mod health;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use foldhash::HashMap;
use stablepipe_schemas::{Attempt, Delivery, DeliveryStatus, DisabledReason, OrderId, Slot, Stream, Timestamp};

use self::health::{Health, SHORTEST_PROBE_WAIT};

/// An event that is refused this often, by an endpoint that takes others, stops holding back its order.
const REFUSALS_TO_STEP_ASIDE: usize = 3;
/// With this many deliveries failed in a row, the endpoint is the likely cause.
const SUSPECTS_TO_PROBE: usize = 5;
const KEPT_EXTRA_ATTEMPTS: usize = 10;
const LONGEST_RETRY_AFTER: Duration = Duration::from_hours(1);
/// Beyond these, deliveries wait unread in the store.
const MOST_UNSETTLED: usize = 1 << 20;
const MOST_UNSETTLED_IF_DOWN: usize = 1 << 10;
const GONE: Option<i32> = Some(410);

#[derive(Clone)]
pub struct Rules {
    /// The wait after each failure.
    pub retry_schedule: Vec<Duration>,
    pub max_in_flight: usize,
    pub disable_after: Duration,
}

/// Call order for each delivery: `admit`, then `next`, `judge` and, once the result is on record, `settle`.
/// Receivers discard a status that comes out of turn, so an order's events go singly.
pub struct Lane {
    rules: Rules,
    health: Health,
    /// While set, nothing waits for its time: it is about to become a dead letter.
    is_closed: bool,
    /// Per stream.
    next_unread: [i64; 2],
    unsettled: [BTreeMap<i64, Entry>; 2],
    /// Per order, the deliveries that wait for their turn. The first has it.
    turns: HashMap<(Stream, OrderId), VecDeque<i64>>,
    fresh: [BTreeSet<i64>; 2],
    retries: BTreeSet<(Timestamp, Slot)>,
    /// Those that failed since the last success, by the time of that failure.
    suspects: BTreeSet<(Timestamp, Slot)>,
    /// Suspects of an outage that has ended.
    early: BTreeSet<Slot>,
    /// When more was last admitted.
    fed_at: Timestamp,
}

#[derive(Default)]
struct Entry {
    /// `None` if it waits for no other delivery, and none for it.
    order: Option<OrderId>,
    retry_at: Option<Timestamp>,
    /// `None` if it must not be tried early.
    failed_at: Option<Timestamp>,
}

impl Entry {
    fn new(order: Option<OrderId>, recorded: Option<&Delivery>) -> Self {
        let Some(delivery) = recorded else { return Self { order, ..Self::default() } };
        let last = delivery.attempts.last().filter(|last| last.retry_after_ms.is_none());
        Self {
            order: order.filter(|_| !delivery.stepped_aside),
            retry_at: delivery.next_retry_at,
            failed_at: last.map(Attempt::ended_at),
        }
    }
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Due {
    pub slot: Slot,
    /// It is tried before its time.
    pub is_extra: bool,
}

impl Lane {
    pub fn new(rules: Rules, floors: [i64; 2], failing_since: Option<Timestamp>) -> Self {
        Self {
            health: Health::new(rules.max_in_flight, failing_since),
            rules,
            is_closed: false,
            next_unread: floors,
            unsettled: Default::default(),
            turns: HashMap::default(),
            fresh: Default::default(),
            retries: BTreeSet::new(),
            suspects: BTreeSet::new(),
            early: BTreeSet::new(),
            fed_at: Timestamp::default(),
        }
    }

    pub fn set_closed(&mut self, is_closed: bool) {
        if std::mem::replace(&mut self.is_closed, is_closed) && !is_closed {
            self.health = Health::new(self.rules.max_in_flight, None);
        }
    }

    pub fn next_unread(&self, stream: Stream) -> i64 {
        self.next_unread[stream as usize]
    }

    /// Per stream: every delivery below this needs nothing more.
    pub fn floors(&self) -> [i64; 2] {
        [0, 1].map(|stream| self.unsettled[stream].keys().next().copied().unwrap_or(self.next_unread[stream]))
    }

    pub fn failing_since(&self) -> Option<Timestamp> {
        self.health.failing_since
    }

    /// How many requests may be in flight.
    pub fn limit(&self) -> usize {
        if self.is_closed { self.rules.max_in_flight } else { self.health.limit() }
    }

    /// Whether to admit a page now, given that `enough` deliveries are to be ready.
    pub fn takes_more(&mut self, stream: Stream, enough: usize, now: Timestamp) -> bool {
        let (fresh, unsettled) = (self.fresh[stream as usize].len(), self.unsettled[stream as usize].len());
        let takes = if self.health.is_down() && unsettled >= MOST_UNSETTLED_IF_DOWN {
            // Those that it holds may all be bad events, so a few new ones get a try now and then.
            fresh == 0 && now.since(self.fed_at) >= SHORTEST_PROBE_WAIT.max(self.health.failing_for(now) / 4)
        } else {
            fresh < enough
        };
        self.fed_at = if takes { now } else { self.fed_at };
        takes && unsettled < MOST_UNSETTLED
    }

    /// Passes over the stream's next unread delivery, which is not owed.
    pub fn skip(&mut self, stream: Stream) {
        self.next_unread[stream as usize] += 1;
    }

    /// Takes the stream's next unread delivery, with what the ledger has on it.
    pub fn admit(&mut self, stream: Stream, order: Option<OrderId>, recorded: Option<&Delivery>) {
        let slot = stream.at(self.next_unread(stream));
        self.skip(stream);
        if recorded.is_some_and(Delivery::has_ended) {
            return;
        }
        let entry = Entry::new(order, recorded);
        let has_turn = entry.order.is_none_or(|order| {
            let queue = self.turns.entry((stream, order)).or_default();
            queue.push_back(slot.number);
            queue.len() == 1
        });
        self.unsettled[stream as usize].insert(slot.number, entry);
        if has_turn {
            self.schedule(slot);
        }
    }

    /// A delivery to attempt now. First attempts go first, so that stuck deliveries cannot hold up new ones.
    pub fn next(&mut self, now: Timestamp, in_flight: usize) -> Option<Due> {
        if self.wake_at(in_flight)? > now {
            return None;
        }
        let fresh = Stream::ALL.into_iter().find_map(|stream| Some(stream.at(*self.fresh[stream as usize].first()?)));
        let retry = self.retries.first().filter(|(at, _)| *at <= now || self.is_closed).map(|(_, slot)| *slot);
        let on_time = fresh.or(retry);
        let slot = on_time.or(self.early.first().copied()).or(self.suspects.first().map(|(_, slot)| *slot))?;
        self.unschedule(slot);
        Some(Due { slot, is_extra: on_time.is_none() })
    }

    /// When `next` will have something.
    pub fn wake_at(&self, in_flight: usize) -> Option<Timestamp> {
        let at_once = Timestamp::default();
        let has_ready = self.fresh.iter().any(|fresh| !fresh.is_empty()) || !self.early.is_empty();
        let retry_at = self.retries.first().map(|(at, _)| *at);
        let probe_at = (in_flight == 0 && self.suspects.len() >= SUSPECTS_TO_PROBE).then(|| self.health.probe_at());
        let first = [has_ready.then_some(at_once), retry_at, probe_at].into_iter().flatten().min();
        let first = first.filter(|_| in_flight < self.limit())?;
        Some(if self.is_closed { at_once } else { first.max(self.health.paused_until) })
    }

    /// The ledger row after one more attempt. `jitter`, from 0 to 1, stretches the wait by up to a tenth.
    pub fn judge(&mut self, mut delivery: Delivery, attempt: Attempt, may_retry: bool, jitter: f64) -> Delivery {
        let (now, succeeded) = (attempt.ended_at(), attempt.succeeded());
        let on_schedule = || delivery.attempts.iter().chain([&attempt]).filter(|attempt| !attempt.is_extra);
        let planned = match attempt.is_extra {
            true => delivery.next_retry_at,
            false => (self.rules.retry_schedule.get(on_schedule().count() - 1))
                .map(|wait| now + *wait + wait.mul_f64(jitter / 10.0)),
        };
        let asked = now + Duration::from_millis(attempt.retry_after_ms.unwrap_or(0) as u64).min(LONGEST_RETRY_AFTER);
        let will_retry = !succeeded && may_retry && attempt.response_status != GONE;

        // A success between two refusals tells a bad event from an outage.
        let takes_others = delivery.attempts.first().is_some_and(|first| Some(first.at) <= self.health.last_success_at);
        let refusals = on_schedule().filter(|attempt| attempt.response_status.is_some()).count();
        delivery.stepped_aside |=
            will_retry && attempt.response_status.is_some() && takes_others && refusals >= REFUSALS_TO_STEP_ASIDE;
        delivery.next_retry_at = planned.filter(|_| will_retry).map(|planned| planned.max(asked));
        delivery.ended_at = delivery.next_retry_at.is_none().then_some(now);
        delivery.status = match (succeeded, delivery.next_retry_at) {
            (true, _) => DeliveryStatus::Succeeded,
            (false, Some(_)) => DeliveryStatus::Failed,
            (false, None) => DeliveryStatus::DeadLetter,
        };

        if succeeded {
            self.end_outage(now);
        }
        self.health.note(&attempt, self.rules.disable_after);
        delivery.attempt_count += 1;
        delivery.attempts.push(attempt);
        let mut extras = delivery.attempts.iter().enumerate().rev().filter(|(_, attempt)| attempt.is_extra);
        if let Some((oldest, _)) = extras.nth(KEPT_EXTRA_ATTEMPTS) {
            delivery.attempts.remove(oldest);
        }
        delivery
    }

    /// Call it after `judge`.
    pub fn reason_to_disable(&self, attempt: &Attempt) -> Option<DisabledReason> {
        if attempt.response_status == GONE {
            Some(DisabledReason::Gone)
        } else {
            (self.health.failing_for(attempt.ended_at()) > self.rules.disable_after).then_some(DisabledReason::Failing)
        }
    }

    /// A replay can end a delivery at any point, so it may be waiting, or be gone already.
    pub fn settle(&mut self, slot: Slot, recorded: &Delivery) {
        let Some(order) = self.unschedule(slot).map(|entry| entry.order) else { return };
        let unsettled = &mut self.unsettled[slot.stream as usize];
        if recorded.has_ended() {
            unsettled.remove(&slot.number);
        } else {
            // It failed again after the endpoint had taken another, so the endpoint is not the cause.
            let is_bad = matches!(&recorded.attempts[..], [.., before, last] if last.is_extra && Some(before.at) < self.health.last_success_at);
            let entry = Entry::new(order, Some(recorded));
            unsettled.insert(slot.number, Entry { failed_at: entry.failed_at.filter(|_| !is_bad), ..entry });
            self.schedule(slot);
        }
        if let Some(order) = order.filter(|_| recorded.has_ended() || recorded.stepped_aside) {
            self.leave_queue(slot, order);
        }
    }

    fn end_outage(&mut self, now: Timestamp) {
        let was_outage =
            self.suspects.len() >= SUSPECTS_TO_PROBE || self.health.failing_for(now) >= SHORTEST_PROBE_WAIT;
        for (_, slot) in std::mem::take(&mut self.suspects).into_iter().filter(|_| was_outage) {
            if self.unsettled[slot.stream as usize][&slot.number].retry_at > Some(now + SHORTEST_PROBE_WAIT) {
                self.early.insert(slot);
            }
        }
    }

    fn leave_queue(&mut self, slot: Slot, order: OrderId) {
        let key = (slot.stream, order);
        let queue = self.turns.get_mut(&key).expect("a delivery that takes turns is in its order's queue");
        let place = queue.binary_search(&slot.number).expect("the queue ascends");
        queue.remove(place);
        match queue.front() {
            Some(&next) if place == 0 => self.schedule(slot.stream.at(next)),
            Some(_) => {}
            None => drop(self.turns.remove(&key)),
        }
    }

    fn schedule(&mut self, slot: Slot) {
        let Entry { retry_at, failed_at, .. } = self.unsettled[slot.stream as usize][&slot.number];
        match retry_at {
            Some(at) => self.retries.insert((at, slot)),
            None => self.fresh[slot.stream as usize].insert(slot.number),
        };
        self.suspects.extend(failed_at.filter(|at| Some(*at) > self.health.last_success_at).map(|at| (at, slot)));
    }

    fn unschedule(&mut self, slot: Slot) -> Option<&Entry> {
        let entry = self.unsettled[slot.stream as usize].get(&slot.number)?;
        match entry.retry_at {
            Some(at) => self.retries.remove(&(at, slot)),
            None => self.fresh[slot.stream as usize].remove(&slot.number),
        };
        if let Some(at) = entry.failed_at {
            self.suspects.remove(&(at, slot));
            self.early.remove(&slot);
        }
        Some(entry)
    }
}
