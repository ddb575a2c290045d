//! One shard: orders, matcher and confirmation, decided by one thread and committed in one transaction.

mod addresses;
mod blocks;
mod checkouts;
mod commands;
mod confirmation;
mod endpoints;
mod exceptions;
mod instructions;
mod matcher;
mod orders;
mod pools;
mod recovery;
mod refunds;
mod requests;
mod resolve;
mod rest;
mod turn;

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use stablepipe_schemas::{
    Amount, ChainProgress, ChainRecord, Claims, Contents, Counters, DeathNotice, Endpoint, Event, Instruction,
    ManagedAddress, Name, Order, PaymentException, PaymentLink, Policy, PoolState, Quarantine, Record, Refund,
    RefundTally, RequestKey, Rest, Row, Stray, Timestamp, Topic, Transfer,
};

use self::{
    confirmation::Confirmation, endpoints::Endpoints, exceptions::Exceptions, instructions::Instructions,
    orders::Orders, refunds::Refunds, turn::Turn,
};
use crate::{
    Batch, Fault,
    chains::Chain,
    ports::Message,
    stage::{Applied, Archive, Context, Drain, Flush, Reading, Stage},
    table::Table,
};

#[derive(Clone, Debug)]
pub struct Settings {
    pub chains: Vec<Chain>,
    pub timing: Timing,
    pub auto: Auto,
}

/// `auto` adds a multiple of `step` that is below `limit`.
#[derive(Clone, Copy, Debug)]
pub struct Auto {
    pub step: Amount,
    pub limit: Amount,
}

impl Default for Auto {
    fn default() -> Self {
        Self { step: Amount::from_base_units(1, 6), limit: Amount::CENT }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// How long after its deadline an order can still be paid.
    pub grace: Duration,
    /// How far a chain's or a client's clock may be from ours.
    pub clock_skew: Duration,
    /// How long an unpaid order's six-tuples stay out of use.
    pub quarantine: Duration,
    pub paid_quarantine: Duration,
}

impl Default for Timing {
    fn default() -> Self {
        Self {
            grace: Duration::from_mins(1),
            clock_skew: Duration::from_secs(30),
            quarantine: Duration::from_hours(24),
            paid_quarantine: Duration::from_hours(1),
        }
    }
}

pub struct Engine {
    shard: i32,
    shards: i32,
    counters: Table<Counters>,
    stages: Stages,
}

struct Stages {
    settings: Arc<Settings>,
    orders: Orders,
    instructions: Instructions,
    confirmation: Confirmation,
    exceptions: Exceptions,
    refunds: Refunds,
    endpoints: Endpoints,
    links: Table<PaymentLink>,
    policies: Table<Policy>,
    pool_states: Table<PoolState>,
    claims: Table<Claims>,
    rest: Table<Rest>,
    /// Per chain, the logs of a block whose header is still to come.
    unsealed: HashMap<Name, Contents>,
}

impl Engine {
    pub fn new(settings: Arc<Settings>, shard: i32, shards: i32) -> Self {
        let stages = Stages {
            orders: Orders::new(settings.clone()),
            instructions: Instructions::default(),
            confirmation: Confirmation::new(&settings.chains),
            exceptions: Exceptions::default(),
            refunds: Refunds::default(),
            endpoints: Endpoints::default(),
            links: Table::default(),
            policies: Table::default(),
            pool_states: Table::default(),
            claims: Table::default(),
            rest: Table::default(),
            unsealed: HashMap::default(),
            settings,
        };
        Self { shard, shards, counters: Table::default(), stages }
    }
}

impl Stage for Engine {
    // Addresses come before the instructions that name them.
    const CHANGELOGS: &[Topic] = &[
        Topic::Addresses,
        Topic::Instructions,
        Topic::Orders,
        Topic::Transfers,
        Topic::Exceptions,
        Topic::Refunds,
        Topic::Links,
        Topic::EngineState,
    ];

    const EVENTS: Option<Topic> = Some(Topic::Events);

    fn inputs(&self) -> Vec<Topic> {
        let chains = self.stages.settings.chains.iter().map(|chain| Topic::ChainRaw(chain.name.clone()));
        [Topic::Commands, Topic::EngineRequests].into_iter().chain(chains).collect()
    }

    fn is_open(row: &[u8]) -> Result<bool, Fault> {
        Ok(if Order::is(row) {
            Order::decode(row)?.is_open()
        } else if Transfer::is(row) {
            Transfer::decode(row)?.is_open()
        } else {
            ![
                PaymentException::is,
                RequestKey::is,
                Refund::is,
                RefundTally::is,
                PaymentLink::is,
                Stray::is,
                Endpoint::is,
                DeathNotice::is,
            ]
            .iter()
            .any(|is| is(row))
        })
    }

