//! The order's state machine. A file per thing that can happen to an order.

mod allocate;
mod cancel;
mod create;
mod expire;
mod pay;
mod validate;

use std::{borrow::Cow, sync::Arc};

use foldhash::HashMap;
use stablepipe_schemas::{
    Event, EventId, EventType, Order, OrderId, Reason, Refusal, RefusalCode, RequestKey, Status, StatusChange, Step,
    Tenant, Topic, Transfer, TransferId,
};

use self::expire::Deadlines;
pub use self::pay::point_at;
use super::{
    Settings,
    instructions::Instructions,
    turn::{Declined, Turn},
};
use crate::{Batch, stage::Flush, table::Table};

pub struct Orders {
    pub table: Table<Order>,
    settings: Arc<Settings>,
    request_keys: Table<RequestKey>,
    /// The transfers that pay each order and are neither final nor reverted.
    live: HashMap<OrderId, Vec<TransferId>>,
    deadlines: Deadlines,
}

impl Orders {
    pub fn new(settings: Arc<Settings>) -> Self {
        let deadlines = Deadlines::new(&settings.chains);
        Self { table: Table::default(), settings, request_keys: Table::default(), live: HashMap::default(), deadlines }
    }

    pub fn resume(&mut self, transfers: &Table<Transfer>, instructions: &Instructions) {
        self.index_live(transfers);
        for order in self.table.held_rows().filter(|order| matches!(order.status, Status::Created | Status::Reverted)) {
            self.deadlines.arm(order, |place| instructions.is_open(order, place));
        }
    }

    /// Another tenant's order is as unknown as one that does not exist.
    pub fn find(&mut self, tenant: &Tenant, id: &str, turn: &Turn) -> Result<&Order, Declined> {
        let unknown = || Refusal::new(RefusalCode::NotFound, "no payment order has this id");
        let order = self.table.fetch(&id.parse().map_err(|_| unknown())?, turn.archive)?;
        Ok(order.filter(|order| order.tenant() == *tenant).ok_or_else(unknown)?)
    }

    /// An order's row and those of its instructions first appear together.
    pub fn flush(&mut self, instructions: &Instructions, out: &mut Batch, flush: Flush) {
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
    order.timeline.push(Step { status, reason, at });
    announce(order, Some(from_status), cause, turn);
}

/// Emits the event for the last step of the order's timeline.
fn announce(order: &Order, from_status: Option<Status>, cause: Cause, turn: &mut Turn) {
    let step = order.timeline.last().expect("an order starts with a step");
    let event = Event {
        // The creation time keeps ids apart when a merchant repeats an order on a fresh installation.
        id: EventId::of(&[&order.id.0, &order.created_at.0.to_be_bytes(), &order.version.to_be_bytes()]),
        org: order.org.clone(),
        env: order.env,
        sequence: turn.next(&order.tenant(), |counters| &mut counters.events),
        kind: EventType::of(order.status),
        at: step.at,
        payment_order_id: Some(order.id),
        change: Some(StatusChange {
            merchant_order_id: Cow::Borrowed(&order.merchant_order_id),
            version: order.version,
            from_status,
            to_status: order.status,
            reason: step.reason,
            amount: order.amount,
            metadata: order.metadata.as_deref().map(Cow::Borrowed),
            confirmations: cause.map(|(_, depth)| depth),
        }),
        order: from_status.is_none().then_some(Cow::Borrowed(order)),
        transfer: cause.map(|(transfer, _)| Cow::Borrowed(transfer)),
    };
    turn.events += 1;
    order.id.with_text(|key| turn.out.send(Topic::Events, key, &event));
}
