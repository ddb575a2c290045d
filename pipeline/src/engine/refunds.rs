//! Refunds without custody: the merchant sends, and the chain decides. Each draws on one final transfer.

use stablepipe_schemas::{
    Amount, EventType, Movement, NewRefund, Refund, RefundEvidence, RefundId, RefundStatus, RefundTally, Refusal,
    RefusalCode, Resolution, ResolutionKind, Status, Tenant, Transfer, TransferId, TransferStatus,
};

use super::{
    Stages,
    exceptions::{is_resolved_as, is_settled},
    requests::find,
    turn::{Declined, Turn},
};
use crate::{Batch, Fault, chains, stage::Flush, table::Table};

#[derive(Default)]
pub struct Refunds {
    table: Table<Refund>,
    tallies: Table<RefundTally>,
}

impl Stages {
    pub(super) fn create_refund(
        &mut self,
        tenant: &Tenant,
        id: RefundId,
        new: NewRefund,
        turn: &mut Turn,
    ) -> Result<Refund, Declined> {
        let sources = self.refund_sources(tenant, &new, turn)?;
        let destination = chains::parse_address(&new.destination_address)
            .map_err(|problem| Refusal::invalid("destination_address", problem))?;
        if let Some(earlier) = self.refunds.table.fetch(&id, turn.archive)? {
            let is_same = (earlier.amount, earlier.destination_address) == (new.amount, destination)
                && sources.iter().any(|source| source.id == earlier.source_transfer_id);
            return if is_same { Ok(earlier.clone()) } else { Err(Refusal::key_reused().into()) };
        }
        let mut left = Vec::new();
        for source in sources {
            left.push((source.amount.saturating_sub(self.refunds.refunded(source.id, turn)?), source));
        }
        let (most, source) = left.into_iter().max_by_key(|(left, _)| *left).expect("a payment has a transfer");
        if new.amount > most {
            let message = format!("amount: at most {most} can be refunded at once; refunds never exceed what came in");
            return Err(Refusal::new(RefusalCode::RefundTooLarge, message).into());
        }
        let chain = self.settings.chains.iter().find(|chain| chain.name == *source.chain);
        let (chain, token) = chain
            .and_then(|chain| Some((chain, chain.token_at(*source.contract)?)))
            .ok_or_else(|| Refusal::wrong_status(format!("{} is not configured any more", source.chain)))?;
        chain.check_family(destination).map_err(|problem| Refusal::invalid("destination_address", problem))?;
        let decimals = token.decimals;
        let base_units = new.amount.base_units(decimals).filter(|units| *units > 0);
        let base_units = base_units.ok_or_else(|| {
            Refusal::invalid("amount", format_args!("it must be above 0, with at most {decimals} decimals"))
        })?;

        let exception = if new.exception_id.is_some() { self.exceptions.of(source.id, turn)? } else { None };
        let exception_id = exception.map(|exception| exception.id);
        if exception.is_some_and(|exception| !is_settled(exception)) {
            let resolution = Resolution { kind: ResolutionKind::Refund, by: id.to_string(), note: None, at: turn.now };
            self.apply_resolution(&[source.id], None, &resolution, turn)?;
        }
        let tally = self.refunds.tally(source.id, turn)?;
        tally.refunded = tally.refunded.saturating_add(new.amount);
        self.refunds.table.put(Refund {
            id,
            org: tenant.org.clone(),
            env: tenant.env,
            number: turn.next(tenant, |counters| &mut counters.refunds),
            status: RefundStatus::Requested,
            payment_order_id: source.payment_order_id,
            exception_id,
            source_transfer_id: source.id,
            chain: (*source.chain).clone(),
            asset: (*source.asset).clone(),
            contract: *source.contract,
            amount: new.amount,
            amount_minor: base_units.to_string(),
            source_address: source.address,
            destination_address: destination,
            tx_hash: None,
            failure_reason: None,
            submitted_at: None,
            confirmed_at: None,
            canceled_at: None,
            created_at: turn.now,
            updated_at: turn.now,
        });
        Ok(self.refunds.advance(id, RefundStatus::Requested, turn, |_| {})?)
    }

