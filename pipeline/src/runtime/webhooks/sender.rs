//! Delivers to one endpoint: reads its deliveries, does what the lane says, and records each attempt.

use std::{collections::BTreeMap, mem::take, sync::Arc, time::Duration};

use stablepipe_schemas::{
    Action, Attempt, Delivery, DeliveryStatus, Endpoint, EndpointChange, EventType, Slot, Stream, Timestamp, digest,
};
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::sync::CancellationToken;

use super::{
    Ledger, Parcel, Sink,
    attempt::{Outcome, Route, closure},
    ledger::{NOT_OWED, Standing},
};
use crate::{lane::Lane, ports::wall_clock, runtime::labels::Label};

/// Sending pauses while this many results wait for the ledger: a crash would repeat them.
const UNRECORDED_RESULTS: usize = 512;
/// Shorter than a takeover, so that a process that was paused looks at the ledger before it sends.
const CACHE_LIFE: Duration = Duration::from_secs(2);
/// These need no share, so endpoints that hang cannot hold up the others.
const OWN_REQUESTS: usize = 4;
const LABEL_INTERVAL: Duration = Duration::from_millis(100);
const STANDING_INTERVAL: Duration = Duration::from_secs(5);
/// How long a stopping sender waits for requests in flight and for the ledger.
const STOP_GRACE: Duration = Duration::from_secs(3);

enum Done {
    Read { stream: Stream, page: Vec<Parcel>, is_full: bool, read_at: Instant },
    Tried(Outcome),
    Recorded(Vec<(Slot, Delivery)>),
    Tidied,
}

/// `bells` count, per stream, what the store should have.
pub async fn send_all(
    sink: Arc<Sink>,
    mut changes: watch::Receiver<Arc<Endpoint>>,
    [mut events, mut replays]: [watch::Receiver<i64>; 2],
    stop: CancellationToken,
) {
    let endpoint = changes.borrow().clone();
    let route = Arc::new(Route { ledger: Ledger::new(sink.store.clone(), &endpoint), sink, endpoint: changes.clone() });
    let standing = route.persist(|| route.ledger.standing(&endpoint));
    let Some(standing) = stop.run_until_cancelled(standing).await else { return };
    let mut sender = Sender::new(route, standing);
    while !sender.is_finished() {
        sender.read([*events.borrow(), *replays.borrow()]);
        let wait = sender.attempt().map(|at| at.since(wall_clock()));
        sender.record();
        let tidy_at = sender.tidy_at();
        tokio::select! {
            biased;
            () = stop.cancelled() => break,
            () = sleep_until(tidy_at.unwrap_or_else(Instant::now)), if tidy_at.is_some() => sender.tidy(),
            Some(done) = sender.tasks.join_next() => sender.finish(done.expect("a sender's tasks do not panic")),
            Ok(()) = events.changed() => {}
            Ok(()) = replays.changed() => {}
            Ok(()) = changes.changed() => {}
            () = sleep(wait.unwrap_or_default()), if wait.is_some() => {}
        }
        while let Some(done) = sender.tasks.try_join_next() {
            sender.finish(done.expect("a sender's tasks do not panic"));
        }
    }
    let drain = async {
        while let Some(Ok(done)) = sender.tasks.join_next().await {
            sender.finish(done);
            sender.record();
        }
    };
    tokio::time::timeout(STOP_GRACE, drain).await.ok();
}

struct Sender {
    route: Arc<Route>,
    lane: Lane,
    tasks: JoinSet<Done>,
    /// Some of the deliveries that were never attempted. The others are read again when their turn comes.
    cache: BTreeMap<Slot, (Parcel, Instant)>,
    unrecorded: Vec<(Slot, Delivery)>,
    /// They go before the results that caused them, so that a crash cannot lose one.
    untold: Vec<Action>,
    /// Per stream.
    unlabelled: [BTreeMap<i64, Label>; 2],
    has_unread: [bool; 2],
    is_reading: [bool; 2],
    requests: usize,
    is_recording: bool,
    /// `None` while that is under way.
    tidied_at: Option<Instant>,
    saved: (Standing, Instant),
    /// The `enabled_at` for which the engine was asked to disable the endpoint. Nothing is sent until it has.
    disabling: Option<Timestamp>,
}

impl Sender {
    fn new(route: Arc<Route>, standing: Standing) -> Self {
        Self {
            lane: Lane::new(route.sink.rules.clone(), standing.floors, standing.failing_since),
            route,
            tasks: JoinSet::new(),
            cache: BTreeMap::new(),
            unrecorded: Vec::new(),
            untold: Vec::new(),
            unlabelled: Default::default(),
            has_unread: [true; 2],
            is_reading: [false; 2],
            requests: 0,
            is_recording: false,
            tidied_at: Some(Instant::now()),
            saved: (standing, Instant::now()),
            disabling: None,
        }
    }

