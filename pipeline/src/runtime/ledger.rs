//! One endpoint's rows in the store.

use std::{ops::Range, sync::Arc, time::Duration};

use futures_util::future::try_join;
use stablepipe_schemas::{Delivery, Endpoint, Event, Record, Topic};
use tokio::time::sleep;

use super::{Sink, listing::owner};
use crate::{
    Fault,
    ports::{StoreRow, StoreTable},
};

/// Events in sequence, each with what is on record of its delivery.
pub type Recorded = Vec<(Event<'static>, Option<Delivery>)>;

#[derive(Clone)]
pub struct Ledger {
    pub sink: Arc<Sink>,
    pub endpoint: Arc<Endpoint>,
}

impl Ledger {
    /// Our own faults use up none of the merchant's attempts: wait them out.
    pub async fn persist<T, F: Future<Output = Result<T, Fault>>>(&self, work: impl Fn() -> F) -> T {
        loop {
            match work().await {
                Ok(value) => return value,
                Err(fault) => tracing::warn!(endpoint = %self.endpoint.id, "will retry: {fault}"),
            }
            sleep(Duration::from_secs(2)).await;
        }
    }

    pub async fn floor(&self) -> Result<i64, Fault> {
        Ok(self.sink.store.cursor(&self.endpoint.id.to_string()).await?.unwrap_or(self.endpoint.first_sequence))
    }

    /// Stops at the first event that is not in the store yet.
    async fn read(&self, sequences: Range<i64>) -> Result<Recorded, Fault> {
        let (store, tenant, endpoint) =
            (&self.sink.store, owner(&Topic::Events, &self.endpoint.tenant()), self.endpoint.id.to_string());
        let events = store.read(StoreTable::Events, &tenant, sequences.clone());
        let (events, deliveries) =
            try_join(events, store.read(StoreTable::Deliveries, &endpoint, sequences.clone())).await?;
        let mut deliveries = deliveries.into_iter().peekable();
        let unbroken = events.into_iter().zip(sequences).take_while(|(row, sequence)| row.number == *sequence);
        let pair = |(row, _): (StoreRow, i64)| {
            let delivery = deliveries.next_if(|delivery| delivery.number == row.number);
            Ok((Event::decode(&row.body)?, delivery.map(|row| Delivery::decode(&row.body)).transpose()?))
        };
        unbroken.map(pair).collect()
    }

    /// Waiting in silence for an event that the store has lost would stop the endpoint for good.
    pub async fn read_stored(&self, sequences: Range<i64>, stored: i64) -> Result<Recorded, Fault> {
        let first = sequences.start;
        let found = self.read(sequences).await?;
        if found.is_empty() && first < stored {
            metrics::counter!("stablepipe_webhook_gaps_total").increment(1);
            return Err(Fault::Retry(format!(
                "the store has lost event {first}; rewind the webhooks group to write it again"
            )));
        }
        Ok(found)
    }

    pub async fn write(&self, results: &[(i64, Delivery)], floor: Option<i64>) -> Result<(), Fault> {
        let (store, endpoint) = (&self.sink.store, self.endpoint.id.to_string());
        let row = |(number, delivery): &(i64, Delivery)| StoreRow {
            number: *number,
            version: delivery.version(),
            body: delivery.encode(),
        };
        store.write(StoreTable::Deliveries, &endpoint, results.iter().map(row).collect()).await?;
        match floor {
            Some(floor) => store.advance_cursor(&endpoint, floor).await,
            None => Ok(()),
        }
    }
}
