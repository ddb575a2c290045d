use serde_json::{Value, json};
use stablepipe_pipeline::decode::solana::TOKEN_PROGRAM;
use stablepipe_schemas::Address;

use super::{Block, Node, Sent, array};

const TRANSFER: u8 = 3;

pub fn answer(node: &Node, method: &str, params: &Value) -> Option<String> {
    let slot = |index: usize| params[index].as_u64().unwrap_or_default() as usize;
    Some(match method {
        "getGenesisHash" => format!(r#""{}""#, node.chain.id),
        "getSlot" => node.head(params[0]["commitment"] == "finalized").to_string(),
        "getBlocks" => json!((slot(0)..=slot(1).min(node.head(false))).collect::<Vec<_>>()).to_string(),
        "getBlock" => node.block(slot(0)).map_or("null".into(), |found| {
            block(&found, node.chain.tokens[0].contract, params[1]["transactionDetails"] == "full")
        }),
        _ => return None,
    })
}

fn block(block: &Block, mint: Address, is_full: bool) -> String {
    let [hash, parent_hash] = block.hashes().map(|hash| Address::Solana(hash.0));
    let (parent, time) = (block.number.saturating_sub(1), block.time.seconds());
    let header =
        format!(r#""blockhash":"{hash}","previousBlockhash":"{parent_hash}","parentSlot":{parent},"blockTime":{time}"#);
    // Base58 is slow, so a block's transactions differ in little but their signatures.
    let transactions = block.transfers().next().filter(|_| is_full).map(|first| {
        let (shape, stem) =
            (transaction(&first, mint), bs58::encode([first.transaction.0, [7; 32]].concat()).into_string());
        let ending = |index: usize| bs58::encode((58 * 58 + index as u32).to_be_bytes().split_at(2).1).into_string();
        let signature = |index| format!("{}{}", &stem[..stem.len() - 3], ending(index));
        array((0..block.transfers().len()).map(|index| shape.replace("SIGNATURE", &signature(index))))
    });
    format!(r#"{{{header},"transactions":{}}}"#, transactions.as_deref().unwrap_or("[]"))
}

fn transaction(&Sent { transaction, from, to, units }: &Sent, mint: Address) -> String {
    let [source, destination, from, to] =
        [transaction, !transaction, from, to].map(|it| Address::Solana(it.0).to_string());
    let (mint, owners) = (mint.to_string(), [&from, &to]);
    let balances = |held: [u64; 2]| {
        [0, 1].map(|index| {
            let amount = json!({ "amount": held[index].to_string() });
            json!({ "accountIndex": index, "mint": mint, "owner": owners[index], "uiTokenAmount": amount })
        })
    };
    let data = bs58::encode([&[TRANSFER][..], &units.to_le_bytes()].concat()).into_string();
    let instruction = json!({ "programIdIndex": 3, "accounts": [0, 1, 2], "data": data });
    let message = json!({ "accountKeys": [source, destination, from, TOKEN_PROGRAM], "instructions": [instruction] });
    json!({
        "meta": { "preTokenBalances": balances([units, 0]), "postTokenBalances": balances([0, units]) },
        "transaction": { "signatures": ["SIGNATURE"], "message": message },
    })
    .to_string()
}
