//! Recomputes from the topics and the ledger that no payment is false, lost or doubled, and no event is lost.
//!
//! It can run beside a busy pipeline: it first notes how far each shard had got, and judges nothing later.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use foldhash::{HashMap, HashSet};
use serde::Serialize;
use stablepipe_schemas::{
    Address, Amount, ChainRecord, Contents, DeliveryStatus, Endpoint, Env, Event, EventType, ManagedAddress, Name,
    Order, OrderId, Outcome, PaymentException, Record, Status, StrayId, Stream, Tenant, Timestamp, Topic, Transfer,
    TransferId, TransferStatus,
};

use super::{Bookkeeping, read_all};
use crate::{
    Fault,
    chains::Chain,
    normalizer::movements,
    ports::{End, Log, Message, Partition, Store},
    runtime::{Directory, Job, inputs::read_through, webhooks::Ledger},
};

const MOST_PROBLEMS: usize = 100;
const ROWS_PER_READ: usize = 4096;
/// An import and a block that are closer in time than this may be applied in either order.
const IMPORT_RACE: Duration = Duration::from_mins(1);

#[derive(Debug, Default, schemars::JsonSchema, Serialize)]
#[schemars(rename = "Audit")]
pub struct Report {
    pub is_sound: bool,
    pub orders: usize,
    pub finalized: usize,
    pub transfers: usize,
    /// Final transfers that the raw stream does not hold, such as those that a rescan found.
    pub outside_stream: usize,
    pub events: usize,
    pub delivered: usize,
    pub dead_letters: usize,
    pub waiting: usize,
    pub problem_count: usize,
    /// The first hundred.
    pub problems: Vec<String>,
}

impl Report {
    fn flag(&mut self, problem: String) {
        self.problem_count += 1;
        self.problems.extend((self.problems.len() < MOST_PROBLEMS).then_some(problem));
    }

    fn flag_all(&mut self, problems: Vec<String>) {
        problems.into_iter().for_each(|problem| self.flag(problem));
    }
}

pub struct Auditor<'a> {
    pub log: &'a dyn Log,
    pub store: Arc<dyn Store>,
    pub directory: &'a Directory,
    pub chains: &'a [Chain],
    pub job: &'a Job,
}

struct FinalTransfer {
    outcome: Outcome,
    order: Option<OrderId>,
    tuple: StrayId,
    amount: Amount,
    block: (usize, i64, Timestamp),
    is_in_stream: bool,
}

struct PaidOrder {
    transfer: Option<TransferId>,
    accepted: Vec<TransferId>,
    tuples: Vec<StrayId>,
    window: std::ops::RangeInclusive<Timestamp>,
}

