//! Looks up the transaction of each submitted refund, and tells the engine what a final block says of it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use stablepipe_schemas::{Action, Record, Refund, RefundEvidence, RefundId, RefundStatus, Request, Timestamp, Topic};

use super::{Job, Nodes, Supervisor};
use crate::{
    Batch, Fault,
    chains::Chain,
    normalizer::movements,
    ports::{Block, BlockRef, End, Log, Mined, Node, Partition, wall_clock},
};

/// A transaction that no node knows after this long was dropped or mistyped.
const LONGEST_WAIT: Duration = Duration::from_hours(24);

/// A failed refund is sent again, so a few empty answers after an outage must not fail one.
const SHORTEST_SEARCH: Duration = Duration::from_hours(1);

/// Keeps a verdict within the size of a record.
const MOST_MOVEMENTS: usize = 5000;

type Lookout = (Chain, Nodes);

pub fn start_refund_verifier(supervisor: &mut Supervisor, log: Arc<dyn Log>, lookouts: Vec<Lookout>) {
    if !lookouts.is_empty() {
        supervisor.share(log.clone(), "refunds", vec![Topic::Refunds], async move |partition, job| {
            verify(partition, &lookouts, &*log, job).await
        });
    }
}

/// It keeps no state: the compacted topic says which refunds wait, and the engine ignores a second verdict.
async fn verify(partition: &Partition, lookouts: &[Lookout], log: &dyn Log, job: &Job) -> Result<(), Fault> {
    let kept = log.offsets(partition, End::Stable)?;
    let (mut reader, mut waiting) =
        (log.reader(&[(partition.clone(), kept.start)])?, BTreeMap::<RefundId, Waiting>::new());
    let pause = lookouts.iter().map(|(chain, _)| chain.poll_interval).min().unwrap_or_default();
    while !job.is_stopping() {
        reader.wait(Duration::ZERO)?;
        while let Some(message) = reader.next(0)? {
            match Refund::decode(&message.value)? {
                refund if refund.status == RefundStatus::Submitted => {
                    drop(waiting.insert(refund.id, Waiting { refund, not_before: 0, missing_since: None }))
                }
                refund => drop(waiting.remove(&refund.id)),
            }
        }
        let mut state = Ok(());
        let is_caught_up = reader.position(0)? >= kept.end;
        for (chain, nodes) in lookouts.iter().filter(|_| is_caught_up) {
            let mut verdicts = Batch::new(partition.index);
            let Some(looked) = job.unless_stopped(look(chain, nodes, &mut waiting, &mut verdicts)).await else {
                return Ok(());
            };
            state = state.and(looked.inspect_err(|_| nodes.pass_over()));
            if !verdicts.is_empty() {
                log.append(&verdicts)?;
            }
        }
        job.report(state.as_ref().map(drop));
        job.unless_stopped(tokio::time::sleep(pause)).await;
    }
    Ok(())
}

struct Waiting {
    refund: Refund,
    /// Nothing can be decided before the final mark reaches this block.
    not_before: i64,
    /// By the chain's time.
    missing_since: Option<Timestamp>,
}

async fn look(
    chain: &Chain,
    nodes: &Nodes,
    waiting: &mut BTreeMap<RefundId, Waiting>,
    verdicts: &mut Batch,
) -> Result<(), Fault> {
    let ids: Vec<_> = waiting.values().filter(|it| it.refund.chain == chain.name).map(|it| it.refund.id).collect();
    if ids.is_empty() {
        return Ok(());
    }
    let node = nodes.pick().await?;
    // Read first: a block that is canonical afterwards, at or below this mark, is final.
    let Some(finalized) = node.header(BlockRef::Finalized).await? else { return Ok(()) };
    let (mut state, mut is_missing) = (Ok(()), false);
    for id in ids {
        let Some(Waiting { refund, not_before, missing_since }) =
            waiting.get_mut(&id).filter(|it| it.not_before <= finalized.number)
        else {
            continue;
        };
        // By the chain's time too, so that a node that lags fails no refund.
        let now = finalized.time.min(wall_clock());
        let is_overdue = refund.submitted_at.is_some_and(|at| at + LONGEST_WAIT < now)
            && missing_since.is_some_and(|at| at + SHORTEST_SEARCH < now);
        let found =
            find(nodes, node, refund.tx_hash.as_deref().unwrap_or_default(), finalized.number, is_overdue).await;
        // One hash that the node fails on must not hold up the other refunds.
        let Ok(found) = found.map_err(|fault| state = Err(fault)) else { continue };
        let evidence = match found {
            Some(mined) if mined.block.header.number <= finalized.number && !mined.has_succeeded => {
                RefundEvidence::Failed
            }
            Some(Mined { block: Block { header, contents }, .. }) if header.number <= finalized.number => {
                let mut movements =
                    movements(chain, &header, &contents, |address| *address == refund.destination_address);
                movements.retain(|movement| (movement.contract, movement.amount) == (refund.contract, refund.amount));
                movements.truncate(MOST_MOVEMENTS);
                RefundEvidence::Final { block_number: header.number, movements }
            }
            None if is_overdue => RefundEvidence::NeverMined,
            unfinished => {
                is_missing |= unfinished.is_none();
                *missing_since = missing_since.or(Some(now)).filter(|_| unfinished.is_none());
                *not_before = unfinished.map_or(finalized.number + 1, |mined| mined.block.header.number);
                continue;
            }
        };
        let request = Request::unawaited(&refund.tenant(), Action::JudgeRefund(id, evidence));
        verdicts.send(Topic::EngineRequests, "", &request);
        waiting.remove(&id);
    }
    // The next node may have it.
    if is_missing {
        nodes.pass_over();
    }
    state
}

/// Before an answer decides a refund, the other nodes have their say.
async fn find(
    nodes: &Nodes,
    node: &dyn Node,
    hash: &str,
    finalized: i64,
    is_overdue: bool,
) -> Result<Option<Mined>, Fault> {
    let found = node.transaction(hash).await?;
    let judges = match &found {
        None if is_overdue => nodes.others(),
        Some(mined) if mined.block.header.number <= finalized => {
            nodes.witness(node, mined.block.header.number).await?.into_iter().collect()
        }
        _ => Vec::new(),
    };
    let gist = |it: &Mined| (it.has_succeeded, it.block.gist());
    for judge in judges {
        if judge.transaction(hash).await?.as_ref().map(gist) != found.as_ref().map(gist) {
            return Err(Fault::Retry(format!("{} and {} disagree on transaction {hash}", node.label(), judge.label())));
        }
    }
    Ok(found)
}
