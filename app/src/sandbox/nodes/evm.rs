use serde_json::{Value, json};

use super::{Answer, Block, FINAL_DEPTH, NO_METHOD, Payment, View, log_words};

pub fn answer(view: &View, method: &str, params: &Value) -> Answer {
    let argument = &params[0];
    let logs = |block: &Block| block.payments.iter().map(|payment| log(view, block, payment)).collect::<Vec<_>>();
    match method {
        "eth_chainId" => Ok(view.chain.chain.id.to_string().parse().map(hex).unwrap_or_default().into()),
        "eth_getBlockByNumber" => {
            let block = match argument.as_str() {
                Some("latest") => Some(view.head()),
                Some("safe") => Some(view.below_head(FINAL_DEPTH / 2)),
                Some("finalized") => Some(view.finalized()),
                _ => number(argument).and_then(|number| view.blocks.get(number)),
            };
            Ok(block.map_or(Value::Null, header))
        }
        "eth_getLogs" => {
            let block = view.blocks.iter().rev().find(|block| argument["blockHash"] == block.hash.to_string());
            let block = block.ok_or((-32000, "ask by the hash of a block that is in the chain"))?;
            view.chain.note_served(block);
            Ok(logs(block).into())
        }
        "eth_getTransactionReceipt" => Ok(view.find(argument).map_or(Value::Null, |(block, _)| {
            json!({ "blockNumber": hex(block.number), "blockHash": block.hash, "status": "0x1", "logs": logs(block) })
        })),
        "eth_call" => Ok(json!(view.balance_word(&argument["data"], number(&params[1]).ok_or((-32602, "give a block number"))?))),
        _ => NO_METHOD,
    }
}

fn hex(number: usize) -> String {
    format!("{number:#x}")
}

fn number(hex: &Value) -> Option<usize> {
    usize::from_str_radix(hex.as_str()?.trim_start_matches("0x"), 16).ok()
}

fn header(block: &Block) -> Value {
    json!({ "number": hex(block.number), "hash": block.hash, "parentHash": block.parent_hash, "timestamp": hex(block.seconds as usize) })
}

fn log(view: &View, block: &Block, payment: &Payment) -> Value {
    let (topics, data) = log_words(payment);
    json!({
        "address": view.chain.token().contract,
        "topics": topics,
        "data": data,
        "blockHash": block.hash,
        "transactionHash": payment.tx_hash,
        "logIndex": "0x0",
    })
}
