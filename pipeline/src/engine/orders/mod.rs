//! The order's state machine. A file per thing that can happen to an order.

mod allocate;
mod cancel;
mod create;
mod expire;
mod live;
mod pay;
mod validate;

use std::{borrow::Cow, sync::Arc};

use stablepipe_schemas::{
    AcceptedAsset, Event, EventId, EventType, Order, OrderId, Reason, RequestKey, Status, StatusChange, Step, Tenant,
    Transfer,
};

pub use self::{create::Placed, pay::point_at, validate::validate};
use self::{expire::Deadlines, live::Live};
use super::{
    Settings,
    instructions::Instructions,
    requests::find,
    turn::{Declined, Turn},
};
use crate::{
    Batch,
    stage::Flush,
    table::{Table, prefetch},
};

pub struct Orders {
    pub table: Table<Order>,
    settings: Arc<Settings>,
    request_keys: Table<RequestKey>,
    live: Live,
    /// Most orders accept what the one before did, and share its list.
    last_accepted_assets: Arc<Vec<AcceptedAsset>>,
    deadlines: Deadlines,
}

impl Orders {
    pub fn new(settings: Arc<Settings>) -> Self {
        let deadlines = Deadlines::new(&settings.chains);
        Self {
            table: Table::default(),
            settings,
            request_keys: Table::default(),
            live: Live::default(),
            last_accepted_assets: Arc::default(),
            deadlines,
        }
    }

    pub fn resume(&mut self, transfers: &Table<Transfer>, instructions: &Instructions) {
        self.live = Live::of(transfers, &self.table);
        for order in self.table.held_rows().filter(|order| matches!(order.status, Status::Created | Status::Reverted)) {
            self.deadlines.arm(order, |place| instructions.is_open(order, place));
        }
    }

    pub fn find(&mut self, tenant: &Tenant, id: &str, turn: &Turn) -> Result<&Order, Declined> {
        find(&mut self.table, "payment order", id, turn, |order| order.tenant() == *tenant)
    }

    pub fn prefetch<'a>(&'a self, ids: impl IntoIterator<Item = &'a OrderId>) {
        for order in self.table.prefetch(ids) {
            prefetch(&*order.timeline);
            prefetch(&*order.instructions);
            order.metadata.as_deref().into_iter().for_each(prefetch);
        }
    }

    /// An order's row and those of its instructions first appear together.
    pub fn flush(&mut self, instructions: &mut Instructions, out: &mut Batch, flush: Flush) {
        self.table.flush_with(out, flush, |order, out| instructions.write_open(order, out));
        self.request_keys.flush(out, flush);
    }
}

/// The transfer behind a change of status, and the depth of its block.
type Cause<'a> = Option<(&'a Transfer, i64)>;

/// Every change of status comes through here, so each has exactly one event.
fn advance(order: &mut Order, status: Status, reason: Reason, cause: Cause, turn: &mut Turn) {
    assert!(order.status.may_become(status), "{} cannot go from {} to {status}", order.id, order.status);
    let from_status = std::mem::replace(&mut order.status, status);
    let at = order.timeline.last().map_or(turn.now, |step| step.at.max(turn.now));
    order.version += 1;
    order.timeline.push(Step {
        status,
        reason,
        at,
        sequence: turn.next(&order.tenant(), |counters| &mut counters.events),
    });
    announce(order, Some(from_status), cause, turn);
}

/// Emits the event for the last step of the order's timeline.
fn announce(order: &Order, from_status: Option<Status>, cause: Cause, turn: &mut Turn) {
    let step = order.timeline.last().expect("an order starts with a step");
    let change = StatusChange {
        merchant_order_id: Cow::Borrowed(&order.merchant_order_id),
        version: order.version,
        from_status,
        to_status: order.status,
        reason: step.reason,
        amount: order.amount,
        metadata: order.metadata.as_deref().map(Cow::Borrowed),
        confirmations: cause.map(|(_, depth)| depth),
    };
    turn.announced = cause.map(|(transfer, _)| transfer.id);
    let id = EventId::of_step(order, cause.map(|(transfer, _)| transfer.block_hash.as_str()));
    let event = Event {
        payment_order_id: Some(order.id),
        change: Some(change),
        ..Event::new(id, &order.tenant(), step.sequence, EventType::of(order.status), step.at)
    };
    match (from_status, cause) {
        (None, _) => turn.send_with(order.id, &event, order),
        (_, Some((transfer, _))) => turn.send_with(order.id, &event, transfer),
        (_, None) => turn.send(&event),
    }
}
