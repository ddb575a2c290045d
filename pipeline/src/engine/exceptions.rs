//! Keeps a record, for operators, of each transfer that paid nothing.

use stablepipe_schemas::{ExceptionId, ExceptionKind, ExceptionStatus, PaymentException, Transfer, TransferStatus};

use super::turn::Turn;
use crate::{Batch, Fault, stage::Flush, table::Table};

#[derive(Default)]
pub struct Exceptions {
    table: Table<PaymentException>,
}

impl Exceptions {
    /// A transfer that is mined again reopens its exception.
    pub fn open(&mut self, kind: ExceptionKind, transfer: &Transfer, turn: &mut Turn) -> Result<(), Fault> {
        let id = id_for(transfer);
        let (number, created_at) = match self.table.fetch(&id, turn.archive)? {
            Some(earlier) => (earlier.number, earlier.created_at),
            None => (turn.next(&transfer.tenant(), |counters| &mut counters.exceptions), turn.now),
        };
        let status = ExceptionStatus::Open;
        self.table.put(PaymentException { id, number, kind, status, created_at, transfer: transfer.clone() });
        Ok(())
    }

    pub fn follow(&mut self, transfer: &Transfer, turn: &mut Turn) -> Result<(), Fault> {
        let id = id_for(transfer);
        self.table.fetch(&id, turn.archive)?;
        let exception = self.table.edit(&id);
        exception.transfer = transfer.clone();
        if transfer.status == TransferStatus::Reverted {
            exception.status = ExceptionStatus::Reverted;
        }
        Ok(())
    }

    pub fn flush(&mut self, out: &mut Batch) {
        self.table.flush(out, Flush::All);
    }
}

fn id_for(transfer: &Transfer) -> ExceptionId {
    ExceptionId::of(&[&transfer.id.0])
}
