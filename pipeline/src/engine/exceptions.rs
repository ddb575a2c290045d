//! Keeps a record, for operators, of each transfer that paid nothing.

use stablepipe_schemas::{
    EventType, ExceptionId, ExceptionKind, ExceptionStatus, PaymentException, Resolution, ResolutionKind, Stray,
    StrayId, Tenant, Transfer, TransferId, TransferStatus,
};

use super::{
    requests::find,
    turn::{Declined, Turn},
};
use crate::{Fault, table::Table};

#[derive(Default)]
pub struct Exceptions {
    pub table: Table<PaymentException>,
    pub strays: Table<Stray>,
}

impl Exceptions {
    pub fn find(&mut self, tenant: &Tenant, id: &str, turn: &Turn) -> Result<&PaymentException, Declined> {
        find(&mut self.table, "exception", id, turn, |exception| exception.transfer.tenant() == *tenant)
    }

    pub fn of(&mut self, transfer: TransferId, turn: &Turn) -> Result<Option<&PaymentException>, Fault> {
        self.table.fetch(&ExceptionId::for_transfer(transfer), turn.archive)
    }

    /// A transfer that is mined again reopens its exception, and keeps its resolution.
    pub fn open(&mut self, kind: ExceptionKind, transfer: &Transfer, turn: &mut Turn) -> Result<(), Fault> {
        let (number, created_at, resolution, status) = match self.of(transfer.id, turn)? {
            Some(earlier) => (earlier.number, earlier.created_at, earlier.resolution.clone(), earlier.status),
            None => (
                turn.next(&transfer.tenant(), |counters| &mut counters.exceptions),
                turn.now,
                None,
                ExceptionStatus::Reverted,
            ),
        };
        let tuple = StrayId::for_tuple(&transfer.chain, *transfer.contract, transfer.address, transfer.amount);
        self.strays.put(Stray { id: tuple, transfer_id: transfer.id });
        let id = ExceptionId::for_transfer(transfer.id);
        self.table.put(PaymentException {
            id,
            number,
            kind,
            status,
            created_at,
            transfer: transfer.clone(),
            resolution,
        });
        self.update(transfer.id, Some(EventType::ExceptionOpened), turn, |_| {})
    }

    /// Returns whether the transfer is accepted as an order's payment.
    pub fn follow(&mut self, transfer: &Transfer, turn: &mut Turn) -> Result<bool, Fault> {
        let exception = self.of(transfer.id, turn)?.expect("a transfer with this outcome has an exception");
        let is_accepted = is_resolved_as(exception, ResolutionKind::Accept);
        let event = match transfer.status {
            status if status == exception.transfer.status => None,
            TransferStatus::Finalized => Some(EventType::ExceptionFinalized),
            TransferStatus::Reverted => Some(EventType::ExceptionReverted),
            TransferStatus::Detected | TransferStatus::Confirmed => None,
        };
        self.update(transfer.id, event, turn, |exception| exception.transfer = transfer.clone())?;
        Ok(is_accepted)
    }

    pub fn resolve(&mut self, transfer: &Transfer, resolution: Resolution, turn: &mut Turn) -> Result<(), Fault> {
        self.update(transfer.id, Some(EventType::ExceptionResolved), turn, |exception| {
            (exception.transfer, exception.resolution) = (transfer.clone(), Some(resolution));
        })
    }

    /// Its acceptance came to nothing, so it needs an operator again.
    pub fn reopen(&mut self, transfer: TransferId, kind: Option<ExceptionKind>, turn: &mut Turn) -> Result<(), Fault> {
        self.update(transfer, Some(EventType::ExceptionOpened), turn, |exception| {
            (exception.kind, exception.resolution) = (kind.unwrap_or(exception.kind), None);
        })
    }

    fn update(
        &mut self,
        transfer: TransferId,
        event: Option<EventType>,
        turn: &mut Turn,
        change: impl FnOnce(&mut PaymentException),
    ) -> Result<(), Fault> {
        self.of(transfer, turn)?;
        let exception = self.table.edit(&ExceptionId::for_transfer(transfer));
        let was_open = exception.status == ExceptionStatus::Open;
        change(exception);
        exception.status = match (exception.transfer.status, &exception.resolution) {
            (TransferStatus::Reverted, _) => ExceptionStatus::Reverted,
            (_, Some(_)) => ExceptionStatus::Resolved,
            (_, None) => ExceptionStatus::Open,
        };
        turn.edit_counters(&exception.transfer.tenant()).open_exceptions +=
            i64::from(exception.status == ExceptionStatus::Open) - i64::from(was_open);
        if let Some(kind) = event {
            let (tenant, order) = (exception.transfer.tenant(), exception.transfer.payment_order_id);
            turn.emit(&tenant, kind, order, |event| event.exception = Some(Box::new(exception.clone())));
        }
        Ok(())
    }
}

pub fn is_resolved_as(exception: &PaymentException, kind: ResolutionKind) -> bool {
    exception.resolution.as_ref().is_some_and(|resolution| resolution.kind == kind)
}

/// Whether a decision was taken that money may have moved on. A ticket is only a note.
pub fn is_settled(exception: &PaymentException) -> bool {
    exception.resolution.is_some() && !is_resolved_as(exception, ResolutionKind::Ticket)
}
