//! Delivers one endpoint's events: reads them and the ledger, does what the lane says, and records each attempt.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use stablepipe_schemas::{Attempt, Delivery, DeliveryStatus, Endpoint, Event, EventId};
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::sync::CancellationToken;

use super::{
    Sink,
    ledger::{Ledger, Recorded},
};
use crate::{lane::Lane, ports::wall_clock};

const REQUESTS_IN_FLIGHT: usize = 32;
const PAGE_EVENTS: i64 = 256;
/// Events beyond these are read again when their turn comes, so a backlog costs little memory.
const CACHED_EVENTS: usize = 1024;
/// Sending pauses while this many results wait for the ledger: a crash would repeat them.
const UNRECORDED_RESULTS: usize = 512;
const CURSOR_INTERVAL: Duration = Duration::from_secs(5);
/// How long a stopping sender waits for requests in flight and for the ledger.
const STOP_GRACE: Duration = Duration::from_secs(3);

enum Done {
    Read(Recorded),
    Attempted {
        sequence: i64,
        event_id: EventId,
        earlier: Option<Delivery>,
        attempt: Attempt,
    },
    /// Another process had finished it.
    Obsolete(i64, Delivery),
    Recorded(Vec<(i64, Delivery)>),
}

pub async fn send_all(
    sink: Arc<Sink>,
    endpoint: Arc<Endpoint>,
    mut bell: watch::Receiver<i64>,
    stop: CancellationToken,
) {
    let ledger = Ledger { sink, endpoint };
    let Some(floor) = stop.run_until_cancelled(ledger.persist(|| ledger.floor())).await else { return };
    let mut sender = Sender {
        lane: Lane::new(floor, ledger.sink.retry_schedule.clone()),
        ledger,
        tasks: JoinSet::new(),
        cache: BTreeMap::new(),
        unrecorded: Vec::new(),
        requests: 0,
        has_unread: true,
        is_reading: false,
        is_recording: false,
        is_failing: false,
        saved_floor: (floor, Instant::now()),
    };
    loop {
        sender.read(*bell.borrow());
        sender.attempt();
        sender.record();
        let retry_at = sender.lane.next_retry_at().filter(|_| sender.has_room());
        let retry_in = retry_at.map(|at| at.since(wall_clock()));
        tokio::select! {
            biased;
            () = stop.cancelled() => break,
            Some(done) = sender.tasks.join_next() => sender.finish(done.expect("a sender's tasks do not panic")),
            Ok(()) = bell.changed() => {}
            () = sleep(retry_in.unwrap_or_default()), if retry_in.is_some() => {}
            () = sleep_until(sender.saved_floor.1 + CURSOR_INTERVAL), if sender.floor_is_unsaved() => {}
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
    ledger: Ledger,
    lane: Lane,
    tasks: JoinSet<Done>,
    /// Events that were never attempted, by sequence.
    cache: BTreeMap<i64, Event<'static>>,
    unrecorded: Vec<(i64, Delivery)>,
    requests: usize,
    has_unread: bool,
    is_reading: bool,
    is_recording: bool,
    is_failing: bool,
    saved_floor: (i64, Instant),
}

impl Sender {
    /// `stored` counts the events that the store should have.
    fn read(&mut self, stored: i64) {
        if (self.has_unread || self.lane.next_unread() < stored)
            && !self.is_reading
            && self.lane.ready_count() < PAGE_EVENTS as usize
        {
            (self.has_unread, self.is_reading) = (false, true);
            let (ledger, first) = (self.ledger.clone(), self.lane.next_unread());
            self.tasks.spawn(async move {
                Done::Read(ledger.persist(|| ledger.read_stored(first..first + PAGE_EVENTS, stored)).await)
            });
        }
    }

    fn has_room(&self) -> bool {
        self.requests < REQUESTS_IN_FLIGHT && self.unrecorded.len() < UNRECORDED_RESULTS
    }

    fn attempt(&mut self) {
        while self.has_room()
            && let Some(sequence) = self.lane.next(wall_clock())
        {
            self.requests += 1;
            self.tasks.spawn(attempt(self.ledger.clone(), sequence, self.cache.remove(&sequence)));
        }
    }

    fn floor_is_unsaved(&self) -> bool {
        !self.is_recording && self.lane.floor() > self.saved_floor.0
    }

    /// Results that arrive during one write share the next.
    fn record(&mut self) {
        let floor_is_due = self.floor_is_unsaved() && self.saved_floor.1.elapsed() >= CURSOR_INTERVAL;
        if self.is_recording || (self.unrecorded.is_empty() && !floor_is_due) {
            return;
        }
        self.is_recording = true;
        let floor = floor_is_due.then(|| self.lane.floor());
        self.saved_floor = floor.map_or(self.saved_floor, |floor| (floor, Instant::now()));
        let (ledger, results) = (self.ledger.clone(), std::mem::take(&mut self.unrecorded));
        self.tasks.spawn(async move {
            ledger.persist(|| ledger.write(&results, floor)).await;
            Done::Recorded(results)
        });
    }

    fn finish(&mut self, done: Done) {
        match done {
            Done::Read(page) => {
                self.is_reading = false;
                self.has_unread |= page.len() == PAGE_EVENTS as usize;
                page.into_iter().for_each(|(event, recorded)| self.admit(event, recorded));
            }
            Done::Attempted { sequence, event_id, earlier, attempt } => {
                self.requests -= 1;
                let delivery = self.lane.judge(event_id, earlier, attempt, rand::random());
                metrics::counter!("stablepipe_webhook_attempts_total", "status" => delivery.status.as_str())
                    .increment(1);
                self.report(&delivery);
                self.unrecorded.push((sequence, delivery));
            }
            Done::Obsolete(sequence, delivery) => {
                self.requests -= 1;
                self.lane.settle(sequence, &delivery);
            }
            Done::Recorded(results) => {
                self.is_recording = false;
                results.iter().for_each(|(sequence, delivery)| self.lane.settle(*sequence, delivery));
            }
        }
    }

    /// Logs when an endpoint starts to fail, and each dead letter.
    fn report(&mut self, delivery: &Delivery) {
        let (endpoint, event) = (self.ledger.endpoint.id, delivery.event_id);
        let was_failing = std::mem::replace(&mut self.is_failing, delivery.status != DeliveryStatus::Succeeded);
        let last = delivery.attempts.last().expect("it was just attempted");
        let cause = || last.response_status.map_or_else(|| last.detail.clone(), |status| format!("HTTP {status}"));
        match delivery.status {
            DeliveryStatus::DeadLetter => tracing::warn!(%endpoint, %event, "dead letter: {}", cause()),
            DeliveryStatus::Failed if !was_failing => tracing::warn!(%endpoint, %event, "webhook failed: {}", cause()),
            DeliveryStatus::Failed | DeliveryStatus::Succeeded => {}
        }
    }

    fn admit(&mut self, event: Event<'static>, recorded: Option<Delivery>) {
        if !self.ledger.endpoint.wants(event.kind) {
            return self.lane.skip();
        }
        self.lane.admit(event.payment_order_id, recorded.as_ref());
        if recorded.is_none() {
            self.cache.insert(event.sequence, event);
            if self.cache.len() > CACHED_EVENTS {
                self.cache.pop_first();
            }
        }
    }
}

async fn attempt(ledger: Ledger, sequence: i64, cached: Option<Event<'static>>) -> Done {
    let read = async || Ok(ledger.read_stored(sequence..sequence + 1, sequence + 1).await?.remove(0));
    let (event, earlier) = match cached {
        Some(event) => (event, None),
        None => ledger.persist(read).await,
    };
    match earlier {
        Some(delivery) if delivery.status != DeliveryStatus::Failed => Done::Obsolete(sequence, delivery),
        earlier => {
            let attempt = ledger.persist(|| ledger.sink.courier.deliver(&ledger.endpoint, &event)).await;
            Done::Attempted { sequence, event_id: event.id, earlier, attempt }
        }
    }
}