    /// The final transfers that the request may draw on. There is at least one.
    fn refund_sources(&mut self, tenant: &Tenant, new: &NewRefund, turn: &Turn) -> Result<Vec<Transfer>, Declined> {
        let ids = match (&new.payment_order_id, &new.exception_id) {
            (Some(id), None) => match self.orders.find(tenant, id, turn)? {
                order if order.status != Status::Finalized => {
                    return Err(Refusal::wrong_status(format!(
                        "only a finalized order can be refunded, and this one is {}",
                        order.status
                    ))
                    .into());
                }
                order => order.accepted.iter().copied().chain(order.transfer_id).collect(),
            },
            (None, Some(id)) => match self.exceptions.find(tenant, id, turn)? {
                it if it.transfer.status != TransferStatus::Finalized => {
                    return Err(Refusal::wrong_status(format!(
                        "its transfer is {}, and only a final one can be refunded",
                        it.transfer.status
                    ))
                    .into());
                }
                it if is_settled(it) && !is_resolved_as(it, ResolutionKind::Refund) => {
                    return Err(Refusal::wrong_status("it was accepted or credited; refund its order instead").into());
                }
                it => vec![it.transfer.id],
            },
            _ => return Err(Refusal::invalid("payment_order_id", "give it or exception_id, and not both").into()),
        };
        let mut sources = Vec::new();
        for id in ids {
            sources.extend(
                self.confirmation
                    .transfers
                    .fetch(&id, turn.archive)?
                    .filter(|it| it.status == TransferStatus::Finalized)
                    .cloned(),
            );
        }
        Ok(sources)
    }

    pub(super) fn judge_refund(
        &mut self,
        id: RefundId,
        evidence: RefundEvidence,
        turn: &mut Turn,
    ) -> Result<(), Fault> {
        let submitted =
            self.refunds.table.fetch(&id, turn.archive)?.filter(|refund| refund.status == RefundStatus::Submitted);
        let Some(refund) = submitted.cloned() else { return Ok(()) };
        let paid_in = self
            .confirmation
            .transfers
            .fetch(&refund.source_transfer_id, turn.archive)?
            .map(|source| source.block_number);
        let failure = match evidence {
            RefundEvidence::NeverMined => Some("the transaction was not mined within a day".into()),
            RefundEvidence::Failed => Some("the transaction failed".into()),
            RefundEvidence::Final { block_number, .. } if Some(block_number) < paid_in => {
                Some("the transaction is older than the payment".into())
            }
            RefundEvidence::Final { movements, .. } => self.refunds.claim_settlement(&refund, &movements, turn)?,
        };
        let (now, status) = (turn.now, if failure.is_some() { RefundStatus::Failed } else { RefundStatus::Confirmed });
        let refund = self.refunds.advance(id, status, turn, |refund| {
            (refund.confirmed_at, refund.failure_reason) = (failure.is_none().then_some(now), failure)
        })?;
        self.reopen_if_unrefunded(&refund, turn)
    }

    pub(super) fn cancel_refund(&mut self, tenant: &Tenant, id: &str, turn: &mut Turn) -> Result<Refund, Declined> {
        let refund = self.refunds.cancel(tenant, id, turn)?;
        self.reopen_if_unrefunded(&refund, turn)?;
        Ok(refund)
    }

    /// An exception that only a refund had resolved needs an operator again when no refund of it is left.
    fn reopen_if_unrefunded(&mut self, refund: &Refund, turn: &mut Turn) -> Result<(), Fault> {
        let transfer = refund.source_transfer_id;
        let resolution = self.exceptions.of(transfer, turn)?.and_then(|exception| exception.resolution.as_ref());
        let is_by_refund =
            resolution.is_some_and(|it| it.kind == ResolutionKind::Refund && it.by.parse::<RefundId>().is_ok());
        if is_by_refund && self.refunds.refunded(transfer, turn)? == Amount::ZERO {
            self.exceptions.reopen(transfer, None, turn)?;
        }
        Ok(())
    }
}

impl Refunds {
    pub fn find(&mut self, tenant: &Tenant, id: &str, turn: &Turn) -> Result<&Refund, Declined> {
        find(&mut self.table, "refund", id, turn, |refund| refund.tenant() == *tenant)
    }

