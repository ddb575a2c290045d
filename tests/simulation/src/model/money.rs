//! Promises 2 and 6, transfer by transfer.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use stablepipe_schemas::{Amount, ExceptionStatus, Outcome, Status, Transfer, TransferStatus};

use super::Outputs;
use crate::{merchant::Diary, payer::transaction_of, world::World};

pub fn check(world: &World, diary: &Diary, outputs: &Outputs) -> anyhow::Result<()> {
    // Up for each inflow on a chain, and down for each on record.
    let mut balance = BTreeMap::<_, i32>::new();
    for network in &world.networks {
        let (chain, history) = (&network.chain, network.history.lock());
        let mut unsettled =
            history.ancestors(history.view().head).take_while(|block| *block != history.view().finalized);
        ensure!(
            history.waiting.is_empty() && unsettled.all(|it| history.blocks[it].transfers.is_empty()),
            "{} is not at rest",
            chain.name
        );
        for block in history.blocks.iter().filter(|block| block.final_at.is_some()) {
            for sent in block.transfers.iter().filter(|sent| chain.token_at(sent.contract).is_some()) {
                let Some(owner) = diary.owners.get(&(chain.env, sent.to)) else { continue };
                let key = (
                    owner.clone(),
                    chain.name.clone(),
                    block.header.hash.clone(),
                    sent.transaction,
                    sent.contract,
                    sent.to,
                    sent.amount,
                );
                *balance.entry(key).or_default() += 1;
            }
        }
    }
    for it in outputs.transfers.values().filter(|it| it.outcome != Outcome::Outflow) {
        check_outcome(it, diary, outputs).with_context(|| format!("{it:?}"))?;
        if it.status == TransferStatus::Finalized {
            let key = (
                it.tenant(),
                (*it.chain).clone(),
                it.block_hash.to_string(),
                transaction_of(it),
                *it.contract,
                it.address,
                it.amount,
            );
            *balance.entry(key).or_default() -= 1;
        }
    }
    balance.retain(|_, difference| *difference != 0);
    ensure!(balance.is_empty(), "promise 2: on chain, less on record: {balance:?}");
    Ok(())
}

fn check_outcome(transfer: &Transfer, diary: &Diary, outputs: &Outputs) -> anyhow::Result<()> {
    let owner_of = |address| diary.owners.get(&(transfer.env, address));
    let order = transfer.payment_order_id.map(|id| &outputs.orders[&id]);
    let is_home = owner_of(transfer.address) == Some(&transfer.tenant())
        && order.is_none_or(|it| it.tenant() == transfer.tenant());
    ensure!(is_home, "promise 6: it is with the wrong tenant");
    let exception = outputs.exceptions.get(&transfer.id).filter(|it| it.status != ExceptionStatus::Reverted);
    let is_accounted_for = match (transfer.status, transfer.outcome) {
        (TransferStatus::Reverted, _) => exception.is_none(),
        (TransferStatus::Detected | TransferStatus::Confirmed, _) => false,
        (_, Outcome::Exception) => exception.is_some_and(|it| it.transfer == *transfer),
        _ if exception.is_some() => false,
        (_, Outcome::Payment) => {
            order.is_some_and(|it| it.status == Status::Finalized && it.transfer_id == Some(transfer.id))
        }
        (_, Outcome::Dust) => transfer.amount < Amount::CENT,
        (_, Outcome::Internal | Outcome::Outflow) => owner_of(transfer.from_address) == Some(&transfer.tenant()),
    };
    ensure!(is_accounted_for, "promise 2: it is not accounted for");
    Ok(())
}
