//! A thread that does a writer's work, so that the stage goes on meanwhile. It also lets the stage give up on a call
//! that never ends, as happens to librdkafka's `send_offsets_to_transaction` when the group's coordinator dies.

use std::{
    sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, TrySendError, channel, sync_channel},
    time::{Duration, Instant},
};

use stablepipe_pipeline::{
    Batch, Fault,
    ports::{Partition, Writer},
};

/// About what a stage makes while a commit is under way.
const QUEUED_PIECES: usize = 16;
const WAIT_STEP: Duration = Duration::from_millis(200);
/// A process should not exit while a client is closing, nor wait for one for ever.
pub const CLOSE_DEADLINE: Duration = Duration::from_secs(2);

/// With offsets, it is the last of its transaction.
pub type Piece = (Batch, Option<Vec<(Partition, i64)>>);

pub struct WriterThread {
    pieces: Option<SyncSender<Piece>>,
    /// One for each commit. An error is the last.
    outcomes: Receiver<Result<(), Fault>>,
    is_committing: bool,
    gives_up_after: Box<dyn Fn(Duration) -> bool + Send>,
}

impl WriterThread {
    pub fn start(
        mut write: impl FnMut(&Piece) -> Result<(), Fault> + Send + 'static,
        gives_up_after: impl Fn(Duration) -> bool + Send + 'static,
    ) -> Result<Self, Fault> {
        let ((pieces, queue), (report, outcomes)) = (sync_channel::<Piece>(QUEUED_PIECES), channel());
        let work = move || {
            for piece in &queue {
                let outcome = write(&piece);
                let has_failed = outcome.is_err();
                if has_failed || piece.1.is_some() {
                    report.send(outcome).ok();
                }
                if has_failed {
                    break;
                }
            }
            drop((queue, write));
        };
        std::thread::Builder::new().name("writer".into()).spawn(work).map_err(Fault::retry("starting a writer"))?;
        Ok(Self { pieces: Some(pieces), outcomes, is_committing: false, gives_up_after: Box::new(gives_up_after) })
    }

    /// If the thread has failed, the commit will say why.
    fn hand_over(&mut self, piece: Piece) -> Result<(), Fault> {
        let pieces = self.pieces.clone().expect("it is taken only by `drop`");
        if let Err(TrySendError::Full(piece)) = pieces.try_send(piece) {
            // Only this wait has a deadline.
            self.has_committed(true)?;
            pieces.send(piece).ok();
        }
        Ok(())
    }
}

impl Writer for WriterThread {
    fn send(&mut self, batch: Batch) -> Result<(), Fault> {
        self.hand_over((batch, None))
    }

    fn begin_commit(&mut self, last: Batch, offsets: &[(Partition, i64)]) -> Result<(), Fault> {
        self.has_committed(true)?;
        self.hand_over((last, Some(offsets.into())))?;
        self.is_committing = true;
        Ok(())
    }

    fn has_committed(&mut self, waits: bool) -> Result<bool, Fault> {
        let started = Instant::now();
        while self.is_committing {
            match self.outcomes.recv_timeout(if waits { WAIT_STEP } else { Duration::ZERO }) {
                Err(RecvTimeoutError::Timeout) if !waits => return Ok(false),
                Err(RecvTimeoutError::Timeout) if !(self.gives_up_after)(started.elapsed()) => {}
                outcome => {
                    outcome.map_err(Fault::retry("committing"))??;
                    self.is_committing = false;
                }
            }
        }
        Ok(true)
    }
}

impl Drop for WriterThread {
    fn drop(&mut self) {
        self.pieces = None;
        while self.outcomes.recv_timeout(CLOSE_DEADLINE).is_ok() {}
    }
}
