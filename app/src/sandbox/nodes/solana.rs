use alloy::primitives::keccak256;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use stablepipe_pipeline::decode::solana::TOKEN_PROGRAM;
use stablepipe_schemas::Address;

use super::{Answer, Block, NO_METHOD, PAYER, Payment, View};

const TRANSFER: u8 = 3;

pub fn answer(view: &View, method: &str, params: &Value) -> Answer {
    let slot = |index: usize| params[index].as_u64().unwrap_or_default() as usize;
    match method {
        "getGenesisHash" => Ok(view.chain.chain.id.to_string().into()),
        "getSlot" if params[0]["commitment"] == "finalized" => Ok(view.finalized().number.into()),
        "getSlot" => Ok(view.head().number.into()),
        "getBlocks" => Ok((slot(0)..=slot(1).min(view.blocks.len() - 1)).collect()),
        "getBlock" => {
            let block = view.blocks.get(slot(0)).ok_or((-32004, "block not available"))?;
            if params[1]["transactionDetails"] == "full" {
                view.chain.note_served(block);
            }
            Ok(json!({
                "blockhash": Address::Solana(block.hash.0),
                "previousBlockhash": Address::Solana(block.parent_hash.0),
                "parentSlot": block.number.saturating_sub(1),
                "blockTime": block.seconds,
                "signatures": block.payments.iter().map(|payment| view.chain.hash_text(payment.tx_hash)).collect::<Value>(),
                "transactions": block.payments.iter().map(|payment| transaction(view, block, payment)).collect::<Value>(),
            }))
        }
        "getTransaction" => {
            Ok(view.find(&params[0]).map_or(Value::Null, |(block, payment)| transaction(view, block, payment)))
        }
        "getTokenAccountsByOwner" => {
            let slot = view.finalized().number;
            let units = view.balance(|payment| params[0] == payment.to.to_string(), slot) as u64;
            let data =
                BASE64_STANDARD.encode([view.chain.token().contract.bytes(), &[0; 32], &units.to_le_bytes()].concat());
            let account =
                json!({ "pubkey": params[0], "account": { "owner": TOKEN_PROGRAM, "data": [data, "base64"] } });
            Ok(json!({ "context": { "slot": slot }, "value": [account] }))
        }
        _ => NO_METHOD,
    }
}

/// Each payment goes from a new token account to a new one.
fn transaction(view: &View, block: &Block, payment: &Payment) -> Value {
    let (units, owners) = (payment.base_units as u64, [Address::Solana(PAYER.0), payment.to]);
    let balances = |held: [u64; 2]| -> Value {
        let balance = |index: usize| {
            let amount = json!({ "amount": held[index].to_string() });
            json!({ "accountIndex": index, "mint": view.chain.token().contract, "owner": owners[index], "uiTokenAmount": amount })
        };
        [0, 1].map(balance).into()
    };
    let [source, destination] = [payment.tx_hash, keccak256(payment.tx_hash)].map(|hash| Address::Solana(hash.0));
    let data = bs58::encode([&[TRANSFER][..], &units.to_le_bytes()].concat()).into_string();
    json!({
        "slot": block.number,
        "meta": { "preTokenBalances": balances([units, 0]), "postTokenBalances": balances([0, units]) },
        "transaction": {
            "signatures": [view.chain.hash_text(payment.tx_hash)],
            "message": {
                "accountKeys": [source, destination, owners[0], TOKEN_PROGRAM],
                "instructions": [{ "programIdIndex": 3, "accounts": [0, 1, 2], "data": data }],
            },
        },
    })
}
