//! The loop of a stage: read, apply, and commit outputs, state and positions together.

use std::time::Duration;

use stablepipe_schemas::{Positions, Record, Timestamp};
use tokio::time::Instant;

use super::{
    Job, Supervisor,
    inputs::{Inputs, read_through},
    meters::Meters,
    session::Session,
    supervisor::TICK,
};
use crate::{
    Batch, Fault,
    ports::{End, Log, Partition, Ports},
    stage::{Applied, Context, Drain, Flush, Stage},
};

/// A transaction ends when input runs dry. Under a backlog, it ends after this long.
const LONGEST_TRANSACTION: Duration = Duration::from_millis(400);
const COMMIT_POLL: Duration = Duration::from_millis(2);
/// Under a backlog, rows that events also tell may trail by twice this. Most close meanwhile, and are written once.
const AGING_INTERVAL: Duration = Duration::from_secs(10);
/// From so many inputs in a transaction, those rows wait for one every `BUSY_FLUSH_INTERVAL`. The others then touch
/// fewer topics, and a topic costs a commit more than its records do.
const BUSY_INPUTS: u64 = 16;
const BUSY_FLUSH_INTERVAL: Duration = Duration::from_millis(100);

/// Runs a stage for each partition of its first input that `group` gives to this process.
pub fn start_stage<S: Stage>(
    supervisor: &mut Supervisor,
    ports: &Ports,
    group: &'static str,
    make: impl Fn(i32) -> S + Send + Sync + 'static,
) {
    let shared_input = make(0).inputs().swap_remove(0);
    let ports = ports.clone();
    supervisor.share(ports.log.clone(), group, vec![shared_input], async move |partition, job| {
        run_stage(make(partition.index), partition.index, &ports, group, job).await
    });
}

pub async fn run_stage(stage: impl Stage, shard: i32, ports: &Ports, group: &str, job: &Job) -> Result<(), Fault> {
    Driver::restore(stage, shard, ports, group, job)?.run(job).await
}

struct Driver<'a, S> {
    stage: S,
    log: &'a dyn Log,
    session: Session,
    inputs: Inputs,
    out: Batch,
    /// As last given to a commit. While rows trail, it also has the offset from which events must be recovered.
    positions: Positions,
    events: Option<Partition>,
    next: Vec<(Partition, i64)>,
    /// Per input, whether the stage holds records that it has not applied.
    is_held: Vec<bool>,
    trail: Option<Trail>,
    flushed_all_at: Instant,
    uncounted_inputs: u64,
    last_input_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Eq, PartialEq)]
enum Commit {
    /// More input waits, so the stage goes on during the commit. After any other, waiting gathers more input.
    Backlog,
    /// Input has run dry, but more will come at once.
    Busy,
    Full,
    Checkpoint,
}

impl Commit {
    fn flush(self) -> Flush {
        match self {
            Self::Backlog | Self::Busy => Flush::Due,
            Self::Full | Self::Checkpoint => Flush::All,
        }
    }
}

/// While rows trail their events.
struct Trail {
    aged_at: Instant,
    /// No event of a row that has not aged lies before this offset.
    younger_from: i64,
}

impl Trail {
    fn is_due(&self) -> bool {
        self.aged_at.elapsed() > AGING_INTERVAL
    }
}

impl<'a, S: Stage> Driver<'a, S> {
    fn restore(mut stage: S, shard: i32, ports: &'a Ports, group: &str, job: &Job) -> Result<Self, Fault> {
        let (log, own) = (&*ports.log, |topic| Partition::new(topic, shard));
        let mut session =
            Session::open(ports, group, S::CHANGELOGS.iter().cloned().map(own).collect(), S::is_open, job)?;
        let mut positions = Positions::default();
        session.open_rows(|row| match Positions::is(row) {
            true => Positions::decode(row).map(|saved| positions = saved).map_err(Fault::from),
            false => stage.restore(row),
        })?;
        let saved = |partition: &Partition| positions.offsets.get(&partition.topic.to_string()).copied();

        let events = S::EVENTS.map(own);
        let trailing = events.as_ref().and_then(|events| Some((events, saved(events)?)));
        if let Some((events, first)) = trailing {
            let offsets = first..log.end(events, End::Written)?;
            session.check_unchanged()?;
            read_through(log, events, offsets, job, |event| stage.recover(&event.value, session.archive()))?;
        }
        stage.resume()?;

        let start = |partition: Partition| {
            let offset =
                saved(&partition).map_or_else(|| log.offsets(&partition, End::Stable).map(|kept| kept.start), Ok)?;
            Ok((partition, offset))
        };
        let next = stage.inputs().into_iter().map(own).map(start).collect::<Result<Vec<_>, Fault>>()?;
        Ok(Self {
            inputs: Inputs::new(ports.log.clone(), &next)?,
            out: Batch::new(shard),
            is_held: vec![false; next.len()],
            trail: trailing.map(|(_, first)| Trail { aged_at: Instant::now(), younger_from: first }),
            flushed_all_at: Instant::now(),
            uncounted_inputs: 0,
            last_input_at: None,
            stage,
            log,
            session,
            positions,
            events,
            next,
        })
    }

