//! The way on when retention has taken input that a stage had not read. Every process must be stopped.

use std::{collections::BTreeMap, fmt, ops::Range, sync::Arc};

use stablepipe_schemas::{Action, Name, Positions, Request, Tenant, Topic};

use super::{Bookkeeping, read_all};
use crate::{
    Batch, Fault,
    follower::Follower,
    ports::{End, Log, Partition, Store},
    runtime::{Job, producer, webhooks},
};

pub struct Loss {
    /// The job that lacks it.
    group: &'static str,
    shard: i32,
    partition: Partition,
    offsets: Range<i64>,
}

impl fmt::Display for Loss {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { group, shard, partition, offsets } = self;
        let remedy = match (&partition.topic, *group) {
            (Topic::ChainRaw(_), _) => "those blocks will be read again from the node",
            (_, webhooks::GROUP) => "those webhooks will never be sent",
            (Topic::Events, _) => "orders that were open then may be missing; rescan, and look for exceptions",
            _ => "they were never answered, and will be given up",
        };
        write!(
            formatter,
            "{group}.{shard} lost offsets {} to {} of {partition}: {remedy}",
            offsets.start,
            offsets.end - 1
        )
    }
}

pub struct Recovery<'a> {
    pub log: &'a dyn Log,
    pub store: Arc<dyn Store>,
    pub topics: &'a [Topic],
    pub job: &'a Job,
}

fn changelog(group: &str, shard: i32) -> Partition {
    Partition::new(if group == "control" { Topic::ControlState } else { Topic::EngineState }, shard)
}

impl Recovery<'_> {
    pub async fn find_losses(&self) -> Result<Vec<Loss>, Fault> {
        let mut positions = Vec::new();
        for (group, shard) in (0..self.log.shards()).map(|shard| ("engine", shard)).chain([("control", 0)]) {
            let books = Bookkeeping::read(self.log, &changelog(group, shard), self.job)?;
            positions
                .extend(self.topics.iter().filter_map(|topic| Some((group, shard, topic, books.position(topic)?))));
        }
        for (shard, projection) in
            (0..self.log.shards()).flat_map(|shard| webhooks::PROJECTIONS.iter().map(move |it| (shard, it)))
        {
            let stored = self.store.cursor(&Partition::new(projection.topic.clone(), shard).to_string()).await?;
            positions.push((webhooks::GROUP, shard, &projection.topic, stored.unwrap_or(0)));
        }
        let mut losses = Vec::new();
        for (group, shard, topic, position) in positions {
            let partition = Partition::new(topic.clone(), shard);
            let offsets = position..self.log.offsets(&partition, End::Stable)?.start;
            losses.extend((!offsets.is_empty()).then_some(Loss { group, shard, partition, offsets }));
        }
        Ok(losses)
    }

    pub async fn accept(&self, Loss { group, shard, partition, offsets }: &Loss) -> Result<(), Fault> {
        let books = Bookkeeping::read(self.log, &changelog(group, *shard), self.job)?;
        if *group == webhooks::GROUP {
            match partition.topic {
                Topic::Events => self.fill_events(partition, &books).await?,
                _ => self.fill_replays(partition, &books).await?,
            }
            return self.store.advance_cursor(&partition.to_string(), offsets.end).await;
        }
        let asked = match partition.topic {
            Topic::ControlRequests => 0..self.log.shards(),
            Topic::EngineRequests => *shard..shard + 1,
            _ => 0..0,
        };
        for shard in asked {
            let mut batch = Batch::new(shard);
            batch.send(Topic::EngineRequests, "", &Request::unawaited(&Tenant::nobody(), Action::GiveUpOnControl));
            self.log.append(&batch)?;
        }
        let next = match &partition.topic {
            Topic::ChainRaw(chain) => self.rewind_chain(chain, partition, &books)?.unwrap_or(offsets.end),
            _ => offsets.end,
        };
        let (mut positions, mut batch) = (books.positions, Batch::new(*shard));
        positions.offsets.insert(partition.topic.to_string(), next);
        batch.set(changelog(group, *shard).topic, Positions::KEY, Some(&positions));
        self.log.writer(group, &format!("{group}.{shard}"))?.commit(batch, &[])
    }

    /// Publishes a rollback to the shard's final block, and returns its offset. `None` if the shard has had no block.
    fn rewind_chain(&self, chain: &Name, raw: &Partition, books: &Bookkeeping) -> Result<Option<i64>, Fault> {
        let mut writer = self.log.writer(producer::GROUP, &format!("{}.{chain}", producer::GROUP))?;
        let mut rows = BTreeMap::new();
        read_all(self.log, &Partition::new(Topic::ChainState(chain.clone()), 0), self.job, |message| {
            rows.insert(message.key, message.value);
            Ok(())
        })?;
        let rows: Vec<_> = rows.into_values().filter(|row| !row.is_empty()).collect();
        let Some(mut follower) = Follower::restore(chain.clone(), &rows)? else { return Ok(None) };
        let progress = books.chains.get(chain);
        let first = progress.and_then(|it| it.first).or(follower.held(..).next().map(|block| block.header.number));
        let Some(kept) = progress.and_then(|it| Some(it.finalized?.number)).or(first.map(|first| first - 1)) else {
            return Ok(None);
        };
        let (mut batch, offset) = (Batch::new(0), self.log.end(raw, End::Written)?);
        follower.rewind(kept.min(follower.cursor().next - 1), &mut batch);
        follower.flush(&mut batch);
        writer.commit(batch, &[]).map(|()| Some(offset))
    }
}
