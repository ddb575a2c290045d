//! An operator's rare jobs, which read or write whole topics. Their calls block.

mod audit;
mod import;
mod recover;

use stablepipe_schemas::{ChainProgress, Counters, Name, Positions, Record, Tenant, Topic};

pub use self::{
    audit::{Auditor, Report},
    import::copy_topics,
    recover::{Loss, Recovery},
};
use super::{Job, inputs::read_through, projector};
use crate::{
    Batch, Fault,
    ports::{End, Log, Message, Partition},
};

fn read_all(
    log: &dyn Log,
    partition: &Partition,
    job: &Job,
    visit: impl FnMut(Message) -> Result<(), Fault>,
) -> Result<(), Fault> {
    read_through(log, partition, log.offsets(partition, End::Stable)?, job, visit)
}

/// What a stage last committed of its own progress.
#[derive(Default)]
struct Bookkeeping {
    positions: Positions,
    chains: std::collections::BTreeMap<Name, ChainProgress>,
    counters: std::collections::BTreeMap<Tenant, Counters>,
}

impl Bookkeeping {
    fn read(log: &dyn Log, changelog: &Partition, job: &Job) -> Result<Self, Fault> {
        let mut found = Self::default();
        read_all(log, changelog, job, |Message { value, .. }| {
            if Positions::is(&value) {
                found.positions = Positions::decode(&value)?;
            } else if ChainProgress::is(&value) {
                let progress = ChainProgress::decode(&value)?;
                found.chains.insert(progress.chain.clone(), progress);
            } else if Counters::is(&value) {
                let counters = Counters::decode(&value)?;
                found.counters.insert(counters.tenant(), counters);
            }
            Ok(())
        })?;
        Ok(found)
    }

    fn position(&self, topic: &Topic) -> Option<i64> {
        self.positions.offsets.get(&topic.to_string()).copied()
    }
}

/// Makes the projector start again from the beginning of its topics.
pub fn rewind_projector(log: &dyn Log) -> Result<(), Fault> {
    let group = projector::PROJECTOR_GROUP;
    (0..log.shards()).try_for_each(|shard| {
        let starts = projector::LISTS.each_ref().map(|projection| (Partition::new(projection.topic.clone(), shard), 0));
        log.writer(group, &format!("{group}.{shard}"))?.commit(&Batch::default(), &starts)
    })
}