    fn is_finished(&self) -> bool {
        let (endpoint, [events, replays]) = (self.route.endpoint.borrow(), self.saved.0.floors);
        endpoint.deleted_before.is_some_and(|end| events >= end) && replays >= endpoint.replays
    }

    /// It follows the endpoint's pace, so that one that is down holds few events in memory.
    fn page_size(&self) -> usize {
        (8 * self.lane.limit()).clamp(32, 256)
    }

    fn read(&mut self, stored: [i64; 2]) {
        for (index, stream) in Stream::ALL.into_iter().enumerate() {
            let (first, size) = (self.lane.next_unread(stream), self.page_size());
            let has_more = self.has_unread[index] || first < stored[index];
            if has_more && !self.is_reading[index] && self.lane.takes_more(stream, size, wall_clock()) {
                (self.has_unread[index], self.is_reading[index]) = (false, true);
                let (route, read_at) = (self.route.clone(), Instant::now());
                self.tasks.spawn(async move {
                    let page = route.read(stream, first..first + size as i64, stored[index]).await;
                    Done::Read { stream, is_full: page.len() == size, page, read_at }
                });
            }
        }
    }

    /// Starts what may be started, and says when that may be more.
    fn attempt(&mut self) -> Option<Timestamp> {
        let (endpoint, now) = (self.route.endpoint(), wall_clock());
        self.lane.set_closed(!endpoint.is_enabled());
        if self.unrecorded.len() >= UNRECORDED_RESULTS
            || (endpoint.is_enabled() && self.disabling == Some(endpoint.enabled_at))
        {
            return None;
        }
        loop {
            let share =
                (self.requests >= OWN_REQUESTS).then(|| self.route.sink.shared_requests.clone().try_acquire_owned());
            let share = share.transpose().ok()?;
            let Some(due) = self.lane.next(now, self.requests) else { return self.lane.wake_at(self.requests) };
            let (route, cached) = (self.route.clone(), self.cache.remove(&due.slot));
            let cached = cached.filter(|(_, read_at)| read_at.elapsed() < CACHE_LIFE).map(|(parcel, _)| parcel);
            self.requests += 1;
            self.tasks.spawn(async move {
                let _share = share;
                Done::Tried(route.attempt(due, cached).await)
            });
        }
    }

    /// Results that arrive during one write share the next.
    fn record(&mut self) {
        if self.is_recording || self.unrecorded.is_empty() {
            return;
        }
        self.is_recording = true;
        let (route, results, actions) = (self.route.clone(), take(&mut self.unrecorded), take(&mut self.untold));
        self.tasks.spawn(async move {
            let tenant = route.endpoint().tenant();
            route.persist(|| route.sink.tell_engine(&tenant, &actions)).await;
            route.persist(|| route.ledger.write(&results)).await;
            Done::Recorded(results)
        });
    }

    fn standing(&self) -> Standing {
        Standing { floors: self.lane.floors(), failing_since: self.lane.failing_since() }
    }

    fn standing_due_at(&self) -> Option<Instant> {
        let (standing, (saved, at)) = (self.standing(), self.saved);
        let is_urgent = standing.failing_since != saved.failing_since;
        (standing != saved).then(|| if is_urgent { at } else { at + STANDING_INTERVAL })
    }

    fn tidy_at(&self) -> Option<Instant> {
        let soonest = self.tidied_at? + LABEL_INTERVAL;
        let has_labels = self.unlabelled.iter().any(|labels| !labels.is_empty());
        if has_labels { Some(soonest) } else { self.standing_due_at().map(|at| at.max(soonest)) }
    }

    /// Writes what can trail the ledger's rows.
    fn tidy(&mut self) {
        let standing = self.standing_due_at().filter(|at| *at <= Instant::now()).map(|_| self.standing());
        self.saved = standing.map_or(self.saved, |standing| (standing, Instant::now()));
        self.tidied_at = None;
        let (route, labels) = (self.route.clone(), take(&mut self.unlabelled));
        self.tasks.spawn(async move {
            route.persist(|| route.ledger.tidy(&labels, standing)).await;
            Done::Tidied
        });
    }

