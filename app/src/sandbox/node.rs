//! The simulated chain's JSON-RPC: the calls that stablepipe makes.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use alloy::primitives::{B256, U256};
use axum::{Json, Router, routing::post};
use serde_json::{Value, json};
use stablepipe_pipeline::normalizer::TRANSFER_TOPIC;

use super::chain::{Block, FINAL_DEPTH, Payment, SimulatedChain};

const PAYER: B256 = B256::with_last_byte(0xbe);

struct Node {
    chain: Arc<SimulatedChain>,
    /// The highest block whose logs were asked for.
    served: AtomicUsize,
}

pub fn routes(chain: Arc<SimulatedChain>) -> Router {
    let node = Arc::new(Node { chain, served: AtomicUsize::new(0) });
    let answer = async move |Json(call): Json<Value>| {
        Json(match node.chain.read(|blocks| node.answer(blocks, call["method"].as_str(), &call["params"])) {
            Ok(result) => json!({ "jsonrpc": "2.0", "id": call["id"], "result": result }),
            Err((code, message)) => {
                json!({ "jsonrpc": "2.0", "id": call["id"], "error": { "code": code, "message": message } })
            }
        })
    };
    Router::new().route("/", post(answer))
}

impl Node {
    fn answer(&self, blocks: &[Block], method: Option<&str>, params: &Value) -> Result<Value, (i32, &'static str)> {
        let argument = &params[0];
        match method {
            Some("eth_chainId") => Ok(format!("{:#x}", self.chain.id).into()),
            Some("eth_getBlockByNumber") => {
                let below_head = |depth| Some((blocks.len() - 1).saturating_sub(depth));
                let number = match argument.as_str().unwrap_or_default() {
                    "latest" => {
                        // The producer commits before it polls again.
                        self.chain.published.send_replace(self.served.load(Relaxed));
                        below_head(0)
                    }
                    "safe" => below_head(FINAL_DEPTH / 2),
                    "finalized" => below_head(FINAL_DEPTH),
                    hex => number(hex),
                };
                Ok(number.and_then(|number| blocks.get(number)).map_or(Value::Null, header))
            }
            Some("eth_getLogs") => {
                let block = blocks.iter().rev().find(|block| argument["blockHash"] == block.hash.to_string());
                let block = block.ok_or((-32000, "unknown block"))?;
                self.served.fetch_max(block.number, Relaxed);
                Ok(block.payments.iter().enumerate().map(|(index, payment)| self.log(block, index, payment)).collect())
            }
            Some("eth_getTransactionReceipt") => {
                let mut mined =
                    blocks.iter().flat_map(|block| block.payments.iter().map(move |payment| (block, payment)));
                Ok(mined.find(|(_, payment)| *argument == payment.tx_hash.to_string()).map_or(
                    Value::Null,
                    |(block, payment)| {
                        let (number, logs) = (format!("{:#x}", block.number), [self.log(block, 0, payment)]);
                        json!({ "blockNumber": number, "blockHash": block.hash, "status": "0x1", "logs": logs })
                    },
                ))
            }
            // Only `balanceOf`. Nothing ever leaves an address here.
            Some("eth_call") => {
                let is_holder = |payment: &&Payment| {
                    argument["data"].as_str().is_some_and(|data| data.ends_with(&payment.to.to_string()[2..]))
                };
                let until = params[1].as_str().and_then(number).ok_or((-32602, "give a block number"))?;
                let received = blocks.iter().take(until + 1).flat_map(|block| &block.payments).filter(is_holder);
                Ok(json!(B256::from(received.map(|payment| U256::from(payment.base_units)).sum::<U256>())))
            }
            _ => Err((-32601, "the simulated chain has no such method")),
        }
    }

    fn log(&self, block: &Block, index: usize, payment: &Payment) -> Value {
        json!({
            "address": self.chain.token.contract,
            "topics": [B256::from(TRANSFER_TOPIC), PAYER, B256::left_padding_from(payment.to.bytes())],
            "data": B256::from(U256::from(payment.base_units)),
            "blockHash": block.hash,
            "transactionHash": payment.tx_hash,
            "logIndex": format!("{index:#x}"),
        })
    }
}

fn number(hex: &str) -> Option<usize> {
    usize::from_str_radix(hex.trim_start_matches("0x"), 16).ok()
}

fn header(block: &Block) -> Value {
    json!({
        "number": format!("{:#x}", block.number),
        "hash": block.hash,
        "parentHash": block.parent_hash,
        "timestamp": format!("{:#x}", block.seconds),
    })
}
