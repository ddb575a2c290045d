//! An operator's rare jobs, which read or write whole topics. Their calls block.

mod audit;
mod import;
mod recover;
mod stand_ins;

use std::collections::BTreeMap;

use stablepipe_schemas::{ChainProgress, Counters, Endpoint, EndpointId, Name, Positions, Record, Tenant, Topic};

pub use self::{
    audit::{Auditor, Report},
    import::copy_topics,
    recover::{Loss, Recovery},
};
use super::{Job, inputs::read_all, projector, webhooks};
use crate::{
    Batch, Fault,
    ports::{Log, Message, Partition},
};

/// What a stage last committed of its own progress.
#[derive(Default)]
struct Bookkeeping {
    positions: Positions,
    chains: BTreeMap<Name, ChainProgress>,
    counters: BTreeMap<Tenant, Counters>,
    endpoints: BTreeMap<EndpointId, Endpoint>,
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
            } else if Endpoint::is(&value) {
                let endpoint = Endpoint::decode(&value)?;
                found.endpoints.insert(endpoint.id, endpoint);
            }
            Ok(())
        })?;
        Ok(found)
    }

    fn position(&self, topic: &Topic) -> Option<i64> {
        self.positions.offsets.get(&topic.to_string()).copied()
    }
}

/// Makes the projector and the webhook sink start again from the beginning of their topics.
pub fn rewind_projectors(log: &dyn Log) -> Result<(), Fault> {
    let groups = [(projector::PROJECTOR_GROUP, &projector::LISTS[..]), (webhooks::GROUP, &webhooks::PROJECTIONS[..])];
    for (shard, (group, projections)) in (0..log.shards()).flat_map(|shard| groups.map(|group| (shard, group))) {
        let starts: Vec<_> = projections.iter().map(|it| (Partition::new(it.topic.clone(), shard), 0)).collect();
        log.writer(group, &format!("{group}.{shard}"))?.commit(Batch::default(), &starts)?;
    }
    Ok(())
}
