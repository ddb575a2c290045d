//! Merchants and their operators. They write to the topics as any client would, and keep a diary for the model.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, ensure};
use futures_util::future::{join, try_join_all};
use stablepipe_pipeline::{
    Batch,
    chains::Chain,
    ports::{Partition, wall_clock},
};
use stablepipe_schemas::*;

use crate::{payer, world::World};

#[derive(Default)]
pub struct Diary {
    pub owners: BTreeMap<(Env, Address), Tenant>,
    pub endpoints: Vec<Endpoint>,
    pub deals: Vec<Deal>,
    /// The transactions whose exceptions an operator tried to accept.
    pub accepted: Vec<u64>,
    /// How often each command was sent.
    pub commands: BTreeMap<String, usize>,
    serial: u64,
}

/// An order that was acknowledged.
pub struct Deal {
    pub order: Order,
    pub asked_at: Timestamp,
    pub deadline: Timestamp,
    pub is_canceled: bool,
    /// The transactions of its own payer.
    pub transactions: Vec<u64>,
}

impl World {
    pub fn serial(&self) -> u64 {
        let serial = &mut self.diary.borrow_mut().serial;
        *serial += 1;
        *serial
    }
}

pub fn address(family: Family, number: u64) -> Address {
    let mut word = [0xaa; 32];
    word[24..].copy_from_slice(&number.to_be_bytes());
    family.address_in(&word)
}

struct Merchant<'a> {
    world: &'a World,
    tenant: Tenant,
    chains: Vec<&'a Chain>,
    /// Its addresses are numbered from here. A sandbox has those of another org's live environment.
    first_address: u64,
}

pub async fn trade(world: &World) -> anyhow::Result<()> {
    let tenants =
        [("acme", Env::Live, 100), ("bolt", Env::Live, 200), ("bolt", Env::Sandbox, 100), ("cove", Env::Live, 300)];
    let merchants = tenants.map(|(org, env, first_address)| {
        let chains = world.networks.iter().map(|network| &network.chain).filter(|chain| chain.env == env).collect();
        Merchant { world, tenant: Tenant { org: org.into(), env }, chains, first_address }
    });
    try_join_all(merchants.iter().map(Merchant::open)).await?;
    let deals = merchants.iter().flat_map(|it| (0..world.fate.roll(1..20)).map(|number| it.deal(number)));
    let (deals, ()) = join(try_join_all(deals), operate(&merchants)).await;
    deals.map(drop)
}

