//! Everything that one seed runs on, and the jobs of stablepipe in it.

use std::{cell::RefCell, sync::Arc, time::Duration};

use futures_util::future::{Either, select};
use parking_lot::Mutex;
use stablepipe_pipeline::{
    Fault,
    chains::{self, Chain, Threshold, Tier},
    control::Control,
    engine::{Auto, Engine, Settings, Timing},
    lane::Rules,
    ports::{Node, Ports},
    runtime::{Directory, Job, Nodes, Source, StatusBoard, run_producer, run_projector, run_stage, webhooks::Sink},
};
use stablepipe_schemas::{Amount, Timestamp};
use tokio::task::JoinSet;

use crate::{
    chain::Network,
    disk::Drive,
    fate::Fate,
    log::{Cluster, Connection},
    merchant::Diary,
    node::Rpc,
    process::{Life, keep_running},
    receiver::{Inboxes, Post},
    store::{Session, Tables},
};

pub const TIMING: Timing = Timing {
    grace: Duration::from_secs(10),
    clock_skew: Duration::from_secs(30),
    quarantine: Duration::from_secs(90),
    paid_quarantine: Duration::from_secs(40),
};
const RETRY_SECONDS: [u64; 4] = [1, 3, 8, 20];

pub struct World {
    pub fate: Arc<Fate>,
    pub networks: Vec<Arc<Network>>,
    pub servers: Servers,
    pub diary: RefCell<Diary>,
}

#[derive(Clone)]
pub struct Servers {
    pub cluster: Arc<Cluster>,
    pub tables: Arc<Tables>,
    pub inboxes: Arc<Mutex<Inboxes>>,
}

/// One life of a job, and what it can reach.
pub struct Process {
    pub life: Arc<Life>,
    pub ports: Ports,
    pub store: Arc<Session>,
    servers: Servers,
}

impl Servers {
    pub fn connect(&self, life: Arc<Life>, drive: Drive) -> Process {
        let log = Arc::new(Connection { cluster: self.cluster.clone(), life: life.clone() });
        Process {
            ports: Ports { log, disk: Arc::new(drive), deployment_id: "simulated".into() },
            store: Arc::new(Session { tables: self.tables.clone(), life: life.clone(), last_read: Mutex::default() }),
            servers: self.clone(),
            life,
        }
    }
}

impl World {
    pub fn new(fate: Arc<Fate>) -> Self {
        let thresholds = [
            Threshold::Blocks(1),
            Threshold::Blocks(3),
            Threshold::Age(Duration::from_secs(8)),
            Threshold::Safe,
            Threshold::Finalized,
        ];
        let network = |name| {
            let tier = |from_amount| Tier { from_amount, threshold: *fate.pick(&thresholds) };
            let (tiers, poll_interval) =
                ([Amount::ZERO, Amount::CENT.times(1200)].map(tier).into(), Duration::from_secs(3));
            let chain = Chain { tiers, poll_interval, ..chains::built_in(name).expect("it is built in") };
            Arc::new(Network { chain, history: Mutex::default() })
        };
        let networks = ["base", "bsc", "tron", "solana", "base-sepolia"].map(network).into();
        let servers =
            Servers { cluster: Cluster::new(fate.roll(1..=3)), tables: Arc::default(), inboxes: Arc::default() };
        Self { fate, networks, servers, diary: RefCell::default() }
    }

    pub fn chains(&self) -> Vec<Chain> {
        self.networks.iter().map(|network| network.chain.clone()).collect()
    }

    pub fn network(&self, name: &str) -> &Network {
        self.networks.iter().find(|network| network.chain.name == name).expect("only these chains are named")
    }

    /// A part ends only with a problem.
    pub fn start(&self, parts: &mut JoinSet<anyhow::Error>) {
        let (fate, shards) = (&self.fate, self.servers.cluster.shards);
        parts.spawn_local(fate.clone().schedule());
        parts.spawn_local(self.servers.cluster.clone().tend(fate.clone()));
        for network in self.networks.iter().cloned() {
            parts.spawn_local(network.clone().run(fate.clone()));
            let (name, wants_second_opinion) = (format!("producer.{}", network.chain.name), fate.chance(0.25));
            self.run(parts, name, async move |process, job| {
                produce(&network, wants_second_opinion, process, job).await
            });
        }
        self.run(parts, "control.0".into(), async move |process, job| {
            run_stage(Control::new(shards), 0, &process.ports, "control", job).await
        });
        for shard in 0..shards {
            let settings = Arc::new(Settings { chains: self.chains(), timing: TIMING, auto: Auto::default() });
            self.run(parts, format!("engine.{shard}"), async move |process, job| {
                run_stage(Engine::new(settings.clone(), shard, shards), shard, &process.ports, "engine", job).await
            });
            self.run(parts, format!("projector.{shard}"), async move |process, job| {
                run_projector(shard, &*process.ports.log, &*process.store, job).await
            });
            self.run(parts, format!("webhooks.{shard}"), async move |process, job| deliver(shard, process, job).await);
        }
    }

    fn run(
        &self,
        parts: &mut JoinSet<anyhow::Error>,
        name: String,
        work: impl AsyncFn(Process, &Job) -> Result<(), Fault> + 'static,
    ) {
        let servers = self.servers.clone();
        let work = async move |life, drive, job: &Job| work(servers.connect(life, drive), job).await;
        parts.spawn_local(keep_running(self.fate.clone(), name, work));
    }
}

async fn produce(network: &Arc<Network>, wants_second_opinion: bool, process: Process, job: &Job) -> Result<(), Fault> {
    let node = |label: &str| {
        Box::new(Rpc { label: label.into(), network: network.clone(), life: process.life.clone() }) as Box<dyn Node>
    };
    let mut nodes = Nodes::new(["first", "second"].map(node).into()).expect("there are two");
    nodes.wants_second_opinion = wants_second_opinion;
    let (chain, start_before) = (network.chain.clone(), Timestamp::default());
    let source = Source { chain, nodes, start_block: Some(0), start_before, watches_addresses: false };
    let directory = Directory::open(process.ports.log.clone())?;
    run_producer(&source, &process.ports, &directory, &StatusBoard::default(), job).await
}

async fn deliver(shard: i32, Process { life, ports, store, servers }: Process, job: &Job) -> Result<(), Fault> {
    let directory = Directory::open(ports.log.clone())?;
    let courier = Arc::new(Post { inboxes: servers.inboxes, tables: servers.tables, life: life.clone() });
    let forever = Duration::from_hours(24);
    let rules = Rules {
        retry_schedule: RETRY_SECONDS.map(Duration::from_secs).into(),
        max_in_flight: 8,
        disable_after: forever,
    };
    let sink = Arc::new(Sink::new(ports.log, store, courier, directory.clone(), rules, forever));
    let follow = async {
        loop {
            life.wait("directory", Duration::from_secs(5)).await;
            directory.poll()?;
        }
    };
    let (Either::Left((result, _)) | Either::Right((result, _))) =
        select(Box::pin(sink.run(shard, job)), Box::pin(follow)).await;
    result
}
