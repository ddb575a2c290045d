//! Decisions on exceptions, by an operator or by an org's policy. Accepting is the only way around an exact match.

use stablepipe_schemas::{
    Amount, ExceptionKind, ExceptionStatus, Order, OrderId, PaymentException, Refusal, Resolution, ResolutionKind,
    Resolve, Status, Stray, StrayId, Tenant, TransferId, TransferStatus,
};

use super::{
    Stages,
    exceptions::{is_resolved_as, is_settled},
    requests::check_length,
    turn::{Declined, Turn},
};
use crate::Fault;

const MOST_ACCEPTED: usize = 100;

impl Stages {
    /// Resolves all the exceptions of the request, or none.
    pub(super) fn resolve(
        &mut self,
        tenant: &Tenant,
        id: &str,
        request: Resolve,
        turn: &mut Turn,
    ) -> Result<PaymentException, Declined> {
        let first = self.exceptions.find(tenant, id, turn)?.clone();
        check_length("by", Some(request.by.trim()), 255)?;
        check_length("note", request.note.as_deref().filter(|note| !note.is_empty()), 2000)?;
        if request.with.len() >= MOST_ACCEPTED {
            return Err(Refusal::invalid("with", format_args!("name fewer than {MOST_ACCEPTED} exceptions")).into());
        }
        let mut all = vec![first.clone()];
        for id in &request.with {
            let other = self.exceptions.find(tenant, id, turn)?;
            all.extend(all.iter().all(|known| known.id != other.id).then(|| other.clone()));
        }
        let order = match (request.resolution, &request.payment_order_id) {
            (ResolutionKind::Accept, Some(id)) => Some(self.orders.find(tenant, id, turn)?.id),
            (ResolutionKind::Accept, None) => {
                let needed = || {
                    Refusal::invalid(
                        "payment_order_id",
                        "this exception is tied to no order, so name the one that it pays",
                    )
                };
                Some(first.transfer.payment_order_id.ok_or_else(needed)?)
            }
            _ => None,
        };
        // A retry changes nothing.
        all.retain(|it| {
            !(is_resolved_as(it, request.resolution)
                && order.is_none_or(|order| it.transfer.payment_order_id == Some(order)))
        });
        all.iter().try_for_each(|exception| self.check_resolvable(exception, order, all.len(), turn))?;

        let resolution = Resolution { kind: request.resolution, by: request.by, note: request.note, at: turn.now };
        for exception in all.iter().filter(|exception| is_resolved_as(exception, ResolutionKind::Accept)) {
            self.withdraw(exception, turn)?;
        }
        self.apply_resolution(&all.iter().map(|it| it.transfer.id).collect::<Vec<_>>(), order, &resolution, turn)?;
        Ok(self.exceptions.find(tenant, id, turn)?.clone())
    }

    fn check_resolvable(
        &mut self,
        exception: &PaymentException,
        accept_for: Option<OrderId>,
        count: usize,
        turn: &Turn,
    ) -> Result<(), Declined> {
        let (id, transfer) = (exception.id, &exception.transfer);
        let refuse = |why: &str| Err(Refusal::wrong_status(format!("{id} {why}")).into());
        match (transfer.status, &exception.resolution) {
            (TransferStatus::Reverted, _) if accept_for.is_some() => {
                return refuse("was reverted, so there is nothing to accept");
            }
            (TransferStatus::Reverted, _) => {}
            (_, Some(earlier)) if is_settled(exception) => {
                return refuse(&format!("is already resolved as {}", earlier.kind));
            }
            _ => {}
        }
        let Some(order) = accept_for else { return Ok(()) };
        if self.refunds.refunded(transfer.id, turn)? > Amount::ZERO {
            return refuse("has a refund");
        }
        let order = self.orders.table.fetch(&order, turn.archive)?.expect("exceptions are tied to orders that exist");
        if order.status == Status::Finalized && order.accepted.is_empty() {
            return refuse("cannot be accepted, as its order is paid in full: refund or credit it");
        }
        if order.accepted.len() + count > MOST_ACCEPTED {
            return refuse("cannot be accepted, as its order has too many transfers");
        }
        Ok(())
    }