impl Auditor<'_> {
    pub async fn run(&self) -> Result<Report, Fault> {
        let mut report = Report::default();
        for shard in 0..self.log.shards() {
            let books = Bookkeeping::read(self.log, &Partition::new(Topic::EngineState, shard), self.job)?;
            let mut transfers = self.final_transfers(shard, &mut report)?;
            report.transfers += transfers.len();
            for (index, chain) in self.chains.iter().enumerate() {
                self.check_stream(shard, (index, chain), &books, &mut transfers, &mut report)?;
            }
            self.check_orders(shard, &books, &transfers, &mut report)?;
            for (tenant, events) in self.check_events(shard, &books, &mut report)? {
                for endpoint in self.directory.endpoints(&tenant) {
                    self.check_deliveries(&endpoint, &events, &mut report).await?;
                }
            }
        }
        Ok(Report { is_sound: report.problem_count == 0, ..report })
    }

    /// Returns the keys whose last record is a tombstone, which stablepipe never writes to these topics.
    fn each<R: Record>(&self, topic: Topic, shard: i32, mut visit: impl FnMut(R)) -> Result<Vec<String>, Fault> {
        let (partition, mut deleted) = (Partition::new(topic, shard), BTreeSet::new());
        read_all(self.log, &partition, self.job, |Message { offset, key, value, .. }| {
            if value.is_empty() {
                deleted.insert(key);
                return Ok(());
            }
            deleted.remove(&key);
            R::decode(&value)
                .map(&mut visit)
                .map_err(|why| Fault::Halt(format!("{partition} at offset {offset}: {why}")))
        })?;
        Ok(deleted.iter().map(|key| format!("{} was deleted from {partition}", String::from_utf8_lossy(key))).collect())
    }

    fn final_transfers(&self, shard: i32, report: &mut Report) -> Result<HashMap<TransferId, FinalTransfer>, Fault> {
        let mut found = HashMap::default();
        let deleted = self.each(Topic::Transfers, shard, |it: Transfer| {
            let chain = self.chains.iter().position(|chain| chain.name == *it.chain).unwrap_or(usize::MAX);
            let (tuple, block) = (
                StrayId::for_tuple(&it.chain, *it.contract, it.address, it.amount),
                (chain, it.block_number, it.block_time),
            );
            let row = FinalTransfer {
                outcome: it.outcome,
                order: it.payment_order_id,
                tuple,
                amount: it.amount,
                block,
                is_in_stream: false,
            };
            if it.status == TransferStatus::Finalized {
                found.insert(it.id, row)
            } else {
                found.remove(&it.id)
            };
        })?;
        report.flag_all(deleted);
        Ok(found)
    }

    /// Every transfer of a managed address in a final block of the raw stream must be on record as final.
    fn check_stream(
        &self,
        shard: i32,
        (index, chain): (usize, &Chain),
        books: &Bookkeeping,
        transfers: &mut HashMap<TransferId, FinalTransfer>,
        report: &mut Report,
    ) -> Result<(), Fault> {
        let partition = Partition::new(Topic::ChainRaw(chain.name.clone()), 0);
        let finalized = books.chains.get(&chain.name).and_then(|progress| progress.finalized);
        let Some((end, finalized)) = books.position(&partition.topic).zip(finalized) else { return Ok(()) };
        let managed = self.managed(shard, chain.env, &chain.name)?;
        let (mut blocks, mut contents) = (BTreeMap::<i64, Vec<_>>::new(), Contents::default());
        read_through(
            self.log,
            &partition,
            self.log.offsets(&partition, End::Stable)?.start..end,
            self.job,
            |message| {
                let mut record = ChainRecord::decode(&message.value)?;
                record.rollback_to.inspect(|kept| drop(blocks.split_off(&(kept + 1))));
                contents.logs.append(&mut record.logs);
                contents.spl_transfers.append(&mut record.spl_transfers);
                let Some(block) = record.block else { return Ok(()) };
                let is_owed = |address| {
                    let (watched_after, since): &(Option<i64>, Timestamp) = &managed[&address];
                    *since < message.at
                        && watched_after.map_or(*since + IMPORT_RACE < message.at, |after| after < block.number)
                };
                let sides = blocks.entry(block.number).or_default();
                for it in
                    movements(chain, &block, &std::mem::take(&mut contents), |address| managed.contains_key(address))
                {
                    let ids = [(it.inflow_id, it.to), (it.outflow_id, it.from)].into_iter();
                    let may_be = |id: TransferId| (Some(id) == it.outflow_id, managed.contains_key(&it.from));
                    sides.extend(ids.filter_map(|(id, address)| Some((id?, it.amount, is_owed(address), may_be(id?)))));
                }
                Ok(())
            },
        )?;
        for (number, sides) in blocks.range(..=finalized.number) {
            for (id, amount, is_owed, (is_outflow, is_from_managed)) in sides {
                match transfers.get_mut(id) {
                    Some(FinalTransfer { outcome, .. })
                        if (*outcome == Outcome::Outflow) != *is_outflow
                            || (*outcome == Outcome::Internal && !is_from_managed) =>
                    {
                        report.flag(format!("transfer {id} is on record as {outcome}, which it cannot be"))
                    }
                    Some(known) if known.amount == *amount => known.is_in_stream = true,
                    Some(known) => report
                        .flag(format!("transfer {id} is on record as {}, and the chain has {amount}", known.amount)),
                    None if *is_owed => report
                        .flag(format!("transfer {id} in block {number} of {} is not on record as final", chain.name)),
                    None => {}
                }
            }
        }
        let is_outside =
            |it: &&FinalTransfer| it.block.0 == index && it.block.1 <= finalized.number && !it.is_in_stream;
        report.outside_stream += transfers.values().filter(is_outside).count();
        Ok(())
    }

    /// Each address, with the block after which it was imported on this chain, and when it first was on any.
    fn managed(&self, shard: i32, env: Env, chain: &Name) -> Result<HashMap<Address, (Option<i64>, Timestamp)>, Fault> {
        let mut found = HashMap::default();
        self.each(Topic::Addresses, shard, |row: ManagedAddress| {
            if row.env == env {
                let known = found.entry(row.address).or_insert((None, row.created_at));
                *known = (known.0.or(row.watched_after.filter(|_| row.chain == chain)), row.created_at.min(known.1));
            }
        })?;
        Ok(found)
    }

    /// Orders and exceptions are read after the transfers, so they are at least as new.
    fn check_orders(
        &self,
        shard: i32,
        books: &Bookkeeping,
        transfers: &HashMap<TransferId, FinalTransfer>,
        report: &mut Report,
    ) -> Result<(), Fault> {
        let (mut all, mut paid, mut exceptions) = (HashSet::default(), BTreeMap::new(), HashSet::default());
        let deleted = self.each(Topic::Exceptions, shard, |exception: PaymentException| {
            _ = exceptions.insert(exception.transfer.id)
        })?;
        report.flag_all(deleted);
        let deleted = self.each(Topic::Orders, shard, |order: Order| {
            all.insert(order.id);
            if order.status == Status::Finalized {
                let tuples = order
                    .instructions
                    .iter()
                    .map(|it| StrayId::for_tuple(&it.chain, *it.contract, it.address, order.amount));
                let window = order.valid_from..=order.valid_until;
                paid.insert(
                    order.id,
                    PaidOrder {
                        transfer: order.transfer_id,
                        tuples: tuples.collect(),
                        accepted: order.accepted.into(),
                        window,
                    },
                );
            } else if paid.remove(&order.id).is_some() {
                report.flag(format!("order {} was finalized, and is now {}", order.id, order.status));
            }
        })?;
        report.flag_all(deleted);
        (report.orders, report.finalized) = (report.orders + all.len(), report.finalized + paid.len());

        let is_settled = |transfer: &FinalTransfer| {
            let mark = self.chains.get(transfer.block.0).and_then(|chain| books.chains.get(&chain.name)?.finalized);
            mark.is_some_and(|mark| transfer.block.1 <= mark.number)
        };
        for (id, transfer) in transfers.iter().filter(|(_, transfer)| is_settled(transfer)) {
            let pays =
                || transfer.order.and_then(|order| paid.get(&order)).is_some_and(|order| order.transfer == Some(*id));
            match transfer.outcome {
                Outcome::Payment if !pays() => {
                    report.flag(format!("transfer {id} is a final payment, and finalized no order"))
                }
                Outcome::Exception if !exceptions.contains(id) => {
                    report.flag(format!("transfer {id} lacks its exception"))
                }
                Outcome::Dust if transfer.amount >= Amount::CENT => {
                    report.flag(format!("transfer {id} is too large for dust"))
                }
                _ => {}
            }
        }
        // And now the transfers must be at least as new as the orders.
        let transfers = self.final_transfers(shard, &mut Report::default())?;
        for (id, order) in paid {
            let is_paid =
                order.transfer.and_then(|by| Some((by, transfers.get(&by)?))).is_some_and(|(by, transfer)| {
                    let is_exact = order.tuples.contains(&transfer.tuple) && order.window.contains(&transfer.block.2);
                    transfer.order == Some(id)
                        && (order.accepted.contains(&by) || (transfer.outcome == Outcome::Payment && is_exact))
                });
            if !is_paid {
                report.flag(format!("order {id} is finalized, and no final transfer pays it"));
            }
        }
        Ok(())
    }

    /// Returns each tenant's events that the topic still holds.
    fn check_events(
        &self,
        shard: i32,
        books: &Bookkeeping,
        report: &mut Report,
    ) -> Result<BTreeMap<Tenant, Vec<(i64, EventType)>>, Fault> {
        let (mut by_tenant, mut finalized) = (BTreeMap::<Tenant, Vec<(i64, _)>>::new(), HashSet::default());
        self.each(Topic::Events, shard, |event: Event| {
            report.events += 1;
            let events = by_tenant.entry(event.tenant()).or_default();
            if let Some((last, _)) = events.last().filter(|(last, _)| last + 1 != event.sequence) {
                report.flag(format!("the events of {} go from {last} to {}", event.tenant(), event.sequence));
            }
            events.push((event.sequence, event.kind));
            if let Some(order) =
                event.payment_order_id.filter(|order| event.kind == EventType::Finalized && !finalized.insert(*order))
            {
                report.flag(format!("order {order} was finalized twice"));
            }
        })?;
        for (tenant, events) in &by_tenant {
            let (count, last) = (books.counters.get(tenant).map_or(0, |it| it.events), events[events.len() - 1].0);
            if last + 1 < count {
                report.flag(format!("the events of {tenant} end at {last}, and there were {count}"));
            }
        }
        self.directory.catch_up(std::time::Instant::now())?;
        Ok(by_tenant)
    }

    /// A sender never looks below its floor again, so all that it owed there must have ended.
    async fn check_deliveries(
        &self,
        endpoint: &Endpoint,
        events: &[(i64, EventType)],
        report: &mut Report,
    ) -> Result<(), Fault> {
        let ledger = Ledger::new(self.store.clone(), endpoint);
        let (floor, first) = (ledger.standing(endpoint).await?.floors[0], ledger.first_kept(Stream::Events).await?);
        let owed = events.iter().filter(|(sequence, kind)| *sequence >= first && endpoint.is_owed(*sequence, *kind));
        for sequences in owed.map(|(sequence, _)| *sequence).collect::<Vec<_>>().chunks(ROWS_PER_READ) {
            let mut parcels = ledger.read(Stream::Events, sequences).await?.into_iter().peekable();
            for sequence in sequences {
                let parcel = parcels.next_if(|parcel| parcel.slot.number == *sequence);
                match parcel.as_ref().and_then(|parcel| parcel.recorded.as_ref()).map(|recorded| recorded.status) {
                    Some(DeliveryStatus::Succeeded) => report.delivered += 1,
                    Some(DeliveryStatus::DeadLetter) => report.dead_letters += 1,
                    _ if parcel.is_some_and(|parcel| parcel.is_own_failure()) => {}
                    _ if *sequence >= floor => report.waiting += 1,
                    _ if *sequence < ledger.first_kept(Stream::Events).await? => {}
                    _ => report.flag(format!(
                        "event {sequence} of {} is neither delivered to {} nor waiting",
                        endpoint.tenant(),
                        endpoint.id
                    )),
                }
            }
        }
        Ok(())
    }
}
