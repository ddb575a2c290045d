//! Orders, and the raw Ethereum blocks that pay them. One transfer in ten is a payment.

use std::{ops::Range, time::Duration};

use anyhow::{bail, ensure};
use rand::{Rng, SeedableRng, rngs::StdRng};
use stablepipe_pipeline::{
    Batch, chains,
    follower::Follower,
    normalizer::TRANSFER_TOPIC,
    ports::{Log, wall_clock},
};
use stablepipe_schemas::{
    AcceptedAsset, Action, Address, AddressMode, Amount, BlockHeader, Command, CreateOrder, Env, Event, EventType,
    EvmLog, ImportAddresses, Name, NewAddress, Request, Timestamp, Topic,
};

pub const CHAIN: &str = "ethereum";
pub const CONFIRMED_DEPTH: usize = 12;
pub const FINAL_DEPTH: usize = 64;
const BLOCK_TIME: Duration = Duration::from_secs(12);
const TRANSFERS_PER_PAYMENT: usize = 10;
pub const ORG: &str = "bench";

pub struct Workload {
    random: StdRng,
    addresses: Vec<[u8; 20]>,
    orgs: usize,
    token: [u8; 20],
    follower: Follower,
    headers: Vec<BlockHeader>,
    started_at: Timestamp,
    pub orders: usize,
}

impl Workload {
    /// Imports enough addresses for `most_open` orders at a time.
    pub fn start(log: &dyn Log, most_open: usize) -> anyhow::Result<Self> {
        Self::start_among(log, most_open, 1)
    }

    /// The orgs take turns. A lone address is a shared one.
    pub fn start_among(log: &dyn Log, addresses: usize, orgs: usize) -> anyhow::Result<Self> {
        let mode = if addresses == 1 { AddressMode::Shared } else { AddressMode::Single };
        let mut random = StdRng::seed_from_u64(1);
        let addresses: Vec<_> = (0..addresses.next_multiple_of(orgs)).map(|_| random.random()).collect();
        let new = |bytes: &[u8; 20]| NewAddress { chain: CHAIN.into(), address: Address::Evm(*bytes), label: None };
        let mut batch = Batch::new(0);
        for org in 0..orgs {
            for chunk in addresses.iter().skip(org).step_by(orgs).map(new).collect::<Vec<_>>().chunks(10_000) {
                let import = ImportAddresses { mode, addresses: chunk.into(), source: None, is_refill: false };
                let action = Action::ImportAddresses(import);
                let request = Request { request_id: "import".into(), org: org_name(org), env: Env::Live, action };
                batch.send(Topic::EngineRequests, "", &request);
                if batch.is_full() {
                    append_in_turn(log, &std::mem::take(&mut batch))?;
                }
            }
        }
        append_in_turn(log, &batch)?;
        let Address::Evm(token) = chains::built_in(CHAIN).expect("it is built in").tokens[0].contract else {
            unreachable!("it is an EVM chain")
        };
        let follower = Follower::starting_at(CHAIN.into(), 0);
        Ok(Self { random, addresses, orgs, token, follower, headers: Vec::new(), started_at: wall_clock(), orders: 0 })
    }

