//! An EVM node that answers from memory, so that it takes little of the machine.

use std::sync::{Arc, Mutex};

use alloy::primitives::{Address, B256, Bloom, U256};
use axum::{Json, Router, routing::post};
use serde_json::{Value, json};
use stablepipe_pipeline::{chains, normalizer::TRANSFER_TOPIC, ports::wall_clock};
use stablepipe_schemas::Amount;

use crate::workload::CHAIN;

pub const FINAL_DEPTH: usize = 3;

/// Each block's header and receipts, as JSON.
#[derive(Clone, Default)]
pub struct Node(Arc<Mutex<Vec<[String; 2]>>>);

impl Node {
    pub fn mine(&self, to: [u8; 20], amounts: &[Amount]) {
        let token = Address::from_slice(chains::built_in(CHAIN).expect("it is built in").tokens[0].contract.bytes());
        let topics = [TRANSFER_TOPIC.into(), Address::repeat_byte(9).into_word(), Address::from(to).into_word()];
        let (number, hash_of) =
            (self.0.lock().expect("no holder panics").len(), |number| B256::from(U256::from(number)));
        let (hash, block_number, mut bloom) = (hash_of(number + 1), U256::from(number), Bloom::ZERO);
        bloom.accrue_raw_log(token, &topics);
        let transactions: Vec<B256> = amounts.iter().map(|_| rand::random::<[u8; 32]>().into()).collect();
        let receipt = |(index, (amount, transaction)): (usize, (&Amount, &B256))| {
            let data = B256::from(U256::from(amount.base_units(6).expect("it is whole cents")));
            let place =
                format!(r#""blockHash":"{hash}","blockNumber":"{number:#x}","transactionHash":"{transaction}""#);
            let log = format!(
                r#"{{{place},"address":"{token:#x}","topics":{},"data":"{data}","logIndex":"{index:#x}"}}"#,
                json!(topics)
            );
            format!(r#"{{{place},"status":"0x1","logs":[{log}]}}"#)
        };
        let receipts: Vec<_> = amounts.iter().zip(&transactions).enumerate().map(receipt).collect();
        let header = json!({
            "number": block_number,
            "hash": hash,
            "parentHash": hash_of(number),
            "timestamp": U256::from(wall_clock().seconds()),
            "logsBloom": if amounts.is_empty() { Bloom::ZERO } else { bloom },
            "transactions": transactions,
        });
        self.0.lock().expect("no holder panics").push([header.to_string(), format!("[{}]", receipts.join(","))]);
    }

    pub fn routes(self) -> Router {
        let answer = async move |Json(call): Json<Value>| {
            let blocks = self.0.lock().expect("no holder panics");
            let number = match call["params"][0].as_str().unwrap_or_default() {
                "latest" => blocks.len() - 1,
                "safe" | "finalized" => blocks.len().saturating_sub(1 + FINAL_DEPTH),
                hex => usize::from_str_radix(hex.trim_start_matches("0x"), 16).unwrap_or(usize::MAX),
            };
            let part = |index: usize| ("result", blocks.get(number).map_or("null", |block| &block[index]));
            let (field, value) = match call["method"].as_str() {
                Some("eth_chainId") => ("result", r#""0x1""#),
                Some("eth_getBlockByNumber") => part(0),
                Some("eth_getBlockReceipts") => part(1),
                _ => ("error", r#"{"code":-32601,"message":"method not found"}"#),
            };
            format!(r#"{{"jsonrpc":"2.0","id":{},"{field}":{value}}}"#, call["id"])
        };
        Router::new().route("/", post(answer))
    }
}
