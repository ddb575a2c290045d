//! Finds a tenant's events and deliveries. A pending delivery has no row, so lists go by labels: of each event's
//! type, and of each delivery's status.

use std::{cmp::Reverse, collections::BTreeMap, ops::Range, sync::Arc};

use stablepipe_schemas::{
    DeliveryStatus, Endpoint, Event, EventType, Order, Record, Slot, Stream, Tenant, Timestamp, Topic,
};

use super::{Ledger, Parcel, kind_of, retention::first_kept_cursor};
use crate::{
    Fault,
    ports::{Store, StoreTable},
    runtime::{Page, labels, listing::owner},
};

const EVENTS_PER_READ: i64 = 4096;

#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    pub status: Option<DeliveryStatus>,
    pub order: Option<&'a Order>,
    /// Also those of opt-in types.
    pub has_extra_events: bool,
}

/// As it stood when it was opened.
pub struct History {
    store: Arc<dyn Store>,
    owner: String,
    /// By sequence.
    kinds: Vec<u8>,
    first_kept: i64,
}

impl History {
    pub async fn open(store: Arc<dyn Store>, tenant: &Tenant) -> Result<Self, Fault> {
        let owner = owner(&Topic::Events, tenant);
        let first_kept = Self::first_kept(&*store, tenant).await?;
        Ok(Self { kinds: labels::read_all(&*store, StoreTable::Events, &owner).await?, first_kept, store, owner })
    }

    /// The events below this have passed their retention.
    pub async fn first_kept(store: &dyn Store, tenant: &Tenant) -> Result<i64, Fault> {
        Ok(store.cursor(&first_kept_cursor(&owner(&Topic::Events, tenant))).await?.unwrap_or(0))
    }

    pub fn event_count(&self) -> i64 {
        self.kinds.len() as i64
    }

    pub fn ledger(&self, endpoint: &Endpoint) -> Ledger {
        Ledger::new(self.store.clone(), endpoint)
    }

