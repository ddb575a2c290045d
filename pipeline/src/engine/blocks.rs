//! Takes each step of a chain through matcher, confirmation and orders, in that order.

use std::sync::Arc;

use stablepipe_schemas::{
    BlockHeader, ChainRecord, ExceptionKind, Movement, Name, Order, OrderId, Outcome, Refusal, Row, Status, Tenant,
    Transfer, TransferId, TransferStatus,
};

use super::{
    Stages,
    addresses::Account,
    exceptions::is_settled,
    instructions::Instructions,
    matcher::{self, Verdict},
    turn::{Declined, Turn},
};
use crate::{
    Fault,
    chains::Chain,
    normalizer::{movements, touches},
    stage::Applied,
    table::{PREFETCHED_ROWS, prefetch},
};

/// The side of a movement that is at a managed address.
struct Side<'a> {
    id: TransferId,
    account: Account,
    outcome: Outcome,
    movement: &'a Movement,
}

impl Stages {
    pub(super) fn on_chain(&mut self, name: &Name, mut record: ChainRecord, turn: &mut Turn) -> Result<Applied, Fault> {
        let settings = self.settings.clone();
        let chain = settings.chains.iter().find(|chain| chain.name == name).expect("only configured chains are read");
        let has_contents = !(record.logs.is_empty() && record.spl_transfers.is_empty());
        let mut contents = self.unsealed.remove(name).unwrap_or_default();
        let addresses = &self.instructions.addresses;
        contents
            .logs
            .extend(record.logs.drain(..).filter(|log| touches(chain, log, |address| addresses.may_hold(address))));
        contents.spl_transfers.append(&mut record.spl_transfers);
        if record.block.is_none() && has_contents {
            self.unsealed.insert(name.clone(), contents);
            return Ok(Applied::Held);
        }

        if let Some(kept) = record.rollback_to {
            let reverted = self.confirmation.roll_back(name, kept, record.overrules_final)?;
            self.follow_all(&reverted, turn)?;
        }
        if let Some(block) = &record.block {
            if !record.is_late_find {
                self.confirmation.extend(name, block, turn.now)?;
            }
            let addresses = &self.instructions.addresses;
            let movements = movements(chain, block, &contents, |address| addresses.may_hold(address));
            self.detect(chain, block, movements, None, turn)?;
        }
        self.confirmation.mark(name, record.safe.as_ref(), record.finalized.as_ref())?;
        self.advance(name, turn)?;

        for (tier, frontier) in self.confirmation.frontiers(name).into_iter().enumerate() {
            let Some(frontier) = frontier else { continue };
            self.orders.expire(name, tier, frontier.time, &mut self.instructions, turn);
            self.instructions.release(name, frontier.time, turn.out);
        }
        Ok(Applied::Fully)
    }

    /// Takes a final block again, for one tenant. Returns how many of its transfers were not known.
    pub(super) fn rescan(
        &mut self,
        tenant: &Tenant,
        name: &Name,
        block: &BlockHeader,
        movements: Vec<Movement>,
        turn: &mut Turn,
    ) -> Result<usize, Declined> {
        let settings = self.settings.clone();
        let is_final =
            self.confirmation.progress(name).and_then(|it| it.finalized).is_some_and(|it| it.number >= block.number);
        let chain = settings.chains.iter().find(|chain| chain.name == name).filter(|_| is_final);
        let chain =
            chain.ok_or_else(|| Refusal::wrong_status(format!("block {} is not final here yet", block.number)))?;
        let found = self.detect(chain, block, movements, Some(tenant), turn)?;
        self.advance(name, turn)?;
        Ok(found)
    }

    fn advance(&mut self, chain: &Name, turn: &mut Turn) -> Result<(), Fault> {
        let confirmed = self.confirmation.confirm(chain);
        self.follow_all(&confirmed, turn)?;
        let finalized = self.confirmation.finalize(chain);
        self.follow_all(&finalized, turn)
    }

