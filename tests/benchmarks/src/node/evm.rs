use alloy::primitives::{Address, B256, Bloom, U256};
use serde_json::{Value, json};
use stablepipe_pipeline::normalizer::TRANSFER_TOPIC;

use super::{Block, Node, Sent, array};

pub fn answer(node: &Node, method: &str, params: &Value) -> Option<String> {
    let number = |tag: &Value| match tag.as_str().unwrap_or_default() {
        "latest" => node.head(false),
        "safe" | "finalized" => node.head(true),
        hex => usize::from_str_radix(hex.trim_start_matches("0x"), 16).unwrap_or(usize::MAX),
    };
    let token = Address::from_slice(node.chain.tokens[0].contract.bytes());
    let of_block = |write: fn(&Block, Address) -> String| {
        node.block(number(&params[0])).map_or("null".into(), |block| write(&block, token))
    };
    Some(match method {
        "eth_chainId" => format!(r#""{:#x}""#, node.chain.id.to_string().parse::<u64>().ok()?),
        "eth_getBlockByNumber" => of_block(header),
        "eth_getBlockReceipts" => of_block(|block, token| {
            array(logs(block, token).map(|(place, log)| format!(r#"{{{place},"status":"0x1","logs":[{log}]}}"#)))
        }),
        "eth_getLogs" => {
            let by_hash = params[0]["blockHash"].as_str().and_then(|hash| hash.parse::<U256>().ok());
            let [first, last] = ["fromBlock", "toBlock"]
                .map(|end| by_hash.map_or_else(|| number(&params[0][end]), |hash| hash.to::<usize>() - 1));
            let blocks: Vec<_> = node.blocks(first..=last).collect();
            array(blocks.iter().flat_map(|block| logs(block, token)).map(|(_, log)| log))
        }
        _ => return None,
    })
}

fn header(block: &Block, token: Address) -> String {
    let [hash, parent_hash] = block.hashes();
    let transactions: Vec<_> = block.transfers().map(|sent| sent.transaction).collect();
    let bloom = block.bloom.get_or_init(|| {
        let mut bloom = Bloom::ZERO;
        block
            .transfers()
            .for_each(|Sent { from, to, .. }| bloom.accrue_raw_log(token, &[TRANSFER_TOPIC.into(), from, to]));
        bloom.into()
    });
    let (number, timestamp) = (U256::from(block.number), U256::from(block.time.seconds()));
    json!({
        "number": number,
        "hash": hash,
        "parentHash": parent_hash,
        "timestamp": timestamp,
        "logsBloom": bloom,
        "transactions": transactions,
    })
    .to_string()
}

/// The fields that a log shares with its receipt, and the log.
fn logs(block: &Block, token: Address) -> impl Iterator<Item = (String, String)> {
    let (hash, number, signature) = (block.hashes()[0], block.number, B256::from(TRANSFER_TOPIC));
    block.transfers().enumerate().map(move |(index, Sent { transaction, from, to, units })| {
        let place = format!(r#""blockHash":"{hash}","blockNumber":"{number:#x}","transactionHash":"{transaction}""#);
        let what = format!(r#""topics":["{signature}","{from}","{to}"],"data":"0x{units:064x}""#);
        let log = format!(r#"{{{place},"address":"{token:#x}",{what},"logIndex":"{index:#x}"}}"#);
        (place, log)
    })
}