    /// Those that are in the store.
    pub async fn events(
        store: &dyn Store,
        tenant: &Tenant,
        sequences: Range<i64>,
    ) -> Result<Vec<Event<'static>>, Fault> {
        Self::read_events(store, &owner(&Topic::Events, tenant), sequences).await
    }

    async fn read_events(store: &dyn Store, owner: &str, sequences: Range<i64>) -> Result<Vec<Event<'static>>, Fault> {
        store
            .read(StoreTable::Events, owner, sequences)
            .await?
            .iter()
            .map(|row| Ok(Event::decode(&row.body)?))
            .collect()
    }

    /// The sequences of a period's events, ascending. It stops once it has more than `most`.
    pub async fn between(
        &self,
        period: Range<Timestamp>,
        is_wanted: impl Fn(EventType) -> bool,
        most: usize,
    ) -> Result<Vec<i64>, Fault> {
        let (mut found, mut end) = (Vec::new(), self.event_count());
        while end > self.first_kept && found.len() <= most {
            let page =
                Self::read_events(&*self.store, &self.owner, (end - EVENTS_PER_READ).max(self.first_kept)..end).await?;
            // Times ascend only roughly, as a command that took a detour keeps its own.
            end = if page.iter().all(|event| event.at < period.start) { 0 } else { end - EVENTS_PER_READ };
            let fitting = page.iter().rev().filter(|event| period.contains(&event.at) && is_wanted(event.kind));
            found.extend(fitting.map(|event| event.sequence));
        }
        found.reverse();
        Ok(found)
    }

    /// The numbers of the endpoint's deliveries that fit, ascending.
    pub async fn select(&self, endpoint: &Endpoint, stream: Stream, wanted: Wanted<'_>) -> Result<Vec<i64>, Fault> {
        let (store, ledger) = (&*self.store, self.ledger(endpoint));
        let source = ledger.source(stream);
        let replay_kinds;
        let (kinds, first) = match stream {
            Stream::Events => (&self.kinds, endpoint.first_sequence().max(self.first_kept)),
            Stream::Replays if endpoint.replays == 0 => return Ok(Vec::new()),
            Stream::Replays => {
                replay_kinds = labels::read_all(store, StoreTable::Events, &source).await?;
                (&replay_kinds, ledger.first_kept(stream).await?)
            }
        };
        let all = first..first.max(kinds.len() as i64);
        let statuses = labels::read(store, StoreTable::Deliveries, &ledger.owner(stream), all.clone()).await?;
        let fits = |number: &i64| {
            let Some(kind) = kinds.get(*number as usize).filter(|_| *number >= first).copied().and_then(kind_of) else {
                return false;
            };
            let status = DeliveryStatus::ALL.get(usize::from(*statuses.get((number - first) as usize).unwrap_or(&0)));
            status.is_some_and(|status| wanted.status.is_none_or(|wanted| wanted == *status))
                && (wanted.has_extra_events || !kind.is_opt_in())
                && (stream == Stream::Replays || endpoint.is_owed(*number, kind))
        };
        let Some(order) = wanted.order else { return Ok(all.filter(fits).collect()) };
        let indexed = store.read(StoreTable::EventIndex, &format!("{source}/{}", order.id), all).await?;
        let steps = order.timeline.iter().filter(|_| stream == Stream::Events).map(|step| step.sequence);
        let mut numbers: Vec<_> = indexed.iter().map(|row| row.number).chain(steps).filter(fits).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    /// Newest first.
    pub async fn page(
        &self,
        endpoints: &[Arc<Endpoint>],
        wanted: Wanted<'_>,
        offset: usize,
        limit: usize,
    ) -> Result<Page<Parcel>, Fault> {
        let (mut total, mut newest, depth) = (0, Vec::new(), offset.saturating_add(limit));
        for (index, endpoint) in endpoints.iter().enumerate() {
            for stream in Stream::ALL {
                let numbers = self.select(endpoint, stream, wanted).await?;
                total += numbers.len();
                let numbers = &numbers[numbers.len().saturating_sub(depth)..];
                if stream == Stream::Events {
                    newest.extend(numbers.iter().map(|number| (Reverse((*number, stream.at(*number))), index)));
                } else {
                    let replays = self.ledger(endpoint).replays(numbers).await?.into_values();
                    newest.extend(replays.map(|it| (Reverse((it.events_before - 1, stream.at(it.number))), index)));
                }
            }
            newest.sort();
            newest.truncate(depth);
        }
        let shown: Vec<_> = newest.into_iter().skip(offset).map(|(Reverse((_, slot)), index)| (index, slot)).collect();
        let mut parcels = self.read(endpoints, &shown).await?;
        // A row can be a moment ahead of its label.
        let is_current = |(index, parcel): &(usize, Parcel)| {
            let status = parcel.recorded.as_ref().map_or(DeliveryStatus::Pending, |recorded| recorded.status);
            parcel.is_owed(&endpoints[*index]) && wanted.status.is_none_or(|wanted| wanted == status)
        };
        let items = shown.iter().filter_map(|key| Some((key.0, parcels.remove(key)?))).filter(is_current);
        Ok(Page { items: items.map(|(_, parcel)| parcel).collect(), total })
    }

    async fn read(
        &self,
        endpoints: &[Arc<Endpoint>],
        keys: &[(usize, Slot)],
    ) -> Result<BTreeMap<(usize, Slot), Parcel>, Fault> {
        let (mut groups, mut parcels) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
        keys.iter().for_each(|(index, slot)| groups.entry((*index, slot.stream)).or_default().push(slot.number));
        for ((index, stream), numbers) in groups {
            let found = self.ledger(&endpoints[index]).read(stream, &numbers).await?;
            parcels.extend(found.into_iter().map(|parcel| ((index, parcel.slot), parcel)));
        }
        Ok(parcels)
    }
}