/// Accepts some exceptions, whether or not that is wise.
async fn operate(merchants: &[Merchant<'_>]) {
    let world = merchants[0].world;
    for _ in 0..world.fate.roll(0..8) {
        world.fate.sleep("operator", world.fate.span(50)).await;
        let exceptions = world.servers.cluster.records::<PaymentException>(Topic::Exceptions);
        let Some((_, exception)) = exceptions.get(world.fate.roll(0..=exceptions.len())) else { continue };
        world.diary.borrow_mut().accepted.push(payer::transaction_of(&exception.transfer));
        let resolve = Resolve {
            resolution: ResolutionKind::Accept,
            by: "operator".into(),
            note: None,
            payment_order_id: None,
            with: Vec::new(),
        };
        let owner = merchants.iter().find(|it| it.tenant == exception.transfer.tenant()).expect("there are no others");
        owner.ask(Topic::EngineRequests, Action::Resolve(exception.id.to_string(), resolve)).await;
    }
}

impl Merchant<'_> {
    fn home(&self, topic: Topic) -> Partition {
        Partition::new(topic, self.tenant.shard(self.world.servers.cluster.shards))
    }

    fn append(&self, partition: Partition, record: &impl Record) {
        let mut batch = Batch::default();
        batch.send_to(partition, "", record);
        self.world.servers.cluster.edit().append(&batch);
    }

    async fn ask(&self, topic: Topic, action: Action) -> Answer {
        let request_id = self.world.serial().to_string();
        self.append(
            self.home(topic),
            &Request { request_id: request_id.clone(), ..Request::unawaited(&self.tenant, action) },
        );
        let answer = self.world.servers.cluster.find(&self.home(Topic::EngineAnswers), &request_id).await;
        self.world.fate.sleep(request_id, Duration::ZERO).await;
        answer
    }

    /// `at_home` is the tenant's own partition, which other partitioners miss.
    async fn command(&self, create: Option<CreateOrder>, cancel: Option<CancelOrder>, at_home: bool) -> Reply {
        let (world, request_id) = (self.world, self.world.serial().to_string());
        let (org, env) = (self.tenant.org.clone(), self.tenant.env.as_str().into());
        let command = Command { request_id: request_id.clone(), org, env, create, cancel };
        let anywhere = Partition::new(Topic::Commands, world.fate.roll(0..world.servers.cluster.shards));
        let copies = if world.fate.strikes("duplicate commands", 0.15) { 2 } else { 1 };
        (0..copies)
            .for_each(|_| self.append(if at_home { self.home(Topic::Commands) } else { anywhere.clone() }, &command));
        world.diary.borrow_mut().commands.insert(request_id.clone(), copies);
        let reply = world.servers.cluster.find(&self.home(Topic::Replies), &request_id).await;
        world.fate.sleep(request_id, Duration::ZERO).await;
        reply
    }

    async fn import(&self, mode: AddressMode, numbers: std::ops::Range<u64>) -> anyhow::Result<()> {
        let new = |(chain, number): (&&Chain, u64)| NewAddress {
            chain: chain.name.clone(),
            address: address(chain.family, number),
            label: None,
        };
        let addresses: Vec<_> =
            self.chains.iter().flat_map(|chain| numbers.clone().map(move |number| new((chain, number)))).collect();
        let import = ImportAddresses { mode, addresses: addresses.clone(), source: None, is_refill: false };
        let answer = self.ask(Topic::ControlRequests, Action::ImportAddresses(import)).await;
        let is_granted = answer.open::<Vec<ManagedAddress>>()?.is_ok();
        addresses.iter().filter(|_| is_granted).try_for_each(|new| self.own(new.address))
    }

    fn own(&self, address: Address) -> anyhow::Result<()> {
        let former = self.world.diary.borrow_mut().owners.insert((self.tenant.env, address), self.tenant.clone());
        ensure!(former.is_none_or(|former| former == self.tenant), "promise 6: {address} was given to two orgs");
        Ok(())
    }

    async fn open(&self) -> anyhow::Result<()> {
        let (fate, first) = (&self.world.fate, self.first_address);
        fate.sleep(&self.tenant, Duration::ZERO).await;
        // Everyone wants this one.
        self.import(AddressMode::Single, 1..2).await?;
        self.import(AddressMode::Single, first..first + fate.roll(1..6)).await?;
        self.import(AddressMode::Shared, first + 10..first + 11).await?;
        for types in [Vec::new(), vec![EventType::Finalized, EventType::ExceptionOpened]] {
            let endpoint = Endpoint {
                id: EndpointId::of(&[&self.world.serial().to_be_bytes()]),
                org: self.tenant.org.clone(),
                env: self.tenant.env,
                url: String::new(),
                description: None,
                redact_metadata: false,
                subscriptions: vec![Subscription { from_sequence: 0, types }],
                secrets: Vec::new(),
                created_at: wall_clock(),
                enabled_at: wall_clock(),
                disabled_at: None,
                disabled_reason: None,
                deleted_before: None,
                replays: 0,
            };
            let created = self.ask(Topic::EngineRequests, Action::CreateEndpoint(endpoint)).await.open()?;
            self.world.diary.borrow_mut().endpoints.push(created.ok().context("an endpoint was refused")?);
        }
        Ok(())
    }

    fn wish(&self, number: u64) -> CreateOrder {
        let fate = &self.world.fate;
        let pair = |_| {
            let chain = fate.pick(&self.chains);
            let assets: Vec<_> = ASSETS.into_iter().filter(|asset| chain.token(asset).is_some()).collect();
            (chain.name.clone(), *fate.pick(&assets))
        };
        let pairs: std::collections::BTreeSet<_> = (0..fate.roll(1..4)).map(pair).collect();
        CreateOrder {
            merchant_order_id: format!("order-{number}"),
            idempotency_key: fate.chance(0.3).then(|| format!("key-{number}")),
            amount: fate.roll(10..14).to_string().into(),
            amount_mode: (*fate.pick(&["exact", "auto"])).into(),
            accepted_assets: pairs
                .into_iter()
                .map(|(chain, asset)| AcceptedAsset { chain, asset: asset.into() })
                .collect(),
            expires_at: wall_clock() + Duration::from_secs(10) + fate.span(60),
            metadata: None,
            address: None,
        }
    }

    async fn deal(&self, number: u64) -> anyhow::Result<()> {
        let (world, fate) = (self.world, &self.world.fate);
        fate.sleep((&self.tenant, number), fate.span(150)).await;
        let (mut wish, asked_at, mut transactions) = (self.wish(number), wall_clock(), Vec::new());
        let reply = if fate.chance(0.15) {
            // A processor that chooses the address can show it to the payer before any reply.
            wish.accepted_assets.truncate(1);
            let chain = &world.network(&wish.accepted_assets[0].chain).chain;
            let own = address(chain.family, 1000 * self.first_address + world.serial());
            (wish.address, wish.amount_mode) = (Some(own.to_string()), "exact".into());
            self.own(own)?;
            let contract = chain.token(&wish.accepted_assets[0].asset).context("it was picked from these")?.contract;
            transactions.push(payer::send(world, chain, contract, own, wish.amount.parse()?, 1));
            self.command(Some(wish.clone()), None, true).await
        } else {
            self.command(Some(wish.clone()), None, fate.chance(0.7)).await
        };
        let Some(order) = reply.order else {
            let is_fair = wish.address.is_none()
                && reply.refusal.as_ref().is_some_and(|it| it.code == RefusalCode::NoAvailableAddress);
            ensure!(is_fair, "{wish:?} got {:?}", reply.refusal);
            return Ok(());
        };
        fate.trace(format_args!(
            "{} has {} for {} until {}: {:?}",
            self.tenant, order.id, order.amount, order.valid_until, order.instructions
        ));
        let paying = async {
            if transactions.is_empty() {
                transactions = payer::visit(world, &order).await;
            }
        };
        let ((), is_canceled) = join(paying, self.follow_up(&wish, &order)).await;
        let deal = Deal { is_canceled: is_canceled?, order, asked_at, deadline: wish.expires_at, transactions };
        world.diary.borrow_mut().deals.push(deal);
        Ok(())
    }

    /// Returns whether it asked to cancel the order.
    async fn follow_up(&self, wish: &CreateOrder, order: &Order) -> anyhow::Result<bool> {
        let (fate, id) = (&self.world.fate, order.id);
        let read = self.ask(Topic::EngineRequests, Action::GetOrder(id.to_string())).await.open::<Order>()?;
        ensure!(
            read.is_ok_and(|read| read.as_created() == *order),
            "promise 8: {id} cannot be read as it was acknowledged"
        );
        fate.sleep(("follow-up", id), fate.span(90)).await;
        if fate.chance(0.3) {
            let again = self.command(Some(wish.clone()), None, fate.chance(0.7)).await;
            ensure!(again.order.as_ref() == Some(order), "promise 3: a retry of {id} got {again:?}");
        }
        let cancels = fate.chance(0.2);
        if cancels {
            self.command(None, Some(CancelOrder { id: id.to_string() }), fate.chance(0.7)).await;
        }
        Ok(cancels)
    }
}
