//! What a sender's tasks do: read deliveries, and attempt one.

use std::{ops::Range, sync::Arc, time::Duration};

use stablepipe_schemas::{Attempt, Delivery, DeliveryStatus, Endpoint, Slot, Stream};
use tokio::sync::watch;

use super::{Ledger, Parcel, Sink};
use crate::{Fault, lane::Due, ports::wall_clock};

/// What the tasks of one endpoint share.
pub struct Route {
    pub sink: Arc<Sink>,
    pub ledger: Ledger,
    pub endpoint: watch::Receiver<Arc<Endpoint>>,
}

pub enum Outcome {
    Attempted {
        parcel: Box<Parcel>,
        attempt: Attempt,
        /// The event's first delivery, which this replay's success has ended.
        replaced: Option<(Slot, Delivery)>,
    },
    /// Its endpoint is closed, or another process had finished it.
    Ended(Slot, Delivery),
}

impl Route {
    pub fn endpoint(&self) -> Arc<Endpoint> {
        self.endpoint.borrow().clone()
    }

    /// Our own faults use up none of the merchant's attempts: wait them out.
    pub async fn persist<T, F: Future<Output = Result<T, Fault>>>(&self, work: impl Fn() -> F) -> T {
        loop {
            match work().await {
                Ok(value) => return value,
                Err(fault) => tracing::warn!(endpoint = %self.endpoint().id, "will retry: {fault}"),
            }
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
    }

    /// Stops at the first that is not in the store yet. The store should have all below `stored`.
    pub async fn read(&self, stream: Stream, numbers: Range<i64>, stored: i64) -> Vec<Parcel> {
        let numbers: Vec<_> = numbers.collect();
        let read = async || {
            let mut found = self.ledger.read(stream, &numbers).await?;
            found.truncate(found.iter().zip(&numbers).take_while(|(it, number)| it.slot.number == **number).count());
            // Waiting in silence for an event that the store has lost would stop the endpoint for good.
            if found.is_empty() && numbers[0] < stored {
                metrics::counter!("stablepipe_webhook_gaps_total").increment(1);
                let lost = format!("row {} of {}", numbers[0], self.ledger.source(stream));
                return Err(Fault::Retry(format!("the store has lost {lost}; `stablepipe rebuild` writes it again")));
            }
            Ok(found)
        };
        self.persist(read).await
    }

    async fn read_one(&self, Slot { stream, number }: Slot) -> Parcel {
        self.read(stream, number..number + 1, number + 1).await.remove(0)
    }

    pub async fn attempt(&self, due: Due, cached: Option<Parcel>) -> Outcome {
        let mut parcel = match cached {
            Some(parcel) => parcel,
            None => self.read_one(due.slot).await,
        };
        if let Some(ended) = parcel.recorded.take_if(|recorded| recorded.has_ended()) {
            return Outcome::Ended(due.slot, ended);
        }
        let endpoint = self.endpoint();
        if let Some(why) = closure(&endpoint, &parcel) {
            metrics::counter!("stablepipe_webhook_unsent_total").increment(1);
            let buried = parcel.recorded.unwrap_or_default().end(DeliveryStatus::DeadLetter, why, wall_clock());
            return Outcome::Ended(due.slot, buried);
        }
        let attempt = self.persist(|| self.sink.courier.deliver(&endpoint, parcel.id(), &parcel.event)).await;
        let repeated =
            parcel.replay.as_ref().and_then(|replay| replay.subject.sequence).filter(|_| attempt.succeeded());
        let replaced = match repeated {
            Some(sequence) => self.replace(Stream::Events.at(sequence), &parcel, &endpoint).await,
            None => None,
        };
        Outcome::Attempted {
            parcel: Box::new(parcel),
            attempt: Attempt { is_extra: due.is_extra, ..attempt },
            replaced,
        }
    }

    async fn replace(&self, slot: Slot, replay: &Parcel, endpoint: &Endpoint) -> Option<(Slot, Delivery)> {
        let first = Some(self.read_one(slot).await).filter(|first| first.is_owed(endpoint))?;
        let waiting = Some(first.recorded.unwrap_or_default()).filter(|recorded| !recorded.has_ended())?;
        Some((slot, waiting.end(DeliveryStatus::Succeeded, format!("delivered as {}", replay.id()), wall_clock())))
    }
}

/// Why it must not be sent. A replay that was asked for while the endpoint is disabled does go.
pub fn closure(endpoint: &Endpoint, parcel: &Parcel) -> Option<String> {
    if endpoint.is_deleted() {
        return Some("the endpoint was deleted".into());
    }
    let is_exempt = parcel.replay.as_ref().is_some_and(|replay| Some(replay.at) >= endpoint.disabled_at);
    endpoint.disabled_reason.filter(|_| !is_exempt).map(|reason| format!("the endpoint is disabled ({reason})"))
}
