//! One engine shard and its chains in memory, driven as a merchant and a payer would.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use stablepipe_pipeline::{
    Batch, Fault, Keep, Outgoing,
    chains::{self, Chain, Threshold, Tier},
    engine::{Engine, Settings, Timing},
    follower::Follower,
    normalizer::TRANSFER_TOPIC,
    ports::Message,
    stage::{Archive, Context, Flush, Stage},
};
use stablepipe_schemas::*;

pub const BASE: &str = "base";
pub const ETHEREUM: &str = "ethereum";
pub const CONFIRMED_DEPTH: usize = 3;
pub const SAFE_DEPTH: usize = 6;
pub const FINAL_DEPTH: usize = 10;
pub const STRANGER: Address = Address::Evm([0xee; 20]);

pub fn address(number: u8) -> Address {
    Address::Evm([number; 20])
}

pub fn tenant(org: &str) -> Tenant {
    Tenant { org: org.into(), env: Env::Live }
}

pub fn minutes(count: u64) -> Duration {
    Duration::from_mins(count)
}

/// A transaction with one transfer in it.
#[derive(Clone, Debug, PartialEq)]
pub struct Payment {
    pub chain: Name,
    pub asset: Name,
    pub from: Address,
    pub to: Address,
    pub amount: Amount,
    pub tx: u64,
}

pub struct Network {
    pub chain: Chain,
    pub blocks: Vec<(BlockHeader, Vec<Payment>)>,
    follower: Follower,
}

/// What a changelog holds after compaction.
#[derive(Default)]
pub struct Rows(pub BTreeMap<(Topic, Vec<u8>), (Keep, Vec<u8>)>);

impl Archive for Rows {
    fn closed_row(&self, topic: &Topic, key: &[u8]) -> Result<Option<Vec<u8>>, Fault> {
        let row = self.0.get(&(topic.clone(), key.to_vec()));
        Ok(row.filter(|(keep, _)| *keep == Keep::Closed).map(|(_, value)| value.clone()))
    }
}

pub struct Shop {
    pub now: Timestamp,
    pub networks: BTreeMap<Name, Network>,
    pub rows: Rows,
    pub events: Vec<Event<'static>>,
    /// Replies, answers and forwarded commands.
    pub sent: Vec<(stablepipe_pipeline::ports::Partition, Vec<u8>)>,
    /// While set, chain records share one transaction.
    pub defers_commits: bool,
    pub sheds: bool,
    pub flush: Flush,
    /// How many events the rows are known to reflect, and how many there were when rows last aged.
    events_flushed: usize,
    events_aged: usize,
    settings: Arc<Settings>,
    shards: i32,
    engine: Engine,
    out: Batch,
    saved_open: BTreeMap<(Topic, Vec<u8>), Vec<u8>>,
    serial: u64,
}

impl Shop {
    /// With three single addresses on Base.
    pub fn open() -> Self {
        let mut shop = Self::empty(1);
        shop.import("acme", BASE, AddressMode::Single, &[1, 2, 3]);
        shop
    }

    /// Amounts from 1,000 are confirmed at the safe mark.
    pub fn empty(shards: i32) -> Self {
        let tiers = vec![
            Tier { from_amount: Amount::ZERO, threshold: Threshold::Blocks(CONFIRMED_DEPTH) },
            Tier { from_amount: "1000".parse().unwrap(), threshold: Threshold::Safe },
        ];
        let chain = |name| Chain { tiers: tiers.clone(), ..chains::built_in(name).unwrap() };
        Self::with_chains(
            vec![chain(BASE), chain(ETHEREUM), chains::built_in("bsc").unwrap(), chains::built_in("arbitrum").unwrap()],
            shards,
        )
    }

    fn with_chains(chains: Vec<Chain>, shards: i32) -> Self {
        let network = |chain: &Chain| {
            let follower = Follower::starting_at(chain.name.clone(), 0);
            (chain.name.clone(), Network { chain: chain.clone(), blocks: Vec::new(), follower })
        };
        let networks = chains.iter().map(network).collect();
        let settings = Arc::new(Settings { chains, timing: Timing::default(), auto: Default::default() });
        Self {
            now: "2027-01-01T00:00:00Z".parse().unwrap(),
            networks,
            rows: Rows::default(),
            events: Vec::new(),
            sent: Vec::new(),
            defers_commits: false,
            sheds: false,
            flush: Flush::All,
            events_flushed: 0,
            events_aged: 0,
            engine: Engine::new(settings.clone(), 0, shards),
            settings,
            shards,
            out: Batch::new(0),
            saved_open: BTreeMap::new(),
            serial: 0,
        }
    }

