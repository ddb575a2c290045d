//! Merges a stage's inputs by the time at which the log took each record.

use std::{collections::VecDeque, ops::Range, sync::Arc, time::Duration};

use stablepipe_schemas::{Timestamp, Topic};

use super::{Job, supervisor::TICK};
use crate::{
    Fault,
    ports::{End, Log, Message, Partition, Reader},
};

const READ_AHEAD_BYTES: usize = 256 << 10;

/// A record of a later input never overtakes an older record of the first. So a block cannot be applied before the
/// command that made the order that it pays, even if the block reaches this process sooner.
pub struct Inputs {
    log: Arc<dyn Log>,
    reader: Box<dyn Reader>,
    inputs: Vec<Input>,
}

struct Input {
    partition: Partition,
    arrived: VecDeque<Message>,
    /// Records up to here exist, so nothing younger may go while they are on their way.
    known_end: i64,
    /// Records up to here were written before the first input's end was last asked for.
    covered: i64,
}

impl Inputs {
    pub fn new(log: Arc<dyn Log>, starts: &[(Partition, i64)]) -> Result<Self, Fault> {
        let input = |(partition, _): &(Partition, i64)| {
            let known_end = log.end(partition, End::Stable)?;
            Ok(Input { partition: partition.clone(), arrived: VecDeque::new(), known_end, covered: 0 })
        };
        let inputs = starts.iter().map(input).collect::<Result<_, Fault>>()?;
        Ok(Self { reader: log.reader(starts)?, log, inputs })
    }

    /// The oldest record and the number of its input, unless an older one may still be on its way.
    /// While that record `awaits` another input, only that input moves.
    /// It calls `before_asking` when it has a record, but must first ask the log for older ones.
    pub fn next(
        &mut self,
        awaits: impl Fn(&Topic, Timestamp) -> Option<Topic>,
        mut before_asking: impl FnMut() -> Result<(), Fault>,
    ) -> Result<Option<(usize, Message)>, Fault> {
        if !self.has_more() || self.is_awaiting()? {
            self.read_ahead(&mut before_asking)?;
            if self.is_awaiting()? {
                return Ok(None);
            }
        }
        let Some(mut index) = self.oldest() else { return Ok(None) };
        if let Some(awaited) = awaits(&self.inputs[index].partition.topic, self.inputs[index].arrived[0].at) {
            index = self.inputs.iter().position(|input| input.partition.topic == awaited).expect("it is an input");
            if self.inputs[index].arrived.is_empty() {
                self.read_ahead(&mut before_asking)?;
            }
        }
        Ok(self.inputs[index].arrived.pop_front().map(|message| (index, message)))
    }

    pub fn has_more(&self) -> bool {
        self.oldest().is_some()
    }

    /// The input's position past any gap, if no record of it is waiting.
    pub fn drained_position(&mut self, input: usize) -> Result<Option<i64>, Fault> {
        self.inputs[input].arrived.is_empty().then(|| self.reader.position(input)).transpose()
    }

    /// Whether every record that is known to exist has been returned.
    pub fn is_dry(&mut self) -> Result<bool, Fault> {
        Ok(!self.has_more() && !self.is_awaiting()?)
    }

    pub async fn idle(&mut self, timeout: Duration) -> Result<(), Fault> {
        self.reader.idle(timeout).await
    }

    fn oldest(&self) -> Option<usize> {
        let fronts =
            self.inputs.iter().enumerate().filter_map(|(index, input)| Some((input.arrived.front()?.at, index)));
        fronts.min().map(|(_, index)| index)
    }

    fn is_awaiting(&mut self) -> Result<bool, Fault> {
        for (index, input) in self.inputs.iter_mut().enumerate() {
            if input.arrived.is_empty() && input.known_end > 0 {
                if self.reader.position(index)? < input.known_end {
                    return Ok(true);
                }
                input.known_end = 0;
            }
        }
        Ok(false)
    }

    fn read_ahead(&mut self, before_asking: impl FnOnce() -> Result<(), Fault>) -> Result<(), Fault> {
        let mut later_input_grew = false;
        for (index, input) in self.inputs.iter_mut().enumerate().filter(|(_, input)| input.arrived.is_empty()) {
            let (mut bytes, mut next) = (0, 0);
            while bytes < READ_AHEAD_BYTES
                && let Some(message) = self.reader.next(index)?
            {
                (bytes, next) = (bytes + 64 + message.value.len(), message.offset + 1);
                input.arrived.push_back(message);
            }
            later_input_grew |= index > 0 && next > input.covered;
            // It has a backlog, whose older records must not be overtaken either.
            if bytes >= READ_AHEAD_BYTES && input.known_end - next < 4 * input.arrived.len() as i64 {
                input.known_end = self.log.end(&input.partition, End::Stable)?.max(input.known_end);
            }
        }
        if later_input_grew {
            before_asking()?;
            self.inputs.iter_mut().for_each(|input| input.covered = input.known_end);
            // Not the stable end: a client's open transaction would hide the commands behind it.
            self.inputs[0].known_end = self.log.end(&self.inputs[0].partition, End::Written)?;
        }
        Ok(())
    }
}

/// Visits the records of one partition between two offsets.
pub fn read_through(
    log: &dyn Log,
    partition: &Partition,
    offsets: Range<i64>,
    job: &Job,
    mut visit: impl FnMut(Message) -> Result<(), Fault>,
) -> Result<(), Fault> {
    if offsets.is_empty() {
        return Ok(());
    }
    let mut reader = log.reader(&[(partition.clone(), offsets.start)])?;
    loop {
        job.check_running()?;
        match reader.next(0)? {
            Some(message) if message.offset < offsets.end => visit(message)?,
            None if reader.position(0)? < offsets.end => reader.wait(TICK)?,
            _ => return Ok(()),
        }
    }
}

pub fn read_all(
    log: &dyn Log,
    partition: &Partition,
    job: &Job,
    visit: impl FnMut(Message) -> Result<(), Fault>,
) -> Result<(), Fault> {
    // Not to the stable end: a transaction that another partition has shown may not show here yet.
    read_through(log, partition, log.offsets(partition, End::Written)?, job, visit)
}