    fn restore(&mut self, row: &[u8]) -> Result<(), Fault> {
        let stages = &mut self.stages;
        if ManagedAddress::is(row) {
            stages.instructions.addresses.insert(&ManagedAddress::decode(row)?);
        } else if Instruction::is(row) {
            stages.instructions.restore(&Instruction::decode(row)?)?;
        } else if Quarantine::is(row) {
            stages.instructions.restore_quarantine(&Quarantine::decode(row)?)?;
        } else if Order::is(row) {
            stages.orders.table.restore(Order::decode(row)?);
        } else if Transfer::is(row) {
            stages.confirmation.transfers.restore(Transfer::decode(row)?);
        } else if ChainProgress::is(row) {
            stages.confirmation.restore(ChainProgress::decode(row)?);
        } else if Claims::is(row) {
            stages.claims.restore(Claims::decode(row)?);
        } else if Rest::is(row) {
            stages.rest.restore(Rest::decode(row)?);
        } else if Policy::is(row) {
            stages.policies.restore(Policy::decode(row)?);
        } else if PoolState::is(row) {
            stages.pool_states.restore(PoolState::decode(row)?);
        } else {
            self.counters.restore(Counters::decode(row)?);
        }
        Ok(())
    }

    fn recover(&mut self, event: &[u8], archive: &dyn Archive) -> Result<(), Fault> {
        self.stages.recover(Event::decode(event)?, archive)
    }

    fn resume(&mut self) -> Result<(), Fault> {
        let stages = &mut self.stages;
        stages.instructions.addresses.resume();
        stages.confirmation.resume();
        stages.orders.resume(&stages.confirmation.transfers, &stages.instructions);
        Ok(())
    }

    fn awaits(&self, topic: &Topic, at: Timestamp) -> Option<Topic> {
        (matches!(topic, Topic::ChainRaw(_)) && self.stages.has_claim_before(at)).then_some(Topic::EngineRequests)
    }

    fn apply(&mut self, topic: &Topic, message: &Message, context: Context) -> Result<Applied, Fault> {
        self.stages.confirmation.start_clocks(context.now);
        let turn = &mut Turn::new(context, &mut self.counters);
        self.stages.end_rest_if_due(turn);
        let applied = match topic {
            Topic::ChainRaw(chain) => self.stages.on_chain(chain, ChainRecord::decode(&message.value)?, turn),
            Topic::Commands => self.stages.on_command(message, self.shard, self.shards, turn).map(|()| Applied::Fully),
            _ => self.stages.on_request(message, turn).map(|()| Applied::Fully),
        };
        self.stages.instructions.quarantines.write_begun(turn.out);
        applied
    }

    fn flush(&mut self, out: &mut Batch, flush: Flush) {
        self.stages.orders.flush(&mut self.stages.instructions, out, flush);
        self.stages.confirmation.flush(out, flush);
        self.stages.exceptions.table.flush(out, flush);
        self.stages.exceptions.strays.flush(out, flush);
        self.stages.refunds.flush(out);
        self.stages.endpoints.flush(out);
        self.stages.links.flush(out, flush);
        self.stages.policies.flush(out, flush);
        self.stages.pool_states.flush(out, flush);
        self.stages.claims.flush(out, flush);
        self.stages.rest.flush(out, flush);
        self.counters.flush(out, flush);
    }

    fn shed(&mut self, out: &mut Batch) {
        self.stages.orders.flush(&mut self.stages.instructions, out, Flush::Due);
        self.stages.confirmation.transfers.flush(out, Flush::Due);
    }

    fn age_rows(&mut self) {
        self.stages.orders.table.age();
        self.stages.confirmation.transfers.age();
    }

    fn save(&mut self, out: &mut Batch, drain: Drain) -> Result<(), Fault> {
        self.stages.orders.table.save(out, drain)?;
        self.stages.confirmation.transfers.save(out, drain)?;
        self.stages.policies.save(out, drain)?;
        self.stages.pool_states.save(out, drain)?;
        self.stages.claims.save(out, drain)?;
        self.stages.rest.save(out, drain)?;
        self.counters.save(out, drain)
    }

    fn gauges(&self) -> Vec<Reading> {
        let (labels, value) =
            (vec![("shard", self.shard.to_string())], self.stages.orders.table.held_rows().len() as i64);
        let mut readings = vec![Reading { name: "stablepipe_open_orders", labels, value }];
        for counters in self.counters.held_rows() {
            let labels = vec![("org", counters.org.to_string()), ("env", counters.env.to_string())];
            for (level, has_shared) in self.stages.instructions.addresses.levels(&counters.tenant()) {
                let labels = [&labels[..], &[("chain", level.chain.into())]].concat();
                readings.push(Reading {
                    name: "stablepipe_pool_available",
                    labels: labels.clone(),
                    value: level.available,
                });
                let value = if has_shared { 0 } else { level.threshold };
                readings.push(Reading { name: "stablepipe_pool_threshold", labels, value });
            }
            readings.push(Reading { name: "stablepipe_open_exceptions", labels, value: counters.open_exceptions });
        }
        readings
    }
}