    pub fn try_apply(&mut self, topic: Topic, value: Vec<u8>) -> Result<(), Fault> {
        let message = Message { offset: 0, at: self.now, key: Vec::new(), value };
        let context = Context { archive: &self.rows, out: &mut self.out, now: self.now };
        self.engine.apply(&topic, &message, context)?;
        if !(self.defers_commits && matches!(topic, Topic::ChainRaw(_))) {
            self.commit();
        } else if self.sheds {
            self.engine.shed(&mut self.out);
            self.send();
        }
        Ok(())
    }

    pub fn commit(&mut self) {
        self.engine.flush(&mut self.out, self.flush);
        if self.send().is_full() {
            self.commit();
        } else if self.flush == Flush::All {
            self.events_flushed = self.events.len();
        }
    }

    fn send(&mut self) -> Batch {
        let out = std::mem::take(&mut self.out);
        for record in out.iter() {
            let (key, value) =
                ((record.partition.topic.clone(), record.key.to_vec()), record.value.unwrap_or_default().to_vec());
            self.checkpoint_sees(&record);
            match record.keep {
                Some(Keep::Dropped) => drop(self.rows.0.remove(&key)),
                Some(Keep::Deleted) => assert!(self.rows.0.remove(&key).is_some(), "a tombstone follows its row"),
                Some(keep) => {
                    assert_eq!(
                        Engine::is_open(&value).unwrap(),
                        !keep.is_closed(),
                        "a restore sorts rows as the stage did"
                    );
                    self.rows.0.insert(key, (if keep.is_closed() { Keep::Closed } else { Keep::Open }, value));
                }
                None if key.0 == Topic::Events => self.events.push(Event::decode(&value).unwrap()),
                None => self.sent.push((record.partition.clone(), value)),
            }
        }
        out
    }

    pub fn age_rows(&mut self) {
        self.engine.age_rows();
        self.commit();
        self.events_flushed = self.events_flushed.max(std::mem::replace(&mut self.events_aged, self.events.len()));
    }

    fn checkpoint_sees(&mut self, record: &Outgoing) {
        let key = (record.partition.topic.clone(), record.key.to_vec());
        match record.keep {
            Some(Keep::Open) => drop(self.saved_open.insert(key, record.value.unwrap().to_vec())),
            Some(Keep::Closed | Keep::Deleted | Keep::Dropped) => drop(self.saved_open.remove(&key)),
            Some(Keep::Passing | Keep::Passed) | None => {}
        }
    }

    fn open_rows(&self) -> BTreeMap<(Topic, Vec<u8>), Vec<u8>> {
        self.rows
            .0
            .iter()
            .filter(|(_, (keep, _))| *keep == Keep::Open)
            .map(|(key, (_, row))| (key.clone(), row.clone()))
            .collect()
    }

    /// A checkpoint must hold exactly the changelog's open rows.
    pub fn checkpoint(&mut self) {
        self.flush = Flush::All;
        self.commit();
        let mut out = Batch::new(0);
        self.engine.save(&mut out, &mut |_| Ok(())).unwrap();
        out.iter().for_each(|record| self.checkpoint_sees(&record));
        assert!(self.saved_open == self.open_rows());
    }

    /// A new engine, from the changelog and the recent events.
    pub fn restart(&mut self) {
        self.commit();
        (self.saved_open, self.events_aged) = (self.open_rows(), 0);
        self.engine = Engine::new(self.settings.clone(), 0, self.shards);
        for topic in Engine::CHANGELOGS {
            for (_, row) in self.saved_open.iter().filter(|(key, _)| key.0 == *topic) {
                self.engine.restore(row).unwrap();
            }
        }
        for event in &self.events[self.events_flushed.saturating_sub(5)..] {
            self.engine.recover(&event.encode(), &self.rows).unwrap();
        }
        self.engine.resume().unwrap();
    }

    pub fn holds_blocks(&self) -> bool {
        self.engine.awaits(&Topic::ChainRaw(BASE.into()), self.now).is_some()
    }

    pub fn all<R: Row>(&self) -> Vec<R> {
        self.rows.0.values().filter(|(_, row)| R::is(row)).map(|(_, row)| R::decode(row).unwrap()).collect()
    }

