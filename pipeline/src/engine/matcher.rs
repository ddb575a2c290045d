//! Joins a transfer to the instruction that it pays, or says why it pays none.

use stablepipe_schemas::{Amount, ExceptionKind, Order, OrderId, Status, Transfer};

use super::{
    addresses::Account,
    instructions::{Instructions, Neighbour},
};
use crate::{Fault, stage::Archive, table::Table};

/// On a shared address, an order is a plausible target of a transfer this close to its amount.
const PLAUSIBLE_PERCENT: u128 = 10;

#[derive(Clone, Copy)]
pub enum Verdict {
    Pays(OrderId),
    Exception(ExceptionKind, Option<OrderId>),
    Dust,
    Internal,
}

pub fn judge(
    transfer: &Transfer,
    account: Account,
    instructions: &Instructions,
    orders: &mut Table<Order>,
    archive: &dyn Archive,
) -> Result<Verdict, Fault> {
    let exact = instructions.holds.exact(account, transfer.amount, &transfer.chain, *transfer.contract);
    let exact = exact.filter(|hold| hold.valid_from() <= transfer.block_time);
    if exact.is_none() && transfer.amount < Amount::CENT {
        return Ok(Verdict::Dust);
    }
    let Some(id) = exact.map(|hold| hold.order).or_else(|| nearest_order(transfer, account, instructions)) else {
        return Ok(unpaying(transfer, ExceptionKind::Unmatched, None, instructions));
    };
    let order = orders.fetch(&id, archive)?;
    let order = order.ok_or_else(|| Fault::Halt(format!("an instruction names {id}, which payment.orders lacks")))?;
    if exact.is_some_and(|hold| hold.is_open()) && transfer.block_time <= order.valid_until {
        return Ok(Verdict::Pays(id));
    }
    Ok(unpaying(transfer, mistake(transfer, order), Some(id), instructions))
}

/// A transfer that pays nothing is an exception, unless the org sent it to itself.
pub fn unpaying(transfer: &Transfer, kind: ExceptionKind, order: Option<OrderId>, table: &Instructions) -> Verdict {
    let sender = table.addresses.find(transfer.env, &transfer.from_address);
    if sender.is_some_and(|sender| table.addresses.tenant(sender).org == *transfer.org) {
        Verdict::Internal
    } else {
        Verdict::Exception(kind, order)
    }
}

/// The order that the payer most likely meant.
fn nearest_order(transfer: &Transfer, account: Account, instructions: &Instructions) -> Option<OrderId> {
    let existed = |near: &Neighbour| near.hold.valid_from() <= transfer.block_time;
    let within = |amounts| instructions.holds.on(account, amounts).filter(existed);
    let (amount, any_amount) = (transfer.amount, Amount::ZERO..=Amount::MAX);
    if !instructions.addresses.is_shared(account) {
        // The latest, but an address can be open on two chains for two orders.
        let likelihood = |near: &Neighbour| {
            let open = near.hold.is_open();
            (open && near.amount == amount, open && *near.chain == *transfer.chain, open, near.hold.valid_from())
        };
        return within(any_amount).max_by_key(likelihood).map(|near| near.hold.order);
    }
    let close = amount.percent(100 - PLAUSIBLE_PERCENT)..=amount.percent(100 + PLAUSIBLE_PERCENT);
    for amounts in [amount..=amount, close, any_amount] {
        let mut candidates = within(amounts).map(|near| near.hold.order);
        if let Some(first) = candidates.next() {
            return candidates.all(|other| other == first).then_some(first);
        }
    }
    None
}

fn mistake(transfer: &Transfer, order: &Order) -> ExceptionKind {
    let places = order.instructions.iter();
    let mut on_chain =
        places.filter(|place| place.address == transfer.address && place.chain == transfer.chain).peekable();
    if order.status == Status::Finalized {
        ExceptionKind::Duplicate
    } else if matches!(order.status, Status::Expired | Status::Canceled) || transfer.block_time > order.valid_until {
        ExceptionKind::Late
    } else if on_chain.peek().is_none() {
        ExceptionKind::WrongChain
    } else if !on_chain.any(|place| place.contract == transfer.contract) {
        ExceptionKind::WrongAsset
    } else {
        match transfer.amount.cmp(&order.amount) {
            std::cmp::Ordering::Less => ExceptionKind::Underpaid,
            std::cmp::Ordering::Greater => ExceptionKind::Overpaid,
            // All is right, but this chain's instruction had closed while another chain's stays open.
            std::cmp::Ordering::Equal => ExceptionKind::Late,
        }
    }
}
