//! Promises 1, 3, 4, 5, 6 and 8, order by order.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, bail, ensure};
use stablepipe_schemas::{Event, Reason, Status, Timestamp, Transfer};

use super::Outputs;
use crate::{
    chain::{Block, Sent},
    merchant::{Deal, Diary},
    payer::transaction_of,
    world::{TIMING, World},
};

pub fn check(world: &World, diary: &Diary, outputs: &Outputs) -> anyhow::Result<()> {
    let (mut sequences, mut ids, mut payments) = (BTreeMap::new(), BTreeSet::new(), BTreeSet::new());
    for (_, event) in &outputs.events {
        let expected = sequences.entry(event.tenant()).or_insert(0);
        ensure!(
            event.sequence == *expected && ids.insert(event.id),
            "promise 3: {} repeats, or follows a gap",
            event.id
        );
        *expected += 1;
        if let Some(transfer) = event.transfer.as_ref().filter(|_| status_of(event) == Some(Status::Finalized)) {
            ensure!(payments.insert(transfer.id), "promise 3: {} paid twice", transfer.id);
        }
    }
    ensure!(outputs.orders.len() == diary.deals.len(), "promise 8: the orders are not those that were acknowledged");
    diary.deals.iter().try_for_each(|deal| {
        let is_own =
            |(_, event): &&(Timestamp, Event)| event.payment_order_id == Some(deal.order.id) && event.change.is_some();
        let case = Case { world, diary, deal, events: outputs.events.iter().filter(is_own).collect() };
        case.check(outputs).with_context(|| format!("{} went {:?}", deal.order.id, case.statuses()))
    })
}

fn status_of(event: &Event) -> Option<Status> {
    event.change.as_ref().map(|change| change.to_status)
}

/// The table in the manual.
fn may_follow(before: Option<Status>, after: Status) -> bool {
    use Status::*;
    matches!(
        (before, after),
        (None, Created)
            | (Some(Created), Detected | Expired | Canceled)
            | (Some(Detected), Confirmed | Reverted)
            | (Some(Confirmed), Finalized | Reverted)
            | (Some(Reverted), Detected | Expired)
            | (Some(Expired | Canceled), Detected)
    )
}

struct Case<'a> {
    world: &'a World,
    diary: &'a Diary,
    deal: &'a Deal,
    events: Vec<&'a (Timestamp, Event<'static>)>,
}

