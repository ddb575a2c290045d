//! A sender waits for each number of its streams, so what was lost gets a stand-in that is never sent.

use std::{collections::BTreeMap, ops::Range};

use stablepipe_schemas::{
    Delivery, DeliveryStatus, Event, EventId, EventType, Record, Replay, ReplaySubject, Stream, Topic,
};

use super::{Bookkeeping, Recovery, read_all};
use crate::{
    Fault,
    ports::{End, Partition, StoreRow, StoreTable, wall_clock},
    runtime::{
        labels::{self, Freshness},
        projector::Owner,
        webhooks::{Ledger, label_of},
    },
};

const ROWS_PER_WRITE: usize = 4096;

impl Recovery<'_> {
    pub(super) async fn fill_events(&self, partition: &Partition, books: &Bookkeeping) -> Result<(), Fault> {
        let first_kept = self.first_kept(partition, |event: Event| (event.tenant(), event.sequence))?;
        for (tenant, counters) in &books.counters {
            let (owner, now) = (Owner::Tenant(tenant.clone()).name(&Topic::Events), wall_clock());
            let lost = self.lost(&owner, *first_kept.get(tenant).unwrap_or(&counters.events)).await?;
            let stand_in =
                |number| Event::new(EventId::new(tenant, number, now), tenant, number, EventType::Lost, now).encode();
            self.fill(partition, &owner, lost, stand_in).await?;
        }
        Ok(())
    }

    pub(super) async fn fill_replays(&self, partition: &Partition, books: &Bookkeeping) -> Result<(), Fault> {
        let first_kept = self.first_kept(partition, |replay: Replay| (replay.endpoint_id, replay.number))?;
        for (&endpoint_id, endpoint) in &books.endpoints {
            let (owner, at) = (Owner::Endpoint(endpoint_id).name(&Topic::Replays), wall_clock());
            let lost = self.lost(&owner, *first_kept.get(&endpoint_id).unwrap_or(&endpoint.replays)).await?;
            let ended = Delivery::default().end(DeliveryStatus::DeadLetter, "it was lost to retention".into(), at);
            let results: Vec<_> = lost.clone().map(|number| (Stream::Replays.at(number), ended.clone())).collect();
            Ledger::new(self.store.clone(), endpoint).write(&results).await?;
            let stand_in = |number| {
                let subject =
                    ReplaySubject { sequence: None, kind: EventType::Lost, payment_order_id: None, original_id: None };
                Replay {
                    org: endpoint.org.clone(),
                    env: endpoint.env,
                    endpoint_id,
                    number,
                    at,
                    events_before: 0,
                    subject,
                }
                .encode()
            };
            self.fill(partition, &owner, lost, stand_in).await?;
        }
        Ok(())
    }

    fn first_kept<R: Record, K: Ord>(
        &self,
        partition: &Partition,
        place: fn(R) -> (K, i64),
    ) -> Result<BTreeMap<K, i64>, Fault> {
        let mut first_kept = BTreeMap::new();
        read_all(self.log, partition, self.job, |message| {
            let (owner, number) = place(R::decode(&message.value)?);
            first_kept.entry(owner).or_insert(number);
            Ok(())
        })?;
        Ok(first_kept)
    }

    async fn lost(&self, owner: &str, first_kept: i64) -> Result<Range<i64>, Fault> {
        Ok(labels::read_all(&*self.store, StoreTable::Events, owner).await?.len() as i64..first_kept)
    }

    async fn fill(
        &self,
        partition: &Partition,
        owner: &str,
        lost: Range<i64>,
        stand_in: impl Fn(i64) -> Vec<u8>,
    ) -> Result<(), Fault> {
        for numbers in lost.clone().collect::<Vec<_>>().chunks(ROWS_PER_WRITE) {
            let rows = numbers.iter().map(|&number| StoreRow { number, version: 0, body: stand_in(number) });
            self.store.write(StoreTable::Events, owner, rows.collect()).await?;
        }
        let version = Freshness::Version(self.log.offsets(partition, End::Stable)?.start);
        let stand_ins = lost.map(|number| (number, label_of(EventType::Lost))).collect();
        labels::write(&*self.store, StoreTable::Events, owner, &stand_ins, version).await.map(drop)
    }
}