    pub fn submit(&mut self, tenant: &Tenant, id: &str, tx_hash: String, turn: &mut Turn) -> Result<Refund, Declined> {
        let (refund, now) = (self.find(tenant, id, turn)?.clone(), turn.now);
        let tx_hash =
            refund.contract.family().parse_tx_hash(&tx_hash).map_err(|problem| Refusal::invalid("tx_hash", problem))?;
        match refund.status {
            RefundStatus::Requested => Ok(self.advance(refund.id, RefundStatus::Submitted, turn, |it| {
                (it.tx_hash, it.submitted_at) = (Some(tx_hash), Some(now))
            })?),
            _ if refund.tx_hash == Some(tx_hash) => Ok(refund),
            status => Err(Refusal::wrong_status(format!(
                "only a requested refund can be submitted, and this one is {status}"
            ))
            .into()),
        }
    }

    fn cancel(&mut self, tenant: &Tenant, id: &str, turn: &mut Turn) -> Result<Refund, Declined> {
        let (&Refund { id, status, .. }, now) = (self.find(tenant, id, turn)?, turn.now);
        if status != RefundStatus::Requested {
            return Err(Refusal::wrong_status(format!(
                "only a requested refund can be canceled, and this one is {status}"
            ))
            .into());
        }
        Ok(self.advance(id, RefundStatus::Canceled, turn, |refund| refund.canceled_at = Some(now))?)
    }

    /// Takes a transfer that fits and that no other refund has taken, or says why there is none.
    fn claim_settlement(
        &mut self,
        refund: &Refund,
        movements: &[Movement],
        turn: &Turn,
    ) -> Result<Option<String>, Fault> {
        let wanted = (refund.contract, refund.destination_address, refund.amount);
        let fitting =
            movements.iter().filter(|it| (it.contract, it.to, it.amount) == wanted).filter_map(|it| it.inflow_id);
        let mut failure = format!(
            "the transaction has no transfer of {} {} to {}",
            refund.amount, refund.asset, refund.destination_address
        );
        for id in fitting.filter(|id| *id != refund.source_transfer_id) {
            // Per tenant, or a stranger could take the transfer first and make this refund fail.
            let settles = &mut self.tally(TransferId::of(&refund.tenant().scope(&id.to_string())), turn)?.settles;
            if settles.is_none() {
                *settles = Some(refund.id);
                return Ok(None);
            }
            failure = "the transfer has already settled another refund".into();
        }
        Ok(Some(failure))
    }

    fn advance(
        &mut self,
        id: RefundId,
        status: RefundStatus,
        turn: &mut Turn,
        change: impl FnOnce(&mut Refund),
    ) -> Result<Refund, Fault> {
        let refund = self.table.edit(&id);
        (refund.status, refund.updated_at) = (status, turn.now);
        change(refund);
        let refund = refund.clone();
        let (event, frees_amount) = match status {
            RefundStatus::Requested => (Some(EventType::RefundRequested), false),
            RefundStatus::Submitted => (Some(EventType::RefundSubmitted), false),
            RefundStatus::Confirmed => (Some(EventType::RefundConfirmed), false),
            RefundStatus::Failed => (Some(EventType::RefundFailed), true),
            RefundStatus::Canceled => (None, true),
        };
        if frees_amount {
            let tally = self.tally(refund.source_transfer_id, turn)?;
            tally.refunded = tally.refunded.saturating_sub(refund.amount);
        }
        if let Some(kind) = event {
            turn.emit(&refund.tenant(), kind, refund.payment_order_id, |event| {
                event.refund = Some(Box::new(refund.clone()))
            });
        }
        Ok(refund)
    }

    pub fn refunded(&mut self, transfer: TransferId, turn: &Turn) -> Result<Amount, Fault> {
        Ok(self.tallies.fetch(&transfer, turn.archive)?.map_or(Amount::ZERO, |tally| tally.refunded))
    }

    fn tally(&mut self, id: TransferId, turn: &Turn) -> Result<&mut RefundTally, Fault> {
        self.tallies.fetch(&id, turn.archive)?;
        Ok(self.tallies.edit_or_put(&id, || RefundTally { id, refunded: Amount::ZERO, settles: None }))
    }

    pub fn flush(&mut self, out: &mut Batch) {
        self.table.flush(out, Flush::All);
        self.tallies.flush(out, Flush::All);
    }
}