    pub fn request<T: serde::de::DeserializeOwned>(&mut self, org: &str, action: Action) -> Result<T, Refusal> {
        self.tell(org, action);
        Answer::decode(&self.sent.pop().unwrap().1).unwrap().open().unwrap()
    }

    pub fn tell(&mut self, org: &str, action: Action) {
        let request = Request { request_id: "r".into(), org: org.into(), env: Env::Live, action };
        self.try_apply(Topic::EngineRequests, request.encode()).unwrap();
    }

    pub fn import(&mut self, org: &str, chain: &str, mode: AddressMode, numbers: &[u8]) -> usize {
        let new = |number: &u8| NewAddress { chain: chain.into(), address: address(*number), label: None };
        let import =
            ImportAddresses { mode, addresses: numbers.iter().map(new).collect(), source: None, is_refill: false };
        self.request::<Vec<ManagedAddress>>(org, Action::ImportAddresses(import)).unwrap().len()
    }

    /// The exception of the payment's transfer.
    pub fn exception_of(&self, payment: &Payment) -> Option<PaymentException> {
        let tx_hash = format!("0x{:064x}", payment.tx);
        self.all::<PaymentException>().into_iter().find(|exception| *exception.transfer.tx_hash == tx_hash)
    }

    pub fn resolve(&mut self, resolution: ResolutionKind, payments: &[&Payment]) -> Result<PaymentException, Refusal> {
        self.commit();
        let mut with: Vec<_> = payments
            .iter()
            .map(|payment| self.exception_of(payment).map(|it| it.id.to_string()).unwrap_or_default())
            .collect();
        let first = with.remove(0);
        self.request(
            "acme",
            Action::Resolve(first, Resolve { resolution, by: "ann".into(), note: None, payment_order_id: None, with }),
        )
    }

    pub fn command(
        &mut self,
        org: &str,
        create: Option<CreateOrder>,
        cancel: Option<CancelOrder>,
    ) -> Result<Order, Refusal> {
        let command = Command { request_id: "r".into(), org: org.into(), env: "live".into(), create, cancel };
        self.try_apply(Topic::Commands, command.encode()).unwrap();
        let reply = Reply::decode(&self.sent.pop().unwrap().1).unwrap();
        reply.order.ok_or_else(|| reply.refusal.unwrap())
    }

    /// For USDC on Base, due in ten minutes.
    pub fn wish(&mut self, amount: &str) -> CreateOrder {
        CreateOrder {
            merchant_order_id: format!("order-{}", self.next_serial()),
            idempotency_key: None,
            amount: amount.into(),
            amount_mode: "exact".into(),
            accepted_assets: pairs(&[(BASE, "USDC")]),
            expires_at: self.now + minutes(10),
            metadata: None,
            address: None,
        }
    }

    pub fn create(&mut self, wish: CreateOrder) -> Result<Order, Refusal> {
        self.command("acme", Some(wish), None)
    }

    pub fn order_with(&mut self, amount: &str, change: impl FnOnce(&mut CreateOrder)) -> Result<Order, Refusal> {
        let mut wish = self.wish(amount);
        change(&mut wish);
        self.create(wish)
    }

    pub fn order(&mut self, amount: &str) -> Order {
        self.order_with(amount, |_| {}).unwrap()
    }

