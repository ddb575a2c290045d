use alloy::primitives::B256;
use serde_json::Value;
use stablepipe_pipeline::normalizer::TRANSFER_TOPIC;

use super::{Block, Node, Sent, array};

pub fn answer(node: &Node, path: &str, call: &Value) -> String {
    let named = call["num"].as_u64().or_else(|| call["id_or_num"].as_str()?.parse().ok());
    let number = named.map_or_else(|| node.head(path.starts_with("walletsolidity")), |number| number as usize);
    let Some(block) = node.block(number) else { return "{}".into() };
    match path {
        "wallet/gettransactioninfobyblocknum" => infos(node, &block),
        _ => header(node, &block),
    }
}

fn header(node: &Node, block: &Block) -> String {
    // The first block's id ends with the network's.
    let network: usize = node.chain.id.to_string().parse().expect("it is a number");
    let (number, time) = (block.number, block.time.0);
    let (id, parent) = (network + number, network + number - 1);
    let data = format!(r#"{{"number":{number},"parentHash":"{parent:064x}","timestamp":{time}}}"#);
    let listed = array(block.transfers().map(|sent| format!(r#"{{"txID":"{:x}"}}"#, sent.transaction)));
    format!(r#"{{"blockID":"{id:064x}","block_header":{{"raw_data":{data}}},"transactions":{listed}}}"#)
}

fn infos(node: &Node, block: &Block) -> String {
    let (token, signature) = (const_hex::encode(node.chain.tokens[0].contract.bytes()), B256::from(TRANSFER_TOPIC));
    let place = format!(r#""blockNumber":{},"blockTimeStamp":{}"#, block.number, block.time.0);
    array(block.transfers().map(|Sent { transaction, from, to, units }| {
        let log =
            format!(r#"{{"address":"{token}","topics":["{signature:x}","{from:x}","{to:x}"],"data":"{units:064x}"}}"#);
        format!(r#"{{"id":"{transaction:x}",{place},"receipt":{{"result":"SUCCESS"}},"log":[{log}]}}"#)
    }))
}
