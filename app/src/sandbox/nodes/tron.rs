use const_hex::encode as hex;
use serde_json::{Value, json};

use super::{Block, Payment, View, log_words};

pub fn answer(view: &View, path: &str, request: &Value) -> Value {
    let number = request["num"].as_u64().or_else(|| request["id_or_num"].as_str()?.parse().ok());
    let block = number.and_then(|number| view.blocks.get(number as usize));
    let answer = match path.rsplit('/').next().unwrap_or_default() {
        "getblock" if path.contains("/walletsolidity/") => Some(header(view, view.finalized())),
        "getblock" if number.is_none() => Some(header(view, view.head())),
        "getblock" | "getblockbynum" => block.map(|block| header(view, block)),
        "gettransactioninfobyblocknum" => block.map(|block| {
            view.chain.note_served(block);
            block.payments.iter().map(|payment| info(view, block, payment)).collect()
        }),
        "gettransactioninfobyid" => view.find(&request["value"]).map(|(block, payment)| info(view, block, payment)),
        "triggerconstantcontract" => {
            Some(json!({ "constant_result": [hex(view.balance_word(&request["parameter"], view.finalized().number))] }))
        }
        _ => Some(json!({ "Error": "the simulated chain has no such call" })),
    };
    answer.unwrap_or(json!({}))
}

fn header(view: &View, block: &Block) -> Value {
    // The genesis block's id is the network's.
    let id = |number, hash| match view.chain.chain.id.to_string().parse::<u64>() {
        Ok(network) if number == 0 => format!("{network:064x}"),
        _ => hex(hash),
    };
    let parent = id(block.number.saturating_sub(1), block.parent_hash);
    json!({
        "blockID": id(block.number, block.hash),
        "block_header": { "raw_data": { "number": block.number, "parentHash": parent, "timestamp": block.seconds * 1000 } },
        "transactions": block.payments.iter().map(|payment| json!({ "txID": hex(payment.tx_hash) })).collect::<Value>(),
    })
}

fn info(view: &View, block: &Block, payment: &Payment) -> Value {
    let (topics, data) = log_words(payment);
    json!({
        "id": hex(payment.tx_hash),
        "blockNumber": block.number,
        "receipt": { "result": "SUCCESS" },
        "log": [{ "address": hex(view.chain.token().contract.bytes()), "topics": topics.map(hex), "data": hex(data) }],
    })
}