    pub fn cancel(&mut self, order: &Order) -> Result<Order, Refusal> {
        self.command(&order.org, None, Some(CancelOrder { id: order.id.to_string() }))
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// What the order's instruction `index` asks for.
    pub fn payment(&mut self, order: &Order, index: usize) -> Payment {
        let PaymentInstruction { chain, asset, address, .. } = order.instructions[index].clone();
        let (chain, asset) = ((*chain).clone(), (*asset).clone());
        Payment { chain, asset, from: STRANGER, to: address, amount: order.amount, tx: self.next_serial() }
    }

    pub fn pay(&mut self, order: &Order) -> Payment {
        self.pay_with(order, |_| {})
    }

    pub fn pay_with(&mut self, order: &Order, change: impl FnOnce(&mut Payment)) -> Payment {
        let mut payment = self.payment(order, 0);
        change(&mut payment);
        self.include(&payment);
        payment
    }

    pub fn include(&mut self, payment: &Payment) {
        self.mine_with(&payment.chain, vec![payment.clone()]);
    }

    pub fn mine_with(&mut self, chain: &str, payments: Vec<Payment>) {
        self.now = self.now + Duration::from_secs(2);
        self.mine_at(chain, self.now, payments);
    }

    pub fn mine_at(&mut self, chain: &str, time: Timestamp, payments: Vec<Payment>) {
        let hash = format!("0x{:064x}", self.next_serial());
        self.publish(chain, |Network { chain, blocks, follower }, out| {
            let parent_hash = blocks.last().map(|(parent, _)| parent.hash.clone()).unwrap_or_default();
            let header = BlockHeader { number: blocks.len() as i64, hash, parent_hash, time };
            follower.extend(
                header.clone(),
                payments.iter().zip(0..).map(|(payment, index)| log(chain, payment, index)).collect::<Vec<_>>().into(),
                out,
            );
            blocks.push((header, payments));
            let below = |depth| blocks.iter().nth_back(depth).map(|(header, _)| header.clone());
            follower.mark_safe(below(SAFE_DEPTH));
            follower.mark_final(below(FINAL_DEPTH), out);
        });
    }

    pub fn mine(&mut self, chain: &str, blocks: usize) {
        (0..blocks).for_each(|_| self.mine_with(chain, Vec::new()));
    }

    pub fn mine_until_final(&mut self) {
        self.mine(BASE, FINAL_DEPTH + 1);
    }

    pub fn wait(&mut self, span: Duration) {
        self.now = self.now + span;
    }

    /// Drops the last blocks that are not final, and returns their payments.
    pub fn roll_back(&mut self, chain: &str, blocks: usize) -> Vec<Payment> {
        let mut lost = Vec::new();
        self.publish(chain, |network, out| {
            let kept = (network.blocks.len() as i64 - 1 - blocks as i64)
                .max(network.follower.cursor().finalized.unwrap_or(-1));
            network.follower.roll_back(kept, out);
            lost.extend(network.blocks.drain((kept + 1) as usize..).flat_map(|(_, payments)| payments));
        });
        lost
    }

    pub fn reorg_out(&mut self, payment: &Payment) {
        let blocks = &self.networks[&payment.chain].blocks;
        let depth = 1 + blocks.iter().rev().position(|(_, payments)| payments.contains(payment)).unwrap();
        assert!(self.roll_back(&payment.chain, depth).contains(payment));
    }

    fn publish(&mut self, chain: &str, change: impl FnOnce(&mut Network, &mut Batch)) {
        let (network, mut out) = (self.networks.get_mut(chain).unwrap(), Batch::new(0));
        change(network, &mut out);
        network.follower.flush(&mut out);
        for record in out.iter().filter(|record| record.keep.is_none()) {
            self.try_apply(record.partition.topic.clone(), record.value.unwrap().to_vec()).unwrap();
        }
    }

    pub fn history(&self, order: &Order) -> Vec<Status> {
        let events = self.events.iter().filter(|event| event.payment_order_id == Some(order.id));
        events.filter_map(|event| event.change.as_ref()).map(|change| change.to_status).collect()
    }

    /// The kind and order of each exception, oldest first.
    pub fn exceptions(&self) -> Vec<(ExceptionKind, Option<OrderId>)> {
        let mut all = self.all::<PaymentException>();
        all.sort_by_key(|exception| exception.number);
        all.iter().map(|exception| (exception.kind, exception.transfer.payment_order_id)).collect()
    }
}

pub fn pairs(pairs: &[(&str, &str)]) -> Vec<AcceptedAsset> {
    pairs.iter().map(|&(chain, asset)| AcceptedAsset { chain: chain.into(), asset: asset.into() }).collect()
}

pub fn word(bytes: &[u8]) -> [u8; 32] {
    let mut word = [0; 32];
    word[32 - bytes.len()..].copy_from_slice(bytes);
    word
}

pub fn log(chain: &Chain, payment: &Payment, log_index: i64) -> EvmLog {
    let token = chain.token(&payment.asset).unwrap();
    let Address::Evm(contract) = token.contract else { panic!("logs are EVM's") };
    EvmLog {
        address: contract.into(),
        topics: [TRANSFER_TOPIC.into(), word(payment.from.bytes()).into(), word(payment.to.bytes()).into()].into(),
        data: word(&payment.amount.base_units(token.decimals).unwrap().to_be_bytes()).into(),
        transaction_hash: word(&payment.tx.to_be_bytes()).into(),
        log_index,
    }
}

pub fn usd(text: &str) -> Amount {
    text.parse().unwrap()
}
