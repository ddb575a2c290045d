//! Under a backlog, an order goes from `created` to `finalized` within moments, and its rows are written only when it
//! closes or the backlog ends. Until then its events are the record of it, and a restart rebuilds the rows from them.

use stablepipe_schemas::{Event, Order, Step, Transfer, TransferStatus};

use super::{Stages, orders::point_at};
use crate::{Fault, stage::Archive, table::Table};

impl Stages {
    /// Applies what the event knows and the rows do not. An event that the rows already reflect changes nothing.
    pub(super) fn recover(&mut self, event: Event, archive: &dyn Archive) -> Result<(), Fault> {
        let (Some(id), Some(change)) = (event.payment_order_id, event.change) else { return Ok(()) };
        let orders = &mut self.orders.table;
        match (orders.held(&id), event.order) {
            (Some(order), _) if order.version >= change.version => {}
            (Some(_), _) => {
                let order = orders.edit_announced(&id);
                (order.status, order.version) = (change.to_status, change.version);
                order.timeline.push(Step {
                    status: change.to_status,
                    reason: change.reason,
                    at: event.at,
                    sequence: event.sequence,
                });
                point_at(order, event.transfer.as_ref());
            }
            (None, Some(order)) if Table::<Order>::archived(&id, archive)?.is_none() => {
                self.instructions.open(&order);
                orders.put_announced(order);
            }
            // It has closed, which wrote its transfers too.
            (None, _) => return Ok(()),
        }

        let Some(transfer) = event.transfer else { return Ok(()) };
        let transfers = &mut self.confirmation.transfers;
        let known = match transfers.held(&transfer.id) {
            Some(held) => Some(age(held)),
            None => Table::<Transfer>::archived(&transfer.id, archive)?.as_ref().map(age),
        };
        if known < Some(age(&transfer)) {
            transfers.put_announced(transfer);
        }
        Ok(())
    }
}

/// Orders the states of one transfer in time.
fn age(transfer: &Transfer) -> (i64, bool, TransferStatus) {
    (transfer.sighting, transfer.status == TransferStatus::Reverted, transfer.status)
}
