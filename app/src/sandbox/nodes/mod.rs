//! The simulated chains' nodes. Each answers the calls that stablepipe makes, as its family would.

mod evm;
mod solana;
mod tron;

use std::sync::Arc;

use alloy::primitives::{B256, U256};
use axum::{Json, Router, http::Uri, routing::post};
use serde_json::{Value, json};
use stablepipe_pipeline::normalizer::TRANSFER_TOPIC;
use stablepipe_schemas::Family;

use super::chain::{Block, FINAL_DEPTH, Payment, SimulatedChain};

const PAYER: B256 = B256::with_last_byte(0xbe);

type Answer = Result<Value, (i32, &'static str)>;

const NO_METHOD: Answer = Err((-32601, "the simulated chain has no such method"));

/// A chain as it stands during one call.
struct View<'a> {
    chain: &'a SimulatedChain,
    blocks: &'a [Block],
}

/// Under the chain's name.
pub fn routes(chain: Arc<SimulatedChain>) -> Router {
    let path = format!("/{}", chain.chain.name);
    let answer = post(async move |uri: Uri, Json(call): Json<Value>| {
        Json(chain.read(|blocks| {
            let (view, method) = (View { chain: &chain, blocks }, call["method"].as_str().unwrap_or_default());
            let answer = match chain.chain.family {
                Family::Tron => return tron::answer(&view, uri.path(), &call),
                Family::Evm => evm::answer(&view, method, &call["params"]),
                Family::Solana => solana::answer(&view, method, &call["params"]),
            };
            match answer {
                Ok(result) => json!({ "jsonrpc": "2.0", "id": call["id"], "result": result }),
                Err((code, message)) => {
                    json!({ "jsonrpc": "2.0", "id": call["id"], "error": { "code": code, "message": message } })
                }
            }
        }))
    });
    Router::new().route(&path, answer.clone()).route(&format!("{path}/{{*call}}"), answer)
}

impl View<'_> {
    fn head(&self) -> &Block {
        self.chain.note_poll();
        self.below_head(0)
    }

    fn below_head(&self, depth: usize) -> &Block {
        &self.blocks[(self.blocks.len() - 1).saturating_sub(depth)]
    }

    fn finalized(&self) -> &Block {
        self.below_head(FINAL_DEPTH)
    }

    fn payments(&self) -> impl Iterator<Item = (&Block, &Payment)> {
        self.blocks.iter().flat_map(|block| block.payments.iter().map(move |payment| (block, payment)))
    }

    fn find(&self, hash: &Value) -> Option<(&Block, &Payment)> {
        self.payments().find(|(_, payment)| *hash == self.chain.hash_text(payment.tx_hash))
    }

    /// Nothing ever leaves an address here.
    fn balance(&self, is_holder: impl Fn(&Payment) -> bool, through: usize) -> u128 {
        let received = self.payments().filter(|(block, payment)| block.number <= through && is_holder(payment));
        received.fold(0, |sum, (_, payment)| sum.saturating_add(payment.base_units))
    }

    /// The answer to a `balanceOf` whose data ends with the holder.
    fn balance_word(&self, data: &Value, through: usize) -> B256 {
        let is_holder = |payment: &Payment| {
            data.as_str().is_some_and(|data| data.ends_with(&const_hex::encode(payment.to.bytes())))
        };
        U256::from(self.balance(is_holder, through)).into()
    }
}

/// The topics and the data of its `Transfer` log.
fn log_words(payment: &Payment) -> ([B256; 3], B256) {
    ([TRANSFER_TOPIC.into(), PAYER, B256::left_padding_from(payment.to.bytes())], U256::from(payment.base_units).into())
}