    /// The commands for the next `count` orders, and their numbers.
    pub fn create(&mut self, count: usize) -> (Batch, Range<usize>) {
        let (mut batch, numbers) = (Batch::new(0), self.orders..self.orders + count);
        for number in numbers.clone() {
            let create = CreateOrder {
                merchant_order_id: format!("order-{number}"),
                idempotency_key: None,
                amount: amount(number).to_string().into(),
                amount_mode: "exact".into(),
                accepted_assets: vec![AcceptedAsset { chain: CHAIN.into(), asset: "USDC".into() }],
                expires_at: self.started_at + Duration::from_hours(24),
                metadata: Some(format!(r#"{{"cart":"{:016x}"}}"#, self.random.random::<u64>())),
                address: Some(Address::Evm(self.address(number)).to_string()),
            };
            let command = Command {
                request_id: format!("r{number}"),
                org: org_name(number % self.orgs),
                env: "live".into(),
                create: Some(create),
                cancel: None,
            };
            batch.send(Topic::Commands, "bench/live", &command);
        }
        self.orders = numbers.end;
        (batch, numbers)
    }

    /// The next block, which pays these orders, as the real producer would publish it.
    pub fn mine(&mut self, paid: Range<usize>) -> Batch {
        let logs = (0..paid.len() * TRANSFERS_PER_PAYMENT).map(|index| {
            let number = paid.start + index / TRANSFERS_PER_PAYMENT;
            let to = if index % TRANSFERS_PER_PAYMENT == 0 { self.address(number) } else { self.random.random() };
            EvmLog {
                address: self.token.into(),
                topics: [TRANSFER_TOPIC, word(&self.random.random::<[u8; 20]>()), word(&to)].map(Into::into).into(),
                data: word(&base_units(number).to_be_bytes()).into(),
                transaction_hash: self.random.random::<[u8; 32]>().into(),
                log_index: index as i64,
            }
        });
        let logs = logs.collect();
        let number = self.headers.len();
        let header = BlockHeader {
            number: number as i64,
            hash: const_hex::encode_prefixed(self.random.random::<[u8; 32]>()),
            parent_hash: self.headers.last().map(|parent| parent.hash.clone()).unwrap_or_default(),
            time: wall_clock().max(self.started_at + BLOCK_TIME * number as u32),
        };
        self.headers.push(header.clone());
        let mut all = Batch::new(0);
        self.follower.extend(header, Vec::into(logs), &mut all);
        self.follower.mark_final(number.checked_sub(FINAL_DEPTH).map(|number| self.headers[number].clone()), &mut all);
        self.raw_records(all)
    }

    /// Takes back every block but the first.
    pub fn roll_back(&mut self) -> Batch {
        let mut all = Batch::new(0);
        self.headers.truncate(1);
        self.follower.roll_back(0, &mut all);
        self.raw_records(all)
    }

    fn raw_records(&mut self, mut all: Batch) -> Batch {
        self.follower.flush(&mut all);
        let mut raw = Batch::new(0);
        for record in all.iter().filter(|record| record.keep.is_none()) {
            raw.forward(record.partition.clone(), record.key, record.value.unwrap_or_default());
        }
        raw
    }

    /// Creates and pays `payments` orders, `per_block` at a time.
    pub fn pour(&mut self, log: &dyn Log, payments: usize, per_block: usize) -> anyhow::Result<()> {
        for done in (0..payments).step_by(per_block) {
            let (commands, numbers) = self.create(per_block.min(payments - done));
            append_in_turn(log, &commands)?;
            append_in_turn(log, &self.mine(numbers))?;
        }
        (0..FINAL_DEPTH).try_for_each(|_| append_in_turn(log, &self.mine(0..0)))
    }

    fn address(&self, order: usize) -> [u8; 20] {
        self.addresses[order % self.addresses.len()]
    }
}

/// Both contestants merge their inputs by time, in milliseconds, so no two batches may share one.
pub fn append_in_turn(log: &dyn Log, batch: &Batch) -> anyhow::Result<()> {
    log.append(batch)?;
    std::thread::sleep(Duration::from_millis(1));
    Ok(())
}

fn org_name(org: usize) -> Name {
    if org == 0 { ORG.into() } else { format!("{ORG}-{org}").into() }
}

fn base_units(order: usize) -> u128 {
    5_000_000 + 130 * order as u128
}

fn amount(order: usize) -> Amount {
    Amount::from_base_units(base_units(order), 6)
}

fn word(bytes: &[u8]) -> [u8; 32] {
    let mut word = [0; 32];
    word[32 - bytes.len()..].copy_from_slice(bytes);
    word
}

/// Checks a contestant's output: each order gets its four events, once, in order, with its own amount.
#[derive(Default)]
pub struct Referee {
    events_seen: Vec<u8>,
    pub finalized: usize,
}

impl Referee {
    /// Returns the number of the event's order.
    pub fn check(&mut self, event: &Event) -> anyhow::Result<usize> {
        use EventType::*;
        let Some(change) = &event.change else { bail!("{} has no change of status", event.id) };
        let order: usize = change.merchant_order_id.trim_start_matches("order-").parse()?;
        self.events_seen.resize(self.events_seen.len().max(order + 1), 0);
        let expected = [OrderCreated, Detected, Confirmed, Finalized].get(usize::from(self.events_seen[order]));
        ensure!(expected == Some(&event.kind), "order {order} got {}, not {expected:?}", event.kind);
        let paid = event.transfer.as_ref().map(|transfer| transfer.amount);
        ensure!(
            change.amount == amount(order) && (event.kind == OrderCreated || paid == Some(change.amount)),
            "order {order} has a wrong amount"
        );
        self.events_seen[order] += 1;
        self.finalized += usize::from(event.kind == Finalized);
        Ok(order)
    }
}
