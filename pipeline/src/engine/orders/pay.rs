//! An order's status follows its live transfers, forwards and back.

use stablepipe_schemas::{Order, OrderId, Outcome, Reason, Row, Status, Transfer, TransferId, TransferStatus};

use super::{Orders, advance};
use crate::engine::{confirmation::Confirmation, instructions::Instructions, turn::Turn};

impl Orders {
    /// Moves an order to the status of the most certain thing that pays it: an exact transfer, or all its accepted
    /// ones together. Those must be held. Returns the transfers that no longer pay it, as another became final first.
    pub fn follow(
        &mut self,
        id: OrderId,
        moved: &Transfer,
        confirmation: &Confirmation,
        instructions: &mut Instructions,
        turn: &mut Turn,
    ) -> Vec<TransferId> {
        let is_exact = moved.outcome == Outcome::Payment;
        let order = if is_exact && moved.is_open() { self.table.edit_announced(&id) } else { self.table.edit(&id) };
        if order.status == Status::Finalized {
            return Vec::new();
        }
        let mut live = self.live.take(order, &confirmation.transfers);
        if is_exact && !live.contains(&moved.id) {
            live.push(moved.id);
        }
        // One block can move several of an order's transfers, and they are all marked before the first is followed.
        live.retain(|id| confirmation.transfer(id).status != TransferStatus::Reverted);
        let weakest_accepted = order.accepted.iter().map(|id| confirmation.transfer(id)).min_by_key(|it| it.status);
        let exact = live.iter().rev().map(|id| confirmation.transfer(id));
        let candidates = weakest_accepted.filter(|it| it.status != TransferStatus::Reverted).into_iter().chain(exact);
        let best =
            candidates.max_by_key(|it| (it.status, it.outcome == Outcome::Payment, Some(it.id) == order.transfer_id));
        let reached = best.map_or(TransferStatus::Reverted, |best| best.status);

        point_at(order, best);
        self.live.put(order, live);
        // Also if another transfer is left but has not passed the threshold: the order must not stay confirmed.
        if moved.status == TransferStatus::Reverted && reached < certainty(order.status) {
            advance(order, Status::Reverted, Reason::ChainReorg, Some((moved, 0)), turn);
            match best {
                Some(_) => {}
                None if instructions.any_open(order) => {
                    self.deadlines.arm(order, |place| instructions.is_open(order, place))
                }
                None => advance(order, Status::Expired, Reason::DeadlinePassed, None, turn),
            }
        }
        let Some(best) = best else { return Vec::new() };
        while certainty(order.status) < reached {
            let (status, reason) = match order.status {
                Status::Confirmed => (Status::Finalized, Reason::BlockFinalized),
                Status::Detected => (Status::Confirmed, Reason::ThresholdReached),
                _ => {
                    self.deadlines.disarm(order);
                    (Status::Detected, Reason::DepositDetected)
                }
            };
            let reason = if best.outcome == Outcome::Payment { reason } else { Reason::Accepted };
            advance(order, status, reason, Some((best, confirmation.depth(best))), turn);
        }
        if order.status != Status::Finalized {
            return Vec::new();
        }

        let until = turn.now.max(best.block_time) + self.settings.timing.paid_quarantine;
        instructions.close(order, |_| true, until, turn.out);
        let mut losers = self.live.take(order, &confirmation.transfers);
        if best.outcome == Outcome::Payment {
            losers.retain(|other| *other != best.id);
            losers.extend(order.accepted.drain(..));
        }
        losers.into_vec()
    }
}

/// The status that a transfer needs to justify an order's.
fn certainty(status: Status) -> TransferStatus {
    match status {
        Status::Detected => TransferStatus::Detected,
        Status::Confirmed => TransferStatus::Confirmed,
        Status::Finalized => TransferStatus::Finalized,
        Status::Created | Status::Reverted | Status::Expired | Status::Canceled => TransferStatus::Reverted,
    }
}

pub fn point_at(order: &mut Order, transfer: Option<&Transfer>) {
    order.transfer_id = transfer.map(|transfer| transfer.id);
    order.paid_asset = transfer.map(|transfer| transfer.asset);
}