    pub(super) fn apply_resolution(
        &mut self,
        transfers: &[TransferId],
        accept_for: Option<OrderId>,
        resolution: &Resolution,
        turn: &mut Turn,
    ) -> Result<(), Fault> {
        for id in transfers {
            self.confirmation.transfers.fetch(id, turn.archive)?;
            if accept_for.is_some() {
                self.confirmation.transfers.edit(id).payment_order_id = accept_for;
            }
            let known = self.exceptions.of(*id, turn)?.expect("only exceptions are resolved");
            // A reverted exception's transfer may have been mined again as something else.
            let transfer = if accept_for.is_some() { self.confirmation.transfer(id) } else { &known.transfer }.clone();
            self.exceptions.resolve(&transfer, resolution.clone(), turn)?;
        }
        let (Some(order), Some(first)) = (accept_for, transfers.first()) else { return Ok(()) };
        self.orders.table.fetch(&order, turn.archive)?;
        let accepted = &mut self.orders.table.edit(&order).accepted;
        // These take the place of any that a reorg took away, which would otherwise hold the order back for good.
        for id in std::mem::take(accepted) {
            match self.confirmation.transfers.fetch(&id, turn.archive)?.map(|transfer| transfer.status) {
                Some(TransferStatus::Reverted) => self.exceptions.reopen(id, None, turn)?,
                _ => accepted.push(id),
            }
        }
        accepted.extend_from_slice(transfers);
        self.settle(order, first, turn)
    }

    /// Transfers are accepted as a whole, so the rest must not pay the order without this one.
    fn withdraw(&mut self, exception: &PaymentException, turn: &mut Turn) -> Result<(), Fault> {
        let (transfer, id) =
            (exception.transfer.id, exception.transfer.payment_order_id.expect("it was accepted for an order"));
        self.orders.table.fetch(&id, turn.archive)?;
        let order = self.orders.table.edit(&id);
        order.accepted.retain(|other| *other != transfer);
        if order.status != Status::Finalized {
            std::mem::take(&mut order.accepted)
                .into_iter()
                .try_for_each(|other| self.exceptions.reopen(other, None, turn))?;
        }
        Ok(())
    }

    /// A command that came by way of another shard can arrive after the block that pays it. That transfer is an exact
    /// match all the same, and must not be left as an exception because of our own delay.
    pub(super) fn accept_overtaker(&mut self, order: &Order, turn: &mut Turn) -> Result<(), Fault> {
        for place in &order.instructions {
            let key = StrayId::for_tuple(&place.chain, *place.contract, place.address, order.amount);
            let Some(&Stray { transfer_id, .. }) = self.exceptions.strays.fetch(&key, turn.archive)? else { continue };
            let fits = self.exceptions.of(transfer_id, turn)?.is_some_and(|it| {
                let is_timely = (order.valid_from..=order.valid_until).contains(&it.transfer.block_time);
                it.status == ExceptionStatus::Open
                    && it.transfer.tenant() == order.tenant()
                    && it.transfer.detected_at >= order.created_at
                    && is_timely
            });
            if fits {
                let resolution =
                    Resolution { kind: ResolutionKind::Accept, by: "exact match".into(), note: None, at: turn.now };
                return self.apply_resolution(&[transfer_id], Some(order.id), &resolution, turn);
            }
        }
        Ok(())
    }

    /// Accepts a new exception if the org's policy says so and there is no doubt which order it is for.
    pub(super) fn accept_by_policy(
        &mut self,
        id: &TransferId,
        kind: ExceptionKind,
        turn: &mut Turn,
    ) -> Result<(), Fault> {
        let transfer = self.confirmation.transfer(id);
        let (policy, addresses) = (self.policy(&transfer.tenant()), &self.instructions.addresses);
        let Some(order) = transfer.payment_order_id.and_then(|id| self.orders.table.held(&id)) else { return Ok(()) };
        let is_asked_for = order.instructions.iter().any(|place| {
            (&place.chain, place.contract, place.address) == (&transfer.chain, transfer.contract, transfer.address)
        });
        // A single address serves other orders during a quarantine, and one of their payers may be late.
        let is_alone = addresses.find(transfer.env, &transfer.address).is_some_and(|account| {
            !addresses.is_shared(account)
                && self
                    .instructions
                    .holds
                    .on(account, Amount::ZERO..=Amount::MAX)
                    .all(|near| near.hold.order == order.id)
        });
        let amount_fits =
            transfer.amount == order.amount || (transfer.amount > order.amount && policy.accept_overpaid && is_alone);
        let time_fits = kind == ExceptionKind::Overpaid || (kind == ExceptionKind::Late && policy.accept_late);
        let is_unpaid =
            matches!(order.status, Status::Created | Status::Reverted | Status::Expired) && order.accepted.is_empty();
        let was_canceled = order.timeline.iter().any(|step| step.status == Status::Canceled);
        if !(is_asked_for && amount_fits && time_fits && is_unpaid) || was_canceled {
            return Ok(());
        }
        let resolution = Resolution { kind: ResolutionKind::Accept, by: "policy".into(), note: None, at: turn.now };
        self.apply_resolution(&[*id], Some(order.id), &resolution, turn)
    }
}
