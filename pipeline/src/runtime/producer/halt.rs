//! A reorg below the final mark. The chain stops until a node agrees with us again, or an operator accepts the new chain.

use std::collections::{BTreeMap, btree_map::Entry};

use stablepipe_schemas::{ChainHalt, Name, Record, Topic, Transfer, TransferStatus};

use super::{
    fork::{agrees, common_block},
    header,
};
use crate::{
    Batch, Fault,
    follower::Follower,
    ports::{BlockRef, Log, Node, Partition, wall_clock},
    runtime::{Directory, Job, inputs::read_all},
};

const MOST_RECORDED: usize = 1000;
const MOST_NAMED: usize = 20;

pub struct Halts<'a> {
    pub chain: &'a Name,
    pub log: &'a dyn Log,
    pub directory: &'a Directory,
    pub job: &'a Job,
}

impl Halts<'_> {
    pub async fn begin(&self, follower: &Follower, node: &dyn Node) -> Result<(), Fault> {
        let final_block = follower.cursor().finalized.expect("a reorg went below it");
        let held: Vec<_> = follower.held(..=final_block).map(|block| &block.header).collect();
        let common_block = common_block(&held, node).await?;
        if common_block >= final_block {
            return Ok(());
        }
        let (mut affected, mut hashes) = (Vec::new(), BTreeMap::new());
        for transfer in self.final_transfers_above(common_block)? {
            if let Entry::Vacant(entry) = hashes.entry(transfer.block_number) {
                entry.insert(header(node, BlockRef::Number(transfer.block_number)).await?.hash);
            }
            affected.extend((hashes[&transfer.block_number] != *transfer.block_hash).then_some(transfer));
        }
        affected.sort_by_key(|transfer| (transfer.payment_order_id.is_none(), transfer.block_number));
        let affected_count = affected.len() as i64;
        affected.truncate(MOST_RECORDED);
        let (chain, at) = (self.chain.clone(), wall_clock());
        let halt = ChainHalt {
            chain,
            at,
            final_block,
            common_block,
            affected,
            affected_count,
            resumed_by: None,
            note: None,
            ended_at: None,
        };
        tracing::error!(chain = %self.chain, "{}", describe(&halt));
        self.directory.put(&halt)
    }

    /// No index leads from a block to its final transfers. This is rare enough to read them all.
    fn final_transfers_above(&self, number: i64) -> Result<Vec<Transfer>, Fault> {
        let mut found = BTreeMap::new();
        for partition in (0..self.log.shards()).map(|shard| Partition::new(Topic::Transfers, shard)) {
            read_all(self.log, &partition, self.job, |message| {
                let transfer = Transfer::decode(&message.value)?;
                if *transfer.chain == self.chain
                    && transfer.block_number > number
                    && transfer.status == TransferStatus::Finalized
                {
                    found.insert(transfer.id, transfer);
                }
                Ok(())
            })?;
        }
        Ok(found.into_values().collect())
    }

    /// Fails while the chain is halted. True if it has just rolled back, which must be committed before all else.
    pub async fn check(&self, follower: &mut Follower, node: &dyn Node, out: &mut Batch) -> Result<bool, Fault> {
        let open = self.directory.halts(self.chain).into_iter().find(|halt| halt.ended_at.is_none());
        metrics::gauge!("stablepipe_chain_halted", "chain" => self.chain.to_string()).set(u8::from(open.is_some()));
        let Some(halt) = open else { return Ok(false) };
        let ours = follower.held(halt.final_block..=halt.final_block).next().map(|block| block.header.clone());
        if let Some(ours) = ours {
            if halt.resumed_by.is_some() {
                tracing::warn!(chain = %self.chain, by = halt.resumed_by, "resuming from block {}", halt.common_block);
                follower.roll_back(halt.common_block, out);
                return Ok(true);
            }
            if !agrees(node, &ours).await.unwrap_or(false) {
                return Err(Fault::Retry(describe(&halt)));
            }
        }
        self.directory.put(&ChainHalt { ended_at: Some(wall_clock()), ..halt }).map(|()| false)
    }
}

fn describe(halt: &ChainHalt) -> String {
    let ChainHalt { chain, final_block, affected_count, .. } = halt;
    let orders: Vec<_> =
        halt.affected.iter().filter_map(|it| it.payment_order_id).take(MOST_NAMED).map(|id| id.to_string()).collect();
    format!(
        "halted: the nodes have replaced block {final_block}, which was final, and {affected_count} final transfers with \
         it. Affected orders: [{}]. See `stablepipe chains list`, then `stablepipe chains resume {chain}`",
        orders.join(", ")
    )
}
