//! What a stage is: a deterministic state machine with no clock, socket or random source.

use stablepipe_schemas::{Timestamp, Topic};

use crate::{Batch, Fault, ports::Message};

/// Call order: `restore` for each open row, `resume` once, then `apply` many times and `flush` before each commit.
pub trait Stage {
    /// The compacted topics that hold its state. The last also holds its input positions.
    const CHANGELOGS: &[Topic];

    /// The topics that it reads. The first is the one whose partitions are shared out, and it wins ties in time.
    fn inputs(&self) -> Vec<Topic>;

    /// [`stablepipe_schemas::Row::is_open`], for any row of its changelogs.
    fn is_open(row: &[u8]) -> Result<bool, Fault>;

    fn restore(&mut self, _open_row: &[u8]) -> Result<(), Fault> {
        Ok(())
    }

    fn resume(&mut self) -> Result<(), Fault> {
        Ok(())
    }

    fn apply(&mut self, topic: &Topic, message: &Message, context: Context) -> Result<Applied, Fault>;

    /// Writes each changed row, once.
    fn flush(&mut self, out: &mut Batch);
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

/// The closed rows that the stage has flushed.
pub trait Archive {
    fn closed_row(&self, topic: &Topic, key: &[u8]) -> Result<Option<Vec<u8>>, Fault>;
}
