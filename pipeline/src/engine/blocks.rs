//! Takes each step of a chain through matcher, confirmation and orders, in that order.

use stablepipe_schemas::{
    BlockHeader, ChainRecord, EvmLog, ExceptionKind, Name, Outcome, Row, Transfer, TransferId, TransferStatus,
};

use super::{
    Stages,
    matcher::{self, Verdict},
    turn::Turn,
};
use crate::{Fault, chains::Chain, normalizer::evm_movements, stage::Applied};

impl Stages {
    pub(super) fn on_chain(&mut self, name: &Name, mut record: ChainRecord, turn: &mut Turn) -> Result<Applied, Fault> {
        let settings = self.settings.clone();
        let chain = settings.chains.iter().find(|chain| chain.name == name).expect("only configured chains are read");
        if let Some(mut earlier) = self.unsealed.remove(name) {
            earlier.append(&mut record.logs);
            record.logs = earlier;
        }
        if record.block.is_none() && !record.logs.is_empty() {
            self.unsealed.insert(name.clone(), record.logs);
            return Ok(Applied::Held);
        }

        if let Some(kept) = record.rollback_to {
            let reverted = self.confirmation.roll_back(name, kept)?;
            self.follow(reverted, turn)?;
        }
        if let Some(block) = &record.block {
            self.confirmation.extend(name, block, turn.now)?;
            self.detect(chain, block, &record.logs, turn)?;
        }
        self.confirmation.mark(name, record.safe.as_ref(), record.finalized.as_ref())?;
        let confirmed = self.confirmation.confirm(name);
        self.follow(confirmed, turn)?;
        let finalized = self.confirmation.finalize(name);
        self.follow(finalized, turn)?;

        for (tier, frontier) in self.confirmation.frontiers(name).into_iter().enumerate() {
            let Some(frontier) = frontier else { continue };
            self.orders.expire(name, tier, frontier.time, &mut self.instructions, turn);
            self.instructions.release(name, frontier.time, turn);
        }
        Ok(Applied::Fully)
    }

    fn detect(&mut self, chain: &Chain, block: &BlockHeader, logs: &[EvmLog], turn: &mut Turn) -> Result<(), Fault> {
        let addresses = &self.instructions.addresses;
        for movement in evm_movements(chain, block, logs, |to| addresses.find(chain.env, to).is_some()) {
            let sighting = match self.confirmation.transfers.fetch(&movement.id, turn.archive)? {
                None => 1,
                Some(known) if known.status == TransferStatus::Reverted => known.sighting + 1,
                // A transaction is in a chain once. Counting it again would double a payment.
                Some(_) => continue,
            };
            let addresses = &self.instructions.addresses;
            let account = addresses.find(chain.env, &movement.to).expect("only managed recipients are wanted");
            let mut transfer = Transfer {
                id: movement.id,
                org: addresses.tenant(account).org.clone(),
                env: chain.env,
                status: TransferStatus::Detected,
                outcome: Outcome::Exception,
                payment_order_id: None,
                chain: chain.name.clone(),
                asset: movement.token.name.clone(),
                contract: movement.token.contract,
                from_address: movement.from,
                address: movement.to,
                amount: movement.amount,
                amount_minor: movement.base_units,
                tx_hash: movement.tx_hash,
                log_index: movement.log_index,
                block_number: block.number,
                block_hash: block.hash.clone(),
                block_time: block.time,
                detected_at: turn.now,
                sighting,
            };
            let verdict = matcher::judge(&transfer, account, &self.instructions, &mut self.orders.table, turn.archive)?;
            self.record(verdict, &mut transfer, turn)?;
            self.confirmation.hold(transfer);
            self.follow([movement.id], turn)?;
        }
        Ok(())
    }

    /// Tells whoever depends on these transfers about their new status.
    fn follow(&mut self, moved: impl IntoIterator<Item = TransferId>, turn: &mut Turn) -> Result<(), Fault> {
        for id in moved {
            let transfer = self.confirmation.transfer(&id);
            let (is_open, events_before) = (transfer.is_open(), turn.events);
            match transfer.outcome {
                Outcome::Payment => {
                    for loser in self.orders.follow(transfer, &self.confirmation, &mut self.instructions, turn) {
                        self.demote(&loser, turn)?;
                    }
                }
                Outcome::Exception => self.exceptions.follow(transfer, turn)?,
                Outcome::Dust | Outcome::Internal => {}
            }
            if !is_open || turn.events == events_before {
                self.confirmation.transfers.edit(&id);
            }
        }
        Ok(())
    }

    /// Another transfer became final first, so this one no longer pays its order.
    fn demote(&mut self, id: &TransferId, turn: &mut Turn) -> Result<(), Fault> {
        let mut transfer = self.confirmation.transfer(id).clone();
        let verdict =
            matcher::unpaying(&transfer, ExceptionKind::Duplicate, transfer.payment_order_id, &self.instructions);
        self.record(verdict, &mut transfer, turn)?;
        self.confirmation.transfers.put(transfer);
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
