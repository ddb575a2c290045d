//! What a stage is: a deterministic state machine with no clock, socket or random source.

use stablepipe_schemas::{Timestamp, Topic};

use crate::{Batch, Fault, ports::Message};

/// Call order: `restore` for each open row, `recover` for each recent event, `resume` once, then `apply` many times
/// and `flush` before each commit.
pub trait Stage {
    /// The compacted topics that hold its state. The last also holds its input positions.
    const CHANGELOGS: &[Topic];

    /// The topic of the events from which it can `recover`.
    const EVENTS: Option<Topic> = None;

    /// The topics that it reads. The first is the one whose partitions are shared out, and it wins ties in time.
    fn inputs(&self) -> Vec<Topic>;

    /// [`stablepipe_schemas::Row::is_open`], for any row of its changelogs.
    fn is_open(row: &[u8]) -> Result<bool, Fault>;

    fn restore(&mut self, _open_row: &[u8]) -> Result<(), Fault> {
        Ok(())
    }

    /// Takes each of its events that a row may lack, and perhaps some earlier ones.
    fn recover(&mut self, _event: &[u8], _archive: &dyn Archive) -> Result<(), Fault> {
        Ok(())
    }

    fn resume(&mut self) -> Result<(), Fault> {
        Ok(())
    }

    /// Another input, if a record of this topic and time must wait for something that will come on it.
    fn awaits(&self, _topic: &Topic, _at: Timestamp) -> Option<Topic> {
        None
    }

    fn apply(&mut self, topic: &Topic, message: &Message, context: Context) -> Result<Applied, Fault>;

    /// Writes each changed row. If it leaves `out` full there may be more: empty it and call again.
    fn flush(&mut self, out: &mut Batch, flush: Flush);

    /// A part of `flush`, for the middle of a transaction: writes the rows that it is done with, to free their memory.
    fn shed(&mut self, _out: &mut Batch) {}

    /// Makes due the rows that have been left to events since before the last call.
    fn age_rows(&mut self) {}

    /// After a full flush: gives the checkpoint the open rows that were flushed as [`crate::Keep::Passing`].
    fn save(&mut self, _out: &mut Batch, _drain: Drain) -> Result<(), Fault> {
        Ok(())
    }

    fn gauges(&self) -> Vec<Reading> {
        Vec::new()
    }
}

/// Empties a batch that is full.
pub type Drain<'a> = &'a mut dyn FnMut(&mut Batch) -> Result<(), Fault>;

/// The present value of a metric.
pub struct Reading {
    pub name: &'static str,
    pub labels: Vec<(&'static str, String)>,
    pub value: i64,
}

pub struct Context<'a> {
    pub archive: &'a dyn Archive,
    pub out: &'a mut Batch,
    /// The time of the input.
    pub now: Timestamp,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Applied {
    Fully,
    /// Only remembered, until a later record completes it. After a restart it must be read again.
    Held,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Flush {
    All,
    /// Leaves out the rows that can be recovered from events.
    Due,
}

/// The closed rows that the stage has flushed.
pub trait Archive {
    fn closed_row(&self, topic: &Topic, key: &[u8]) -> Result<Option<Vec<u8>>, Fault>;
}
