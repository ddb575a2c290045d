//! A closed instruction stays out of use for a while, so that a late payer pays no other order.

use std::collections::BTreeMap;

use foldhash::HashMap;
use stablepipe_schemas::{
    ClosedInstruction, Instruction, Name, Order, Quarantine, QuarantineId, Row, Tenant, Timestamp,
};

use super::{
    Instructions,
    holds::{Hold, Key, State},
    row,
};
use crate::{Batch, Fault};

/// Keeps a record far below the broker's limit.
const MOST_PER_RECORD: usize = 1024;

#[derive(Default)]
pub struct Quarantines {
    /// Those that the present input has closed, by when they end.
    begun: BTreeMap<(Timestamp, Tenant, Name), Vec<(Key, ClosedInstruction)>>,
    /// Per chain.
    written: HashMap<Name, ByEnd>,
}

type ByEnd = BTreeMap<(Timestamp, QuarantineId), Box<[Key]>>;

impl Quarantines {
    /// Call it after every input.
    pub fn write_begun(&mut self, out: &mut Batch) {
        for ((until, Tenant { org, env }, chain), closed) in std::mem::take(&mut self.begun) {
            for chunk in closed.chunks(MOST_PER_RECORD) {
                let (keys, instructions): (Vec<_>, Vec<_>) = chunk.iter().cloned().unzip();
                // An instruction closes once.
                let ClosedInstruction { payment_order_id, contract, .. } = instructions[0];
                let id = QuarantineId::of(&[&payment_order_id.0, chain.as_bytes(), contract.bytes()]);
                let quarantine = Quarantine { id, org: org.clone(), env, chain: chain.clone(), until, instructions };
                out.put(&quarantine);
                self.keep(&quarantine, keys);
            }
        }
    }

    fn keep(&mut self, Quarantine { id, chain, until, .. }: &Quarantine, keys: Vec<Key>) {
        self.written.entry(chain.clone()).or_default().insert((*until, *id), keys.into());
    }
}

impl Instructions {
    /// Moves the order's open instructions on the chains that are `ending` into quarantine.
    pub fn close(&mut self, order: &Order, ending: impl Fn(&Name) -> bool, until: Timestamp, out: &mut Batch) {
        for place in order.instructions.iter().filter(|place| ending(&place.chain)) {
            let Some((key, hold)) = self.open_hold(order, place) else { continue };
            if std::mem::replace(&mut hold.state, State::Quarantined) == State::Open {
                out.delete::<Instruction>(&row(order, place).id());
            }
            self.addresses.change(key.account, &place.chain, |listing| listing.open_instructions -= 1);
            let closed = ClosedInstruction {
                contract: *place.contract,
                address: place.address,
                amount: order.amount,
                payment_order_id: order.id,
                valid_from: order.valid_from,
            };
            self.quarantines
                .begun
                .entry((until, order.tenant(), (*place.chain).clone()))
                .or_default()
                .push((key, closed));
        }
    }

    /// Ends quarantines by the chain's own time, so that a late payer is recognised however far behind we read.
    pub fn release(&mut self, chain: &Name, chain_time: Timestamp, out: &mut Batch) {
        self.quarantines.write_begun(out);
        let Some(written) = self.quarantines.written.get_mut(chain) else { return };
        for ((_, id), keys) in written.extract_if(..(chain_time, QuarantineId([0; 16])), |_, _| true) {
            for key in keys {
                self.holds.remove(key);
                self.addresses.note_change(key.account);
            }
            out.delete::<Quarantine>(&id);
        }
    }

    pub fn restore_quarantine(&mut self, quarantine: &Quarantine) -> Result<(), Fault> {
        let restore = |it: &ClosedInstruction| {
            let account = self.restore_use(quarantine.env, it.address, it.valid_from)?;
            let key = self.holds.key(account, it.amount, &quarantine.chain, it.contract);
            self.holds.insert(key, Hold::new(it.payment_order_id, it.valid_from, State::Quarantined));
            Ok(key)
        };
        let keys = quarantine.instructions.iter().map(restore).collect::<Result<_, Fault>>()?;
        self.quarantines.keep(quarantine, keys);
        Ok(())
    }
}
