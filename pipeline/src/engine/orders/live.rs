//! The exact transfers that pay each order and are neither final nor reverted.

use foldhash::HashMap;
use smallvec::SmallVec;
use stablepipe_schemas::{Order, OrderId, Outcome, Transfer, TransferId};

use crate::table::Table;

/// In the order in which they were seen.
pub type Payers = SmallVec<[TransferId; 1]>;

/// Nearly always that is just the transfer at which the order points, so only the other cases are kept.
#[derive(Default)]
pub struct Live(HashMap<OrderId, Payers>);

impl Live {
    pub fn of(transfers: &Table<Transfer>, orders: &Table<Order>) -> Self {
        let mut payments: Vec<_> = transfers.held_rows().filter(|it| it.outcome == Outcome::Payment).collect();
        // The table's order is arbitrary, and a restart must not change what comes out.
        payments.sort_by_key(|it| (it.payment_order_id, it.detected_at, it.block_number, it.log_index, it.id));
        let mut live = Self::default();
        for payments in payments.chunk_by(|one, other| one.payment_order_id == other.payment_order_id) {
            let order = payments[0].payment_order_id.and_then(|id| orders.held(&id));
            order.inspect(|order| live.put(order, payments.iter().map(|it| it.id).collect()));
        }
        live
    }

    /// Put them back once the order points at the right one.
    pub fn take(&mut self, order: &Order, transfers: &Table<Transfer>) -> Payers {
        self.0.remove(&order.id).unwrap_or_else(|| {
            let pays = |id: &TransferId| {
                transfers
                    .held(id)
                    .is_some_and(|it| it.outcome == Outcome::Payment && it.payment_order_id == Some(order.id))
            };
            order.transfer_id.into_iter().filter(pays).collect()
        })
    }

    pub fn put(&mut self, order: &Order, payers: Payers) {
        if !payers.is_empty() && *payers != *order.transfer_id.as_slice() {
            self.0.insert(order.id, payers);
        }
    }
}