    fn finish(&mut self, done: Done) {
        match done {
            Done::Read { stream, page, is_full, read_at } => {
                self.is_reading[stream as usize] = false;
                self.has_unread[stream as usize] |= is_full;
                let endpoint = self.route.endpoint();
                page.into_iter().for_each(|parcel| self.admit(parcel, &endpoint, read_at));
            }
            Done::Tried(outcome) => {
                self.requests -= 1;
                match outcome {
                    Outcome::Ended(slot, delivery) => self.unrecorded.push((slot, delivery)),
                    Outcome::Attempted { parcel, attempt, replaced } => {
                        self.judge(*parcel, attempt);
                        self.unrecorded.extend(replaced);
                    }
                }
            }
            Done::Recorded(results) => {
                self.is_recording = false;
                for (slot, delivery) in results {
                    self.lane.settle(slot, &delivery);
                    self.cache.remove(&slot);
                    self.label(slot, Label::new(delivery.status as u8));
                }
            }
            Done::Tidied => self.tidied_at = Some(Instant::now()),
        }
        while self.cache.len() > 4 * self.page_size() {
            self.cache.pop_first();
        }
    }

    fn admit(&mut self, parcel: Parcel, endpoint: &Endpoint, read_at: Instant) {
        let slot = parcel.slot;
        if !parcel.is_owed(endpoint) {
            self.label(slot, parcel.is_own_failure().then_some(NOT_OWED));
            return self.lane.skip(slot.stream);
        }
        self.lane.admit(slot.stream, parcel.event.payment_order_id, parcel.recorded.as_ref());
        match &parcel.recorded {
            Some(recorded) => self.label(slot, Label::new(recorded.status as u8)),
            None => drop(self.cache.insert(slot, (parcel, read_at))),
        }
    }

    fn label(&mut self, slot: Slot, label: Option<Label>) {
        let Some(label) = label else { return };
        let known = self.unlabelled[slot.stream as usize].entry(slot.number).or_insert(label);
        *known = label.max(*known);
    }

    fn judge(&mut self, mut parcel: Parcel, attempt: Attempt) {
        let (endpoint, kind, was_failing) = (self.route.endpoint(), parcel.event.kind, self.lane.failing_since());
        let jitter = f64::from(digest("jitter", &[&parcel.id().0, &attempt.at.0.to_be_bytes()])[0]) / 256.0;
        metrics::histogram!("stablepipe_webhook_attempt_seconds").record(attempt.duration_ms as f64 / 1e3);
        let may_retry = kind != EventType::Ping && endpoint.is_enabled();
        let mut delivery = self.lane.judge(parcel.recorded.take().unwrap_or_default(), attempt, may_retry, jitter);
        if delivery.status == DeliveryStatus::DeadLetter {
            delivery.note = closure(&endpoint, &parcel);
        }
        metrics::counter!("stablepipe_webhook_attempts_total", "status" => delivery.status.as_str()).increment(1);
        let last = delivery.attempts.last().expect("it was just attempted");
        if let Some(error) = last.error() {
            let (id, event) = (endpoint.id, parcel.event.id);
            let order = parcel.event.payment_order_id.map(tracing::field::display);
            if delivery.status == DeliveryStatus::DeadLetter {
                tracing::warn!(endpoint = %id, %event, order, "dead letter: {error}");
                self.report_death(&parcel, &delivery, &endpoint);
            } else if was_failing.is_none() {
                tracing::warn!(endpoint = %id, %event, order, "webhook failed: {error}");
            }
            if let Some(reason) = self.lane.reason_to_disable(last).filter(|_| endpoint.is_enabled())
                && self.disabling.replace(endpoint.enabled_at) != Some(endpoint.enabled_at)
            {
                tracing::warn!(endpoint = %id, "disabling the endpoint: {reason}");
                let change = EndpointChange::Disable { reason, since: Some(endpoint.enabled_at) };
                self.untold.push(Action::ChangeEndpoint(id.to_string(), change));
            }
        }
        self.unrecorded.push((parcel.slot, delivery));
    }

    fn report_death(&mut self, parcel: &Parcel, delivery: &Delivery, endpoint: &Endpoint) {
        // News of a failure must not breed more of itself.
        let is_news = parcel.event.kind < EventType::DeliveryFailed;
        let listens = |other: &Arc<Endpoint>| {
            other.id != endpoint.id && other.is_enabled() && other.subscription().wants(EventType::DeliveryFailed)
        };
        if is_news && self.route.sink.directory.endpoints(&endpoint.tenant()).iter().any(listens) {
            let mut ledger = delivery.clone();
            ledger.attempts.drain(..ledger.attempts.len() - 1);
            self.untold.push(Action::ReportDeadLetter(stablepipe_schemas::DeliveryReport {
                ledger: Some(ledger),
                ..parcel.report()
            }));
        }
    }
}