    /// Records each side of each movement that is at a managed address, and returns how many were new.
    fn detect(
        &mut self,
        chain: &Chain,
        block: &BlockHeader,
        movements: Vec<Movement>,
        only: Option<&Tenant>,
        turn: &mut Turn,
    ) -> Result<usize, Fault> {
        let (mut found, block_hash) = (0, Arc::new(block.hash.clone()));
        for chunk in movements.chunks(PREFETCHED_ROWS) {
            for Side { id, account, outcome, movement } in self.load_sides(chain, chunk, only, turn)? {
                let tenant = self.instructions.addresses.tenant(account);
                let (sighting, number) = match self.confirmation.transfers.held(&id) {
                    None => (1, turn.next(tenant, |counters| &mut counters.transfers)),
                    Some(known) if known.status == TransferStatus::Reverted => (known.sighting + 1, known.number),
                    // A transaction is in a chain once. Counting it again would double a payment.
                    Some(_) => continue,
                };
                let transfer = Transfer {
                    id,
                    org: tenant.org.clone().into(),
                    env: chain.env,
                    status: TransferStatus::Detected,
                    outcome,
                    payment_order_id: None,
                    chain: chain.name.clone().into(),
                    asset: movement.asset.clone().into(),
                    contract: movement.contract.into(),
                    from_address: movement.from,
                    address: movement.to,
                    amount: movement.amount,
                    amount_minor: movement.base_units.clone(),
                    tx_hash: movement.tx_hash.as_str().into(),
                    log_index: movement.log_index,
                    block_number: block.number,
                    block_hash: block_hash.clone(),
                    block_time: block.time,
                    detected_at: turn.now,
                    sighting,
                    number,
                };
                self.admit(transfer, account, turn)?;
                found += 1;
            }
        }
        Ok(found)
    }

