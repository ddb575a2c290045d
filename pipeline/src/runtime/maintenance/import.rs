//! Copies the topics of an installation with one shard into those of one with any number.

use stablepipe_schemas::*;

use super::{Bookkeeping, read_all};
use crate::{
    Batch, Fault,
    ports::{End, Log, Message, Partition},
    runtime::{Job, inputs::read_through},
};

/// All but the `Deployment`. Input that was not read yet comes along, and the new stages start at its beginning.
/// `begin` is called when the source is known to be fit.
pub fn copy_topics(
    from: &dyn Log,
    to: &dyn Log,
    topics: &[Topic],
    job: &Job,
    begin: impl FnOnce() -> Result<(), Fault>,
) -> Result<(), Fault> {
    let [engine, control] =
        [Topic::EngineState, Topic::ControlState].map(|topic| Bookkeeping::read(from, &Partition::new(topic, 0), job));
    let (engine, control) = (engine?, control?);
    if engine.position(&Topic::Events).is_some() {
        return Err(Fault::Halt("it was not stopped cleanly; start it, stop it with SIGTERM, and import again".into()));
    }
    begin()?;
    // Commands come before chains in the list, so they stay older than the blocks that pay them.
    for topic in topics.iter().filter(|topic| !matches!(topic, Topic::Replies | Topic::EngineAnswers)) {
        let (partition, mut batch) = (Partition::new(topic.clone(), 0), Batch::default());
        let copy = |message: Message| {
            for shard in shards_of(topic, &message, to.shards())? {
                batch.forward(Partition::new(topic.clone(), shard), &message.key, &message.value);
            }
            if batch.is_full() { to.append(&std::mem::take(&mut batch)) } else { Ok(()) }
        };
        match engine.position(topic).or(control.position(topic)) {
            Some(next) => read_through(from, &partition, next..from.end(&partition, End::Written)?, job, copy)?,
            None => read_all(from, &partition, job, copy)?,
        }
        to.append(&batch)?;
    }
    Ok(())
}

fn shards_of(topic: &Topic, Message { key, value, .. }: &Message, shards: i32) -> Result<std::ops::Range<i32>, Fault> {
    if Positions::is(value) || Claims::is(value) || Deployment::is(value) {
        return Ok(0..0);
    }
    // The engine passes a command on to its shard.
    if !topic.is_sharded() || *topic == Topic::Commands {
        return Ok(0..1);
    }
    macro_rules! tenant_of {
        ($($record:ty),+) => {
            $(if <$record>::is(value) { Some(<$record>::decode(value)?.tenant()) } else)+ { None }
        };
    }
    let tenant = match topic {
        Topic::Exceptions => Some(PaymentException::decode(value)?.transfer.tenant()),
        Topic::Instructions => {
            let key = String::from_utf8_lossy(key);
            let mut parts = key.split('/');
            parts.next().zip(parts.next()).and_then(|(org, env)| Tenant::new(org, env.parse().ok()?).ok())
        }
        _ => tenant_of!(
            Event,
            Order,
            Transfer,
            ManagedAddress,
            Refund,
            PaymentLink,
            Replay,
            Request,
            Counters,
            Policy,
            PoolState,
            Quarantine,
            Endpoint
        ),
    };
    // A row that names no tenant is found by its id alone, and a request for nobody is for every shard.
    let tenant = tenant.filter(|tenant| *tenant != Tenant::nobody());
    Ok(tenant.map_or(0..shards, |tenant| tenant.shard(shards)..tenant.shard(shards) + 1))
}