impl Case<'_> {
    fn statuses(&self) -> Vec<Status> {
        self.events.iter().filter_map(|(_, event)| status_of(event)).collect()
    }

    fn window_end(&self) -> Timestamp {
        self.deal.deadline + TIMING.grace
    }

    fn is_exact(&self, chain: &str, sent: &Sent, block: &Block) -> bool {
        let order = &self.deal.order;
        let is_given = order
            .instructions
            .iter()
            .any(|it| (it.chain.as_str(), *it.contract, it.address) == (chain, sent.contract, sent.to));
        is_given
            && sent.amount == order.amount
            && (self.deal.asked_at - TIMING.clock_skew..=self.window_end()).contains(&block.header.time)
    }

    fn check(&self, outputs: &Outputs) -> anyhow::Result<()> {
        let (order, mut status) = (&self.deal.order, None);
        for place in &order.instructions {
            let is_own = self.diary.owners.get(&(order.env, place.address)) == Some(&order.tenant());
            ensure!(is_own && self.world.network(&place.chain).chain.env == order.env, "promise 6: it gave {place:?}");
        }
        for (version, (at, event)) in (1..).zip(&self.events) {
            let change = event.change.as_ref().expect("only changes were kept");
            let is_next =
                may_follow(status, change.to_status) && (change.from_status, change.version) == (status, version);
            ensure!(is_next, "promise 4: {} is out of turn", event.id);
            status = Some(change.to_status);
            match change.to_status {
                Status::Finalized => self.check_payment(*at, event.transfer.as_ref(), change.reason)?,
                Status::Expired if !self.deal.is_canceled => self.check_expiry(*at)?,
                Status::Canceled => ensure!(self.deal.is_canceled, "nobody canceled it"),
                _ => {}
            }
        }
        let row = outputs.orders.get(&order.id).filter(|row| row.as_created() == *order && Some(row.status) == status);
        let row = row.context("promise 8: its row differs from its reply or its events")?;
        ensure!(
            matches!(row.status, Status::Finalized | Status::Expired | Status::Canceled),
            "promise 4: it never ends"
        );
        // Once it is canceled, only an operator can make a transfer pay it, whatever its last status.
        let was_canceled = self.statuses().contains(&Status::Canceled);
        ensure!(
            row.status == Status::Finalized || was_canceled || !self.is_paid_in_time(),
            "promise 5: it was paid in time"
        );
        self.check_reorg_was_told(outputs)
    }

    fn check_payment(&self, at: Timestamp, transfer: Option<&Transfer>, reason: Reason) -> anyhow::Result<()> {
        let transfer = transfer.context("promise 1: no transfer is named")?;
        let history = self.world.network(&transfer.chain).history.lock();
        let block = history.blocks.iter().find(|block| block.header.hash == *transfer.block_hash);
        let Some(block) = block.filter(|block| block.final_at.is_some_and(|final_at| final_at <= at)) else {
            bail!("promise 1: block {} of {} was not final", transfer.block_number, transfer.chain);
        };
        let is_accepted = reason == Reason::Accepted && self.diary.accepted.contains(&transaction_of(transfer));
        let pays = |sent: &Sent| {
            sent.transaction == transaction_of(transfer) && (is_accepted || self.is_exact(&transfer.chain, sent, block))
        };
        ensure!(block.transfers.iter().any(pays), "promise 1: {transfer:?} does not pay it");
        Ok(())
    }

    fn check_expiry(&self, at: Timestamp) -> anyhow::Result<()> {
        for place in &self.deal.order.instructions {
            let history = self.world.network(&place.chain).history.lock();
            let has_passed =
                history.blocks.iter().any(|block| block.mined_at <= at && block.header.time > self.window_end());
            ensure!(has_passed, "promise 5: it expired before its window had ended on {}", place.chain);
        }
        Ok(())
    }

    fn is_paid_in_time(&self) -> bool {
        self.world.networks.iter().any(|network| {
            let history = network.history.lock();
            let blocks = &history.blocks;
            // A transfer that a reorg brings in, after another branch had passed the window, may be late.
            let is_overtaken = |block: usize| {
                let mut late = (0..blocks.len()).filter(|other| blocks[*other].header.time > self.window_end());
                late.any(|other| !history.ancestors(other).any(|ancestor| ancestor == block))
            };
            let is_its_own = |sent: &Sent| {
                self.deal.transactions.contains(&sent.transaction) && !self.diary.accepted.contains(&sent.transaction)
            };
            let pays = |block: &Block| {
                block.transfers.iter().any(|sent| is_its_own(sent) && self.is_exact(&network.chain.name, sent, block))
            };
            blocks
                .iter()
                .enumerate()
                .any(|(place, block)| block.final_at.is_some() && pays(block) && !is_overtaken(place))
        })
    }

    /// Another payer's transfer that an operator accepted for it can hold the order up too.
    fn is_alone(&self, outputs: &Outputs) -> bool {
        let is_rival = |transfer: &Transfer| {
            let transaction = transaction_of(transfer);
            transfer.payment_order_id == Some(self.deal.order.id)
                && self.diary.accepted.contains(&transaction)
                && !self.deal.transactions.contains(&transaction)
        };
        let mut exceptions = outputs.events.iter().filter_map(|(_, event)| event.exception.as_deref());
        self.deal.transactions.len() == 1 && !exceptions.any(|exception| is_rival(&exception.transfer))
    }

    /// With one transaction in play, a sighting in a block that was replaced must be followed by `reverted`.
    fn check_reorg_was_told(&self, outputs: &Outputs) -> anyhow::Result<()> {
        let sightings: Vec<_> =
            self.events.iter().filter_map(|(_, event)| Some((status_of(event)?, event.transfer.as_ref()?))).collect();
        for pair in sightings.windows(2).filter(|pair| pair[0].1.id == pair[1].1.id && pair[0].0 != Status::Reverted) {
            ensure!(
                pair[0].1.block_hash == pair[1].1.block_hash || !self.is_alone(outputs),
                "promise 4: it changed blocks in silence"
            );
        }
        Ok(())
    }
}
