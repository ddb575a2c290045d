//! The loop of a stage: read, apply, and commit outputs, state and positions together.

use std::time::{Duration, Instant};

use stablepipe_schemas::{Positions, Record};

use super::{Job, Supervisor, inputs::Inputs, session::Session, supervisor::TICK};
use crate::{
    Batch, Fault,
    ports::{End, Partition, Ports},
    stage::{Applied, Context, Stage},
};

/// A transaction ends when input runs dry. Under a backlog, it ends after this long.
const LONGEST_TRANSACTION: Duration = Duration::from_millis(250);

/// Output goes to the log in pieces of this size, so that the log works while the stage does.
const SEND_BYTES: usize = 256 << 10;

/// Runs a stage for each partition of its first input that `group` gives to this process.
pub fn start_stage<S: Stage>(
    supervisor: &mut Supervisor,
    ports: &Ports,
    group: &'static str,
    make: impl Fn(i32) -> S + Send + Sync + 'static,
) {
    let shared_input = make(0).inputs().swap_remove(0);
    let ports = ports.clone();
    supervisor.share(ports.log.clone(), group, vec![shared_input], move |partition, job| {
        drive(make(partition.index), partition.index, &ports, group, job)
    });
}

fn drive<S: Stage>(mut stage: S, shard: i32, ports: &Ports, group: &str, job: &Job) -> Result<(), Fault> {
    let changelogs = S::CHANGELOGS.iter().map(|topic| Partition::new(topic.clone(), shard)).collect();
    let mut session = Session::open(ports, group, changelogs, S::is_open, job)?;
    let mut positions = Positions::default();
    session.open_rows(|row| match Positions::is(row) {
        true => Positions::decode(row).map(|saved| positions = saved).map_err(Fault::from),
        false => stage.restore(row),
    })?;
    stage.resume()?;

    let mut next = Vec::new();
    for topic in stage.inputs() {
        let saved = positions.offsets.get(&topic.to_string()).copied();
        let partition = Partition::new(topic, shard);
        let offset = saved.map_or_else(|| ports.log.offsets(&partition, End::Stable).map(|kept| kept.start), Ok)?;
        next.push((partition, offset));
    }
    let mut inputs = Inputs::new(ports.log.clone(), &next)?;
    let mut out = Batch::new(shard);
    let applied_total = metrics::counter!("stablepipe_inputs_total", "job" => job.name().to_owned());
    tracing::debug!(job = job.name(), "running");
    job.report(Ok(()));

    let mut applied = 0;
    while !job.is_stopping() {
        let started = Instant::now();
        let mut has_moved = false;
        while started.elapsed() < LONGEST_TRANSACTION
            && let Some((input, message)) = inputs.next()?
        {
            applied += 1;
            let (partition, offset) = &mut next[input];
            let context = Context { archive: &session, out: &mut out, now: message.at };
            match stage.apply(&partition.topic, &message, context) {
                Ok(Applied::Fully) => (*offset, has_moved) = (message.offset + 1, true),
                Ok(Applied::Held) => {}
                Err(Fault::Halt(why)) => {
                    return Err(Fault::Halt(format!("{partition} at offset {}: {why}", message.offset)));
                }
                Err(fault) => return Err(fault),
            }
            if out.size_bytes() > SEND_BYTES {
                session.send(&mut out)?;
            }
        }
        if !has_moved {
            inputs.wait(TICK)?;
            continue;
        }
        stage.flush(&mut out);
        positions.offsets.extend(next.iter().map(|(partition, offset)| (partition.topic.to_string(), *offset)));
        out.set(S::CHANGELOGS.last().expect("a stage has a changelog").clone(), "positions", Some(&positions));
        // The group's offset is only for the operator's lag graphs.
        session.commit(&mut out, &next[..1])?;
        applied_total.increment(std::mem::take(&mut applied));
    }
    Ok(())
}