    /// Afterwards each side's transfer is held, if it exists. One kind of lookup at a time is quicker than all in turn.
    fn load_sides<'a>(
        &mut self,
        chain: &Chain,
        movements: &'a [Movement],
        only: Option<&Tenant>,
        turn: &Turn,
    ) -> Result<Vec<Side<'a>>, Fault> {
        let Instructions { addresses, holds, .. } = &self.instructions;
        let both = movements.iter().flat_map(|it| {
            [(it.inflow_id, &it.to, Outcome::Exception, it), (it.outflow_id, &it.from, Outcome::Outflow, it)]
        });
        let managed = both.filter_map(|(id, address, outcome, movement)| {
            Some(Side { id: id?, account: addresses.find(chain.env, address)?, outcome, movement })
        });
        let sides: Vec<_> =
            managed.filter(|side| only.is_none_or(|only| only == addresses.tenant(side.account))).collect();
        for side in &sides {
            self.confirmation.transfers.fetch(&side.id, turn.archive)?;
        }
        let paid = sides
            .iter()
            .filter_map(|it| holds.exact(it.account, it.movement.amount, &chain.name, it.movement.contract));
        self.orders.prefetch(&paid.map(|hold| hold.order).collect::<Vec<_>>());
        Ok(sides)
    }

    fn admit(&mut self, mut transfer: Transfer, account: Account, turn: &mut Turn) -> Result<(), Fault> {
        let (id, mut new_exception) = (transfer.id, None);
        if transfer.outcome != Outcome::Outflow {
            // A decision stands when its transfer is mined again: what was refunded or accepted must not also pay.
            let earlier = if transfer.sighting > 1 { self.exceptions.of(id, turn)? } else { None };
            let decided =
                earlier.filter(|it| is_settled(it)).map(|it| Verdict::Exception(it.kind, it.transfer.payment_order_id));
            let judge = || matcher::judge(&transfer, account, &self.instructions, &mut self.orders.table, turn.archive);
            let verdict = decided.map_or_else(judge, Ok)?;
            self.record(verdict, &mut transfer, turn)?;
            if let (Verdict::Exception(kind, _), None) = (verdict, decided) {
                new_exception = Some(kind);
            }
        }
        self.confirmation.hold(transfer);
        self.follow(id, turn)?;
        new_exception.map_or(Ok(()), |kind| self.accept_by_policy(&id, kind, turn))
    }

    fn follow_all(&mut self, moved: &[TransferId], turn: &mut Turn) -> Result<(), Fault> {
        moved.chunks(PREFETCHED_ROWS).try_for_each(|chunk| {
            let transfers = self.confirmation.transfers.prefetch(chunk);
            transfers.iter().for_each(|transfer| prefetch(&*transfer.tx_hash));
            self.orders.prefetch(transfers.iter().flat_map(|transfer| &transfer.payment_order_id));
            let closing = transfers.iter().filter(|transfer| !transfer.is_open());
            closing.for_each(|transfer| self.instructions.addresses.prefetch(transfer.env, &transfer.address));
            chunk.iter().try_for_each(|id| self.follow(*id, turn))
        })
    }

    /// Tells whoever depends on this transfer about its new status.
    fn follow(&mut self, id: TransferId, turn: &mut Turn) -> Result<(), Fault> {
        let transfer = self.confirmation.transfer(&id);
        let pays = match transfer.outcome {
            Outcome::Payment => true,
            Outcome::Exception => self.exceptions.follow(transfer, turn)?,
            Outcome::Dust | Outcome::Internal | Outcome::Outflow => false,
        };
        let may_be_announced = transfer.is_open() && transfer.outcome == Outcome::Payment;
        let finalized_for = transfer.payment_order_id.filter(|_| pays && transfer.status == TransferStatus::Finalized);
        turn.announced = None;
        if let Some(order) = transfer.payment_order_id.filter(|_| pays) {
            self.settle(order, &id, turn)?;
        }
        if !(may_be_announced && turn.announced == Some(id)) {
            self.confirmation.transfers.edit(&id);
        }
        // Neither can change again, and both are still in the processor's cache.
        let is_paid_by_it = |order: &&Order| order.status == Status::Finalized && order.transfer_id == Some(id);
        if let Some(&Order { id: order, .. }) =
            finalized_for.and_then(|id| self.orders.table.held(&id)).filter(is_paid_by_it)
        {
            self.orders.table.write_closed(&order, None, turn.out);
            let encoded = (turn.announced == Some(id)).then_some(&turn.subject[..]);
            self.confirmation.transfers.write_closed(&id, encoded, turn.out);
        }
        Ok(())
    }

    /// Brings an order in line with the transfers that pay it, one of which has `moved`.
    pub(super) fn settle(&mut self, order: OrderId, moved: &TransferId, turn: &mut Turn) -> Result<(), Fault> {
        for id in &self.orders.table.fetch(&order, turn.archive)?.expect("transfers pay orders that exist").accepted {
            self.confirmation.transfers.fetch(id, turn.archive)?;
        }
        let moved = self.confirmation.transfer(moved);
        for loser in self.orders.follow(order, moved, &self.confirmation, &mut self.instructions, turn) {
            let mut transfer = self.confirmation.transfer(&loser).clone();
            if transfer.outcome == Outcome::Exception {
                self.exceptions.reopen(loser, Some(ExceptionKind::Duplicate), turn)?;
                continue;
            }
            let verdict = matcher::unpaying(&transfer, ExceptionKind::Duplicate, Some(order), &self.instructions);
            self.record(verdict, &mut transfer, turn)?;
            self.confirmation.transfers.put(transfer);
        }
        Ok(())
    }

    fn record(&mut self, verdict: Verdict, transfer: &mut Transfer, turn: &mut Turn) -> Result<(), Fault> {
        (transfer.outcome, transfer.payment_order_id) = match verdict {
            Verdict::Pays(order) => (Outcome::Payment, Some(order)),
            Verdict::Exception(_, order) => (Outcome::Exception, order),
            Verdict::Dust => (Outcome::Dust, None),
            Verdict::Internal => (Outcome::Internal, None),
        };
        if let Verdict::Exception(kind, _) = verdict {
            self.exceptions.open(kind, transfer, turn)?;
        }
        Ok(())
    }
}
