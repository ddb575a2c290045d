//! One endpoint's rows in the store.

use std::{collections::BTreeMap, sync::Arc};

use futures_util::future::try_join;
use stablepipe_schemas::{
    Delivery, DeliveryId, DeliveryReport, DeliveryStatus, Endpoint, EndpointId, Event, EventId, EventType, Record,
    Replay, ReplaySubject, Slot, Stream, Tenant, Timestamp, Topic,
};

use super::retention::first_kept_cursor;
use crate::{
    Fault,
    ports::{Store, StoreRow, StoreTable, wall_clock},
    runtime::{
        labels::{self, Freshness, Label},
        listing::read_rows,
        projector::Owner,
    },
};

/// Above the label of every status. It marks an event that fits the filter and is not owed all the same.
pub(super) const NOT_OWED: Label = Label::MAX;

/// A delivery, with its event and what is on record of it.
pub struct Parcel {
    pub endpoint: EndpointId,
    pub slot: Slot,
    pub event: Event<'static>,
    pub replay: Option<Box<Replay>>,
    pub recorded: Option<Delivery>,
}

impl Parcel {
    pub fn id(&self) -> DeliveryId {
        DeliveryId::new(self.endpoint, self.slot)
    }

    pub fn created_at(&self) -> Timestamp {
        self.replay.as_ref().map_or(self.event.at, |replay| replay.at)
    }

    pub fn is_owed(&self, endpoint: &Endpoint) -> bool {
        self.replay.is_some() || (endpoint.is_owed(self.event.sequence, self.event.kind) && !self.is_own_failure())
    }

    pub fn is_own_failure(&self) -> bool {
        self.event.delivery.as_ref().is_some_and(|failed| failed.endpoint_id == self.endpoint)
    }

    pub fn report(&self) -> DeliveryReport {
        DeliveryReport {
            id: self.id(),
            endpoint_id: self.endpoint,
            event_id: self.event.id,
            event_type: self.event.kind,
            payment_order_id: self.event.payment_order_id,
            replay_of: self.replay.as_ref().and_then(|replay| replay.subject.original_id),
            created_at: self.created_at(),
            ledger: self.recorded.clone(),
        }
    }

    /// What a replay of it sends.
    pub fn again(&self, endpoint: &Endpoint) -> ReplaySubject {
        let Event { sequence, kind, payment_order_id, .. } = self.event;
        let (sequence, original_id) =
            ((kind != EventType::Ping).then_some(sequence), self.is_owed(endpoint).then(|| self.id()));
        ReplaySubject { sequence, kind, payment_order_id, original_id }
    }
}

/// What a sender starts from.
#[derive(Clone, Copy, Eq, PartialEq)]
pub struct Standing {
    /// Per stream, the first delivery that may still need sending.
    pub floors: [i64; 2],
    pub failing_since: Option<Timestamp>,
}

pub struct Ledger {
    store: Arc<dyn Store>,
    tenant: Tenant,
    endpoint: EndpointId,
    /// A sheet is read, changed and written back.
    labelling: tokio::sync::Mutex<()>,
}

impl Ledger {
    pub fn new(store: Arc<dyn Store>, endpoint: &Endpoint) -> Self {
        Self { store, tenant: endpoint.tenant(), endpoint: endpoint.id, labelling: Default::default() }
    }

    /// The owner of the stream's events or replays.
    pub(super) fn source(&self, stream: Stream) -> String {
        match stream {
            Stream::Events => Owner::Tenant(self.tenant.clone()).name(&Topic::Events),
            Stream::Replays => Owner::Endpoint(self.endpoint).name(&Topic::Replays),
        }
    }

    /// The owner of the stream's ledger rows.
    pub(super) fn owner(&self, stream: Stream) -> String {
        format!("{}/{}", self.endpoint, ["events", "replays"][stream as usize])
    }

    /// The stream's deliveries below this have passed their retention.
    pub async fn first_kept(&self, stream: Stream) -> Result<i64, Fault> {
        Ok(self.store.cursor(&first_kept_cursor(&self.source(stream))).await?.unwrap_or(0))
    }

    /// Those that are in the store, ascending.
    pub async fn read(&self, stream: Stream, numbers: &[i64]) -> Result<Vec<Parcel>, Fault> {
        let rows = self.rows::<Delivery>(StoreTable::Deliveries, self.owner(stream), numbers);
        let (subjects, mut rows) = try_join(self.subjects(stream, numbers), rows).await?;
        let parcel = |(number, event, replay)| {
            let recorded = rows.remove(&number);
            Parcel { endpoint: self.endpoint, slot: stream.at(number), event, replay, recorded }
        };
        Ok(subjects.into_iter().map(parcel).collect())
    }

