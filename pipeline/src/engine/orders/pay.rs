//! An order's status follows its live transfers, forwards and back.

use stablepipe_schemas::{Order, OrderId, Outcome, Reason, Row, Status, Transfer, TransferId, TransferStatus};

use super::{Orders, advance};
use crate::{
    engine::{confirmation::Confirmation, instructions::Instructions, turn::Turn},
    table::Table,
};

impl Orders {
    /// Reacts to the new status of a transfer that pays an order. Returns the transfers that thereby stop paying it.
    pub fn follow(
        &mut self,
        transfer: &Transfer,
        confirmation: &Confirmation,
        instructions: &mut Instructions,
        turn: &mut Turn,
    ) -> Vec<TransferId> {
        let id = order_of(transfer);
        let order = if transfer.is_open() { self.table.edit_announced(&id) } else { self.table.edit(&id) };
        match transfer.status {
            TransferStatus::Detected => {
                self.live.entry(id).or_default().push(transfer.id);
                if matches!(order.status, Status::Created | Status::Reverted) {
                    self.deadlines.disarm(order);
                    rest_on(order, Status::Detected, transfer, confirmation, turn);
                }
            }
            TransferStatus::Confirmed if order.status == Status::Detected => {
                rest_on(order, Status::Confirmed, transfer, confirmation, turn);
            }
            TransferStatus::Confirmed => {}
            TransferStatus::Finalized => {
                rest_on(order, Status::Finalized, transfer, confirmation, turn);
                let until = turn.now.max(transfer.block_time) + self.settings.timing.paid_quarantine;
                instructions.close(order, |_| true, until, turn);
                let mut others = self.live.remove(&id).unwrap_or_default();
                others.retain(|other| *other != transfer.id);
                return others;
            }
            TransferStatus::Reverted => self.revert(transfer, confirmation, instructions, turn),
        }
        Vec::new()
    }

    fn revert(&mut self, lost: &Transfer, confirmation: &Confirmation, instructions: &Instructions, turn: &mut Turn) {
        let id = order_of(lost);
        let order = self.table.edit(&id);
        // One rollback can take several of the order's transfers, and they are all marked before the first is followed.
        let mut live = self.live.remove(&id).unwrap_or_default();
        live.retain(|other| confirmation.transfer(other).status != TransferStatus::Reverted);
        let best = live.iter().map(|other| confirmation.transfer(other)).max_by_key(|other| (other.status, other.id));
        if !live.is_empty() {
            self.live.insert(id, live);
        }
        if order.transfer_id != Some(lost.id) {
            return;
        }
        match best {
            Some(best) if order.status == Status::Detected || best.status == TransferStatus::Confirmed => {
                point_at(order, Some(best));
            }
            _ => {
                point_at(order, None);
                advance(order, Status::Reverted, Reason::ChainReorg, Some((lost, 0)), turn);
                match best {
                    // The transfer that is left has not passed the threshold, so the order must not stay confirmed.
                    Some(best) => rest_on(order, Status::Detected, best, confirmation, turn),
                    None => self.deadlines.arm(order, |place| instructions.is_open(order, place)),
                }
            }
        }
    }

    pub(super) fn index_live(&mut self, transfers: &Table<Transfer>) {
        for transfer in transfers.held_rows().filter(|transfer| transfer.outcome == Outcome::Payment) {
            self.live.entry(order_of(transfer)).or_default().push(transfer.id);
        }
        // The table's order is arbitrary, and a restart must not change what comes out.
        for live in self.live.values_mut() {
            live.sort_by_key(|id| transfers.held(id).map(|it| (it.detected_at, it.block_number, it.log_index, it.id)));
        }
    }
}

fn order_of(payment: &Transfer) -> OrderId {
    payment.payment_order_id.expect("a payment names its order")
}

/// Moves the order to a status that `transfer` justifies.
fn rest_on(order: &mut Order, status: Status, transfer: &Transfer, confirmation: &Confirmation, turn: &mut Turn) {
    let reason = match status {
        Status::Finalized => Reason::BlockFinalized,
        Status::Confirmed => Reason::ThresholdReached,
        _ => Reason::DepositDetected,
    };
    point_at(order, Some(transfer));
    advance(order, status, reason, Some((transfer, confirmation.depth(transfer))), turn);
}

pub fn point_at(order: &mut Order, transfer: Option<&Transfer>) {
    order.transfer_id = transfer.map(|transfer| transfer.id);
    order.paid_asset = transfer.map(|transfer| transfer.asset.clone());
}