    async fn run(mut self, job: &Job) -> Result<(), Fault> {
        let mut meters = Meters::new(job);
        tracing::debug!(job = job.name(), "running");
        job.report(Ok(()));
        while !job.is_stopping() {
            let has_moved = self.apply_some().await?;
            meters.read_gauges(|| self.stage.gauges());
            let commit = self.next_commit(has_moved)?;
            if has_moved || self.session.has_begun() || (commit.flush() == Flush::All && self.trail.is_some()) {
                let started = Instant::now();
                self.commit(commit)?;
                meters.committed(std::mem::take(&mut self.uncounted_inputs), self.last_input_at.take(), started);
            } else {
                self.session.settle(false)?;
                meters.idle();
                self.inputs.idle(if self.trail.is_some() { BUSY_FLUSH_INTERVAL } else { TICK }).await?;
            }
        }
        self.commit(Commit::Checkpoint)
    }

    fn next_commit(&mut self, has_moved: bool) -> Result<Commit, Fault> {
        let is_overdue = !has_moved && self.trail.as_ref().is_some_and(Trail::is_due);
        Ok(match self.inputs.is_dry()? {
            _ if self.session.is_checkpoint_due() => Commit::Checkpoint,
            _ if is_overdue => Commit::Full,
            false => Commit::Backlog,
            true if self.is_busy() => Commit::Busy,
            true => Commit::Full,
        })
    }

    fn is_busy(&self) -> bool {
        self.events.is_some()
            && (self.uncounted_inputs >= BUSY_INPUTS || self.trail.is_some())
            && self.flushed_all_at.elapsed() < BUSY_FLUSH_INTERVAL
    }

    /// Applies one transaction's worth of input, and says whether any position moved.
    async fn apply_some(&mut self) -> Result<bool, Fault> {
        let (before, deadline) = (self.next.clone(), Instant::now() + LONGEST_TRANSACTION);
        loop {
            let begin = || self.session.begin(&self.positions);
            let Some((input, message)) = self.inputs.next(|topic, at| self.stage.awaits(topic, at), begin)? else {
                // More input may be on its way. To end with nothing, or during the last commit, would only delay it.
                let is_empty = self.session.has_begun() && self.next == before;
                if self.inputs.is_dry()? || (self.session.settle(false)? && !is_empty) || Instant::now() > deadline {
                    break;
                }
                self.inputs.idle(COMMIT_POLL).await?;
                continue;
            };
            let (partition, offset) = &mut self.next[input];
            let context = Context { archive: self.session.archive(), out: &mut self.out, now: message.at };
            let applied = self.stage.apply(&partition.topic, &message, context).map_err(|fault| match fault {
                Fault::Halt(why) => Fault::Halt(format!("{partition} at offset {}: {why}", message.offset)),
                retry => retry,
            })?;
            self.is_held[input] = applied == Applied::Held;
            if applied == Applied::Fully {
                *offset = message.offset + 1;
            }
            let is_full = self.out.is_full();
            if is_full {
                self.session.send(&mut self.out)?;
                self.send_all(S::shed)?;
                self.session.send(&mut self.out)?;
            } else if !self.session.has_begun() && self.inputs.has_more() {
                // The first records name most of the topics that the rest will.
                self.session.begin(&self.positions)?;
                self.session.send(&mut self.out)?;
            }
            (self.uncounted_inputs, self.last_input_at) = (self.uncounted_inputs + 1, Some(message.at));
            // Reading the clock costs too much to do for every command.
            if (is_full || input > 0 || self.uncounted_inputs.is_multiple_of(64))
                && (Instant::now() > deadline || self.session.is_heavy())
            {
                break;
            }
        }
        // A position that rested on a transaction's marker would look lost once retention had emptied the topic.
        for (input, (_, offset)) in self.next.iter_mut().enumerate().filter(|(input, _)| !self.is_held[*input]) {
            *offset = self.inputs.drained_position(input)?.unwrap_or(*offset);
        }
        Ok(self.next != before)
    }

    /// Calls `write` until it has no more. The last of it stays in `out`.
    fn send_all(&mut self, write: impl Fn(&mut S, &mut Batch)) -> Result<(), Fault> {
        write(&mut self.stage, &mut self.out);
        while self.out.is_full() {
            self.session.send(&mut self.out)?;
            write(&mut self.stage, &mut self.out);
        }
        Ok(())
    }

    fn commit(&mut self, commit: Commit) -> Result<(), Fault> {
        let (flush, offsets) = (commit.flush(), &mut self.positions.offsets);
        match (&self.events, flush) {
            (Some(events), Flush::All) => {
                offsets.remove(&events.topic.to_string());
                (self.trail, self.flushed_all_at) = (None, Instant::now());
            }
            (Some(events), Flush::Due) if self.trail.as_ref().is_none_or(Trail::is_due) => {
                // The stable end lies before the events of the open transaction.
                let younger_from = self.log.end(events, End::Stable)?;
                let older = self.trail.replace(Trail { aged_at: Instant::now(), younger_from });
                offsets.insert(events.topic.to_string(), older.map_or(younger_from, |older| older.younger_from));
                self.stage.age_rows();
            }
            _ => {}
        }
        offsets.extend(self.next.iter().map(|(partition, offset)| (partition.topic.to_string(), *offset)));

        self.send_all(|stage, out| stage.flush(out, flush))?;
        self.session.write_positions(&self.positions, &mut self.out);
        // The group's offset is only for the operator's lag graphs, so it too can wait for the next full flush.
        let (out, offsets) = (&mut self.out, if commit == Commit::Busy { &[] } else { &self.next[..1] });
        let save =
            (commit == Commit::Checkpoint).then_some(|out: &mut Batch, drain: Drain| self.stage.save(out, drain));
        match commit {
            Commit::Backlog => self.session.begin_commit(out, offsets),
            _ => self.session.commit(out, offsets, save),
        }
    }
}
