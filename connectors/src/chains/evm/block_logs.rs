//! Reads one block's logs, and makes sure that none is missing. A filtered answer can be short with no sign of it, so
//! receipts come first: there must be one for each transaction of the header.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use serde_json::json;
use stablepipe_pipeline::{
    Fault,
    chains::NetworkId,
    decode::evm::{Block, Gathered, Receipt},
};
use stablepipe_schemas::EvmLog;

use super::{EvmNode, hex};
use crate::chains::transport::{CallError, Kind};

/// Before this block, Polygon's bridge logs are in no bloom, and may be in no receipt.
const POLYGON_STATE_SYNC_END: i64 = 80_084_800;
const POLYGON: NetworkId = NetworkId::Number(137);
const ASK_FOR_RECEIPTS_AGAIN: Duration = Duration::from_mins(10);
const MOST_SINGLE_RECEIPTS: usize = 64;
/// How many reads fail for want of receipts: if logs were found by other means, and if the bloom says that some are missing.
const DOUBTS: usize = 3;
const GRAVE_DOUBTS: usize = 30;

impl EvmNode {
    pub(super) fn may_hide_logs(&self, block: &Block) -> bool {
        self.chain.id == POLYGON && block.number() < POLYGON_STATE_SYNC_END
    }

    pub(super) async fn block_logs(&self, block: &Block) -> Result<Vec<EvmLog>, Fault> {
        let (number, mut gathered) = (block.number(), Gathered::new(block, &self.contracts));
        let is_blank = block.bloom().is_none() && block.transactions().len() == 0;
        let has_receipts = !is_blank && self.gather_receipts(block, &mut gathered).await?;
        let is_whole = has_receipts && gathered.unreceipted().next().is_none();
        if is_whole && gathered.explains_bloom() && !self.may_hide_logs(block) {
            return Ok(gathered.finish());
        }

        // With nothing to check it against, ask until an answer adds nothing.
        for ask in 0.. {
            let count = gathered.count();
            match self.logs(json!({ "blockHash": block.hash })).await {
                Ok(logs) => self.check_own(gathered.add_logs(logs), number)?,
                Err(CallError { kind: Kind::Unsupported, .. })
                    if (is_whole || is_blank) && !self.may_hide_logs(block) =>
                {
                    break;
                }
                Err(error) => return Err(error.into()),
            }
            let is_doubted =
                gathered.count() > count || (ask == 0 && block.may_have_transfers(&self.contracts) == Some(true));
            if !is_doubted || (is_whole && gathered.count() == count) {
                break;
            }
        }
        let is_unexplained = block.may_have_transfers(&self.contracts) == Some(true) && !gathered.explains_bloom();
        if is_whole && is_unexplained && gathered.count() == 0 && self.doubts.insist(number, 1) {
            return Err(self.transport.fault(format_args!("gave receipts that lack logs of block {number}")));
        }
        if is_whole || is_blank {
            return Ok(gathered.finish());
        }

        let is_suspect = gathered.count() == 0 && block.may_have_transfers(&self.contracts) != Some(false);
        if (has_receipts || is_suspect) && gathered.unreceipted().count() <= MOST_SINGLE_RECEIPTS {
            self.gather_singly(number, &mut gathered).await?;
        }
        let times = if has_receipts && is_suspect { GRAVE_DOUBTS } else { DOUBTS };
        let is_in_doubt = has_receipts || (is_suspect && block.transactions().len() <= MOST_SINGLE_RECEIPTS);
        if is_in_doubt && gathered.unreceipted().next().is_some() && self.doubts.insist(number, times) {
            return Err(self.transport.fault(format_args!("gave too few receipts for block {number}")));
        }
        Ok(gathered.finish())
    }

    /// False if the node does not offer them.
    async fn gather_receipts(&self, block: &Block, gathered: &mut Gathered<'_>) -> Result<bool, Fault> {
        if self.lacks_receipts.lock().is_some_and(|at| at.elapsed() < ASK_FOR_RECEIPTS_AGAIN) {
            return Ok(false);
        }
        match self.receipts(block.number()).await {
            Ok(receipts) => self.check_own(gathered.add_receipts(receipts.unwrap_or_default()), block.number())?,
            Err(CallError { kind: Kind::Unsupported, .. }) => {
                *self.lacks_receipts.lock() = Some(Instant::now());
                return Ok(false);
            }
            // They may be too large for the node, and the logs not.
            Err(CallError { kind: Kind::Refused, .. }) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(true)
    }

    pub(super) async fn receipts(&self, number: i64) -> Result<Option<Vec<Receipt>>, CallError> {
        self.transport.call("eth_getBlockReceipts", json!([hex(number)])).await
    }

    async fn gather_singly(&self, number: i64, gathered: &mut Gathered<'_>) -> Result<(), Fault> {
        let ask = |hash| self.transport.call::<Option<Receipt>>("eth_getTransactionReceipt", json!([hash]));
        let asked: Vec<_> = gathered.unreceipted().map(ask).collect();
        let answers: Vec<_> = stream::iter(asked).buffered(8).collect().await;
        self.check_own(gathered.add_receipts(answers.into_iter().flatten().flatten().collect()), number)
    }

    fn check_own(&self, is_own: bool, number: i64) -> Result<(), Fault> {
        is_own
            .then_some(())
            .ok_or_else(|| self.transport.fault(format_args!("gave logs that are not those of block {number}")))
    }
}
