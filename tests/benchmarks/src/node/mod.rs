//! Nodes that answer from memory, so that they take little of the machine.

mod evm;
mod solana;
mod tron;

use std::{
    ops::RangeInclusive,
    sync::{Arc, OnceLock, RwLock},
};

use alloy::primitives::{B256, Bloom, U256};
use axum::{Json, Router, extract::Path, routing::post};
use rand::{Rng, SeedableRng, rngs::SmallRng};
use serde_json::Value;
use stablepipe_pipeline::chains::{self, Chain};
use stablepipe_schemas::{Amount, Family, Timestamp};

/// The address that `Node::mine` pays.
pub const PAYEE: [u8; 20] = [1; 20];
pub const FINAL_DEPTH: usize = 3;

#[derive(Clone)]
pub struct Node {
    chain: Arc<Chain>,
    blocks: Arc<RwLock<Vec<Arc<Block>>>>,
}

struct Block {
    number: usize,
    time: Timestamp,
    /// In base units.
    payments: Vec<u64>,
    /// How many transfers go between strangers.
    others: usize,
    bloom: OnceLock<Box<Bloom>>,
}

struct Sent {
    transaction: B256,
    from: B256,
    to: B256,
    units: u64,
}

impl Block {
    fn transfers(&self) -> impl ExactSizeIterator<Item = Sent> {
        let mut random = SmallRng::seed_from_u64(self.number as u64);
        (0..self.payments.len() + self.others).map(move |index| {
            let [from, stranger] = random.random::<[[u8; 20]; 2]>();
            let (to, units) = self.payments.get(index).map_or((stranger, 5_000_000), |units| (PAYEE, *units));
            let [from, to] = [from, to].map(|address| B256::left_padding_from(&address));
            Sent { transaction: random.random::<[u8; 32]>().into(), from, to, units }
        })
    }

    /// Its own and its parent's.
    fn hashes(&self) -> [B256; 2] {
        [self.number + 1, self.number].map(|number| U256::from(number).into())
    }
}

impl Node {
    pub fn new(chain: &str) -> Self {
        Self { chain: chains::built_in(chain).expect("it is built in").into(), blocks: Arc::default() }
    }

    pub fn mine(&self, time: Timestamp, payments: &[Amount], others: usize) {
        let units = |amount: &Amount| amount.base_units(6).expect("it is whole cents") as u64;
        let mut blocks = self.blocks.write().expect("no holder panics");
        let (number, payments) = (blocks.len(), payments.iter().map(units).collect());
        blocks.push(Block { number, time, payments, others, bloom: OnceLock::new() }.into());
    }

    fn block(&self, number: usize) -> Option<Arc<Block>> {
        self.blocks.read().expect("no holder panics").get(number).cloned()
    }

    fn blocks(&self, numbers: RangeInclusive<usize>) -> impl Iterator<Item = Arc<Block>> {
        numbers.map_while(|number| self.block(number))
    }

    fn head(&self, is_final: bool) -> usize {
        self.blocks.read().expect("no holder panics").len().saturating_sub(if is_final { 1 + FINAL_DEPTH } else { 1 })
    }

    pub fn routes(self) -> Router {
        let answer = match self.chain.family {
            Family::Evm => evm::answer,
            Family::Solana => solana::answer,
            Family::Tron => {
                let answer = async move |Path(path): Path<String>, Json(call)| tron::answer(&self, &path, &call);
                return Router::new().route("/{*path}", post(answer));
            }
        };
        let answer = async move |Json(call): Json<Value>| {
            let (field, value) = match answer(&self, call["method"].as_str().unwrap_or_default(), &call["params"]) {
                Some(result) => ("result", result),
                None => ("error", r#"{"code":-32601,"message":"method not found"}"#.into()),
            };
            format!(r#"{{"jsonrpc":"2.0","id":{},"{field}":{value}}}"#, call["id"])
        };
        Router::new().route("/", post(answer))
    }
}

/// A JSON array of items that are JSON already.
fn array(items: impl Iterator<Item = String>) -> String {
    format!("[{}]", items.collect::<Vec<_>>().join(","))
}
