//! Expiry goes by chain time alone, so that our outage never costs the payer.

use std::collections::BTreeSet;

use stablepipe_schemas::{Name, Order, OrderId, PaymentInstruction, Reason, Status, Timestamp};

use super::{Orders, advance};
use crate::{
    chains::Chain,
    engine::{instructions::Instructions, turn::Turn},
};

impl Orders {
    /// Closes this chain's instructions whose window it has confirmed past. An order expires with its last one.
    pub fn expire(
        &mut self,
        chain: &Name,
        tier: usize,
        confirmed_time: Timestamp,
        instructions: &mut Instructions,
        turn: &mut Turn,
    ) {
        while let Some(id) = self.deadlines.pop_before(chain, tier, confirmed_time) {
            // Written even if it stays open, as no event tells of a closed instruction.
            let order = self.table.edit(&id);
            let until = turn.now.max(order.valid_until) + self.settings.timing.quarantine;
            instructions.close(order, |ending| ending == chain, until, turn.out);
            if !instructions.any_open(order) {
                advance(order, Status::Expired, Reason::DeadlinePassed, None, turn);
            }
        }
    }
}

type Queue = BTreeSet<(Timestamp, OrderId)>;

/// When the window of each unpaid order ends, per chain and confirmation tier.
pub struct Deadlines(Vec<(Chain, Vec<Queue>)>);

impl Deadlines {
    pub fn new(chains: &[Chain]) -> Self {
        Self(chains.iter().map(|chain| (chain.clone(), vec![Queue::new(); chain.tiers.len()])).collect())
    }

    pub fn arm(&mut self, order: &Order, is_open: impl Fn(&PaymentInstruction) -> bool) {
        for queue in self.queues(order, is_open) {
            queue.insert((order.valid_until, order.id));
        }
    }

    pub fn disarm(&mut self, order: &Order) {
        for queue in self.queues(order, |_| true) {
            queue.remove(&(order.valid_until, order.id));
        }
    }

    fn queues(
        &mut self,
        order: &Order,
        counts: impl Fn(&PaymentInstruction) -> bool,
    ) -> impl Iterator<Item = &mut Queue> {
        let uses =
            move |chain: &Chain| order.instructions.iter().any(|place| *place.chain == chain.name && counts(place));
        let used = self.0.iter_mut().filter(move |(chain, _)| uses(chain));
        used.map(|(chain, tiers)| &mut tiers[chain.tier_of(order.amount)])
    }

    fn pop_before(&mut self, name: &Name, tier: usize, time: Timestamp) -> Option<OrderId> {
        let (_, tiers) = self.0.iter_mut().find(|(chain, _)| chain.name == name)?;
        tiers[tier].first().filter(|(valid_until, _)| *valid_until < time)?;
        tiers[tier].pop_first().map(|(_, id)| id)
    }
}
