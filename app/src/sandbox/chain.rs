//! A chain with one token, on which anyone can pay, reorganise and skip time.

use std::{
    fs::File,
    io::Write,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use alloy::primitives::B256;
use anyhow::Context;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use stablepipe_pipeline::{
    chains::{Chain, Token},
    ports::wall_clock,
};
use stablepipe_schemas::{Address, Family};
use tokio::sync::watch;

pub const FINAL_DEPTH: usize = 12;
const BLOCK_TIME: Duration = Duration::from_secs(1);

pub struct SimulatedChain {
    pub chain: Chain,
    ledger: Mutex<Ledger>,
    /// The highest block whose transfers were asked for.
    served: AtomicUsize,
    /// The newest block that the producer has published.
    published: watch::Sender<usize>,
}

struct Ledger {
    blocks: Vec<Block>,
    /// A line per block that was ever mined. A line replaces the blocks from its number up.
    journal: File,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Block {
    pub number: usize,
    pub hash: B256,
    pub parent_hash: B256,
    pub seconds: i64,
    pub payments: Vec<Payment>,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Payment {
    pub tx_hash: B256,
    pub to: Address,
    pub base_units: u128,
}

impl SimulatedChain {
    pub fn open(path: &Path, chain: &Chain) -> anyhow::Result<Self> {
        let unusable = || format!("--data-dir: cannot use {}", path.display());
        let journal = File::options().create(true).append(true).open(path).with_context(unusable)?;
        let mut ledger = Ledger { blocks: Vec::new(), journal };
        for line in std::fs::read_to_string(path).with_context(unusable)?.lines() {
            ledger.put(serde_json::from_str(line).with_context(unusable)?);
        }
        ledger.mine(Vec::new(), Duration::ZERO);
        Ok(Self {
            chain: chain.clone(),
            ledger: Mutex::new(ledger),
            served: AtomicUsize::new(0),
            published: watch::Sender::new(0),
        })
    }

    pub fn token(&self) -> &Token {
        &self.chain.tokens[0]
    }

    pub fn hash_text(&self, hash: B256) -> String {
        match self.chain.family {
            Family::Evm => hash.to_string(),
            Family::Tron => const_hex::encode(hash),
            Family::Solana => bs58::encode([hash.0, hash.0].concat()).into_string(),
        }
    }

    pub async fn keep_mining(self: Arc<Self>) {
        loop {
            tokio::time::sleep(BLOCK_TIME).await;
            self.mine(1);
        }
    }

    pub fn read<T>(&self, read: impl FnOnce(&[Block]) -> T) -> T {
        read(&self.ledger.lock().blocks)
    }

    pub fn mine(&self, blocks: usize) {
        self.ledger.lock().mine_empty(blocks, Duration::ZERO);
    }

    /// Mines a block with one transfer in it.
    pub fn pay(&self, to: Address, base_units: u128) -> Block {
        self.ledger
            .lock()
            .mine(vec![Payment { tx_hash: rand::random::<[u8; 32]>().into(), to, base_units }], Duration::ZERO)
    }

    /// Replaces the blocks from the last transfer's on, unless that one is final. Returns the block that held it.
    pub async fn reorg(&self, remine: bool) -> Option<Block> {
        // A block that was never read could be replaced without anyone noticing.
        self.wait_until_published().await;
        let mut ledger = self.ledger.lock();
        let lost = ledger.blocks.iter().rev().take(FINAL_DEPTH).find(|block| !block.payments.is_empty())?.clone();
        let replaced = ledger.blocks.drain(lost.number..).count();
        ledger.mine_empty(replaced, Duration::ZERO);
        ledger.mine(if remine { lost.payments.clone() } else { Vec::new() }, Duration::ZERO);
        Some(lost)
    }

    /// Visits the future for long enough to expire orders, then comes back, so that clients' clocks stay right.
    pub async fn skip(&self, span: Duration) {
        {
            let mut ledger = self.ledger.lock();
            ledger.mine_empty(FINAL_DEPTH, span);
            ledger.mine_empty(FINAL_DEPTH + 1, Duration::ZERO);
        }
        self.wait_until_published().await;
    }

    pub fn note_served(&self, block: &Block) {
        self.served.fetch_max(block.number, Relaxed);
    }

    /// The producer commits before it asks for the head again.
    pub fn note_poll(&self) {
        self.published.send_replace(self.served.load(Relaxed));
    }

    async fn wait_until_published(&self) {
        let head = self.read(|blocks| blocks.len() - 1);
        self.published.subscribe().wait_for(|published| *published >= head).await.ok();
    }
}

impl Ledger {
    fn mine_empty(&mut self, blocks: usize, ahead: Duration) {
        (0..blocks).for_each(|_| drop(self.mine(Vec::new(), ahead)));
    }

    fn mine(&mut self, payments: Vec<Payment>, ahead: Duration) -> Block {
        let block = Block {
            number: self.blocks.len(),
            hash: rand::random::<[u8; 32]>().into(),
            parent_hash: self.blocks.last().map(|parent| parent.hash).unwrap_or_default(),
            seconds: (wall_clock() + ahead).seconds(),
            payments,
        };
        let line = serde_json::to_string(&block).expect("a block is plain data") + "\n";
        if let Err(error) = self.journal.write_all(line.as_bytes()) {
            tracing::error!("the simulated chain will not survive a restart: {error}");
        }
        self.put(block.clone());
        block
    }

    fn put(&mut self, block: Block) {
        self.blocks.truncate(block.number);
        self.blocks.push(block);
    }
}