    pub async fn replays(&self, numbers: &[i64]) -> Result<BTreeMap<i64, Replay>, Fault> {
        self.rows(StoreTable::Events, self.source(Stream::Replays), numbers).await
    }

    async fn subjects(&self, stream: Stream, numbers: &[i64]) -> Result<Vec<Subject>, Fault> {
        let events = |sequences| self.rows::<Event>(StoreTable::Events, self.source(Stream::Events), sequences);
        if stream == Stream::Events {
            return Ok(events(numbers).await?.into_iter().map(|(number, event)| (number, event, None)).collect());
        }
        let replays = self.replays(numbers).await?;
        let sequences: Vec<_> = replays.values().filter_map(|replay| replay.subject.sequence).collect();
        let events = events(&sequences).await?;
        let subject = |(number, replay): (i64, Replay)| {
            let event = match replay.subject.sequence {
                Some(sequence) => events.get(&sequence)?.clone(),
                None => {
                    let id = EventId::of(&[&self.endpoint.0, &number.to_be_bytes()]);
                    Event::new(id, &self.tenant, 0, EventType::Ping, replay.at)
                }
            };
            Some((number, event, Some(Box::new(replay))))
        };
        Ok(replays.into_iter().filter_map(subject).collect())
    }

    async fn rows<R: Record>(
        &self,
        table: StoreTable,
        owner: String,
        numbers: &[i64],
    ) -> Result<BTreeMap<i64, R>, Fault> {
        let rows = read_rows(&*self.store, table, &owner, numbers.iter().copied()).await?;
        rows.iter().map(|row| Ok((row.number, R::decode(&row.body)?))).collect()
    }

    pub(in crate::runtime) async fn write(&self, results: &[(Slot, Delivery)]) -> Result<(), Fault> {
        let (mut rows, mut dead) =
            ([BTreeMap::<i64, StoreRow>::new(), BTreeMap::new()], [BTreeMap::new(), BTreeMap::new()]);
        for (Slot { stream, number }, delivery) in results {
            if delivery.status == DeliveryStatus::DeadLetter {
                dead[*stream as usize].extend(Label::new(delivery.status as u8).map(|label| (*number, label)));
            }
            let (rows, version) = (&mut rows[*stream as usize], delivery.version());
            if rows.get(number).is_none_or(|other| other.version < version) {
                rows.insert(*number, StoreRow { number: *number, version, body: delivery.encode() });
            }
        }
        // Replays pick by label, and must not miss a dead letter that a list has shown.
        self.tidy(&dead, None).await?;
        let rows = Stream::ALL.into_iter().zip(rows).filter(|(_, rows)| !rows.is_empty());
        let rows = rows.map(|(stream, rows)| (self.owner(stream), rows.into_values().collect()));
        self.store.write_all(StoreTable::Deliveries, rows.collect()).await
    }

    pub async fn standing(&self, endpoint: &Endpoint) -> Result<Standing, Fault> {
        let mut standing = Standing { floors: [endpoint.first_sequence(), 0], failing_since: None };
        for row in self.store.read(StoreTable::Cursors, &self.endpoint.to_string(), 0..3).await? {
            match standing.floors.get_mut(row.number as usize) {
                Some(floor) => *floor = row.version,
                None => standing.failing_since = row.body.try_into().ok().map(|at| Timestamp(i64::from_be_bytes(at))),
            }
        }
        standing.floors[0] = standing.floors[0].max(self.first_kept(Stream::Events).await?);
        standing.failing_since.take_if(|since| *since < endpoint.enabled_at);
        Ok(standing)
    }

    /// Labels go first, as a restart labels again only from the floors up.
    pub(super) async fn tidy(
        &self,
        labels: &[BTreeMap<i64, Label>; 2],
        standing: Option<Standing>,
    ) -> Result<(), Fault> {
        for (stream, labels) in Stream::ALL.into_iter().zip(labels).filter(|(_, labels)| !labels.is_empty()) {
            let _alone = self.labelling.lock().await;
            labels::write(&*self.store, StoreTable::Deliveries, &self.owner(stream), labels, Freshness::Rising).await?;
        }
        let Some(Standing { floors, failing_since }) = standing else { return Ok(()) };
        let floors = (0..).zip(floors).map(|(number, version)| StoreRow { number, version, body: Vec::new() });
        let body = failing_since.map_or(Vec::new(), |at| at.0.to_be_bytes().into());
        let rows = floors.chain([StoreRow { number: 2, version: wall_clock().0, body }]);
        self.store.write(StoreTable::Cursors, &self.endpoint.to_string(), rows.collect()).await
    }
}

type Subject = (i64, Event<'static>, Option<Box<Replay>>);
