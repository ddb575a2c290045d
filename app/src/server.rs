//! Puts the parts together on one back end or the other.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use axum::{Router, serve::ListenerExt};
use futures_util::FutureExt;
use metrics_exporter_prometheus::PrometheusBuilder;
use stablepipe_connectors::{
    MasterKey,
    evm::EvmNode,
    kafka::KafkaLog,
    local::{LocalDisk, LocalLog, LocalStore},
    scylla::ScyllaStore,
    webhook::{Guard, HttpCourier},
};
use stablepipe_pipeline::{
    control::Control,
    engine::{Engine, Settings},
    ports::{Log, Node, Ports, Store, wall_clock},
    runtime::{Client, Directory, Sink, Source, Supervisor, start_producers, start_projector, start_sink, start_stage},
};
use stablepipe_schemas::{ChainEnrolment, Deployment, Topic};
use tokio::{
    runtime::Handle,
    signal::unix::{SignalKind, signal},
};

use crate::{
    api::{self, Api},
    config::{ChainConfig, Config},
    secrets::Secrets,
};

/// The version of everything that is stored: topics, tables and the data directory.
const FORMAT: i64 = 1;
const STOP_GRACE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Eq, PartialEq, clap::ValueEnum)]
pub enum Role {
    /// The HTTP API.
    Api,
    /// Reads the chains.
    Producer,
    /// Orders, matcher, confirmation and control.
    Engine,
    /// Delivers webhooks.
    Webhooks,
    /// Writes the tables behind lists.
    Projector,
}

/// Dropping it stops every part, and waits for them.
pub struct Server {
    pub router: Router,
    pub api: Option<Arc<Api>>,
    _supervisor: Supervisor,
}

impl Server {
    pub fn start(config: &Config, secrets: &Secrets, roles: &[Role], tokio: &Handle) -> anyhow::Result<Self> {
        let has = |role| roles.contains(&role);
        let metrics = PrometheusBuilder::new().install_recorder()?;
        // All that can be refused comes before anything is created.
        let node = |chain: &ChainConfig| Ok(Arc::new(EvmNode::new(chain.chain.clone(), &chain.rpc)?) as Arc<dyn Node>);
        let nodes =
            config.chains.iter().filter(|_| has(Role::Producer)).map(node).collect::<anyhow::Result<Vec<_>>>()?;
        let disk = LocalDisk::open(&config.data_dir.join("store")).context("data_dir")?;
        let (log, store) = connect(config, &disk, tokio)?;

        let chain_topics = config.chains.iter().flat_map(|chain| Topic::of_chain(&chain.chain.name));
        log.create_topics(&Topic::FIXED.into_iter().chain(chain_topics).collect::<Vec<_>>())?;
        let mut supervisor = Supervisor::new(tokio.clone());
        let directory = Directory::start(&mut supervisor, log.clone())?;
        let deployment_id = enrol(&directory, config, &secrets.master_key)?;
        let ports = Ports { log: log.clone(), disk: Arc::new(disk), deployment_id };
        let chains: Vec<_> = config.chains.iter().map(|chain| chain.chain.clone()).collect();
        let guard = Guard::new(&config.webhooks.allow_networks);

        let source = |(chain, node): (&ChainConfig, _)| Source {
            chain: chain.chain.name.clone(),
            node,
            poll_interval: chain.poll_interval,
            start_block: chain.start_block,
            start_before: directory.enrolled_at(&chain.chain.name).expect("it was enrolled") - config.timing.clock_skew,
        };
        start_producers(&mut supervisor, &ports, config.chains.iter().zip(nodes).map(source).collect());
        if has(Role::Engine) {
            let (settings, shards) =
                (Arc::new(Settings { chains: chains.clone(), timing: config.timing }), log.shards());
            start_stage(&mut supervisor, &ports, "engine", move |shard| Engine::new(settings.clone(), shard, shards));
            start_stage(&mut supervisor, &ports, "control", move |_| Control::new(shards));
        }
        if has(Role::Webhooks) {
            let courier =
                Arc::new(HttpCourier::new(guard.clone(), secrets.master_key.clone(), config.webhooks.timeout.0)?);
            let retry_schedule = config.webhooks.retry_schedule.iter().map(|wait| wait.0).collect();
            let sink = Sink { store: store.clone(), courier, directory: directory.clone(), retry_schedule };
            start_sink(&mut supervisor, log.clone(), sink);
        }
        if has(Role::Projector) {
            start_projector(&mut supervisor, log.clone(), store.clone());
        }
        let api = has(Role::Api).then(|| Client::start(&mut supervisor, log)).transpose()?.map(|client| {
            let (admin_token, master_key) = (secrets.admin_token.clone(), secrets.master_key.clone());
            Arc::new(Api { client, store, directory, chains, guard, admin_token, master_key })
        });

        let prefix = config.cluster.as_ref().map_or("stablepipe", |(kafka, _)| &kafka.topic_prefix);
        let registry = api::registry::routes(prefix, config.chains.iter().map(|chain| &chain.chain.name));
        let health = api::health::routes(api.clone(), supervisor.health(), metrics);
        Ok(Self {
            router: api::routes(api.clone()).merge(health).nest("/registry", registry),
            api,
            _supervisor: supervisor,
        })
    }
}

fn connect(config: &Config, disk: &LocalDisk, tokio: &Handle) -> anyhow::Result<(Arc<dyn Log>, Arc<dyn Store>)> {
    Ok(match &config.cluster {
        None => (Arc::new(LocalLog::open(disk)?), Arc::new(LocalStore::open(disk)?)),
        Some((kafka, scylla)) => {
            (Arc::new(KafkaLog::connect(kafka)?), Arc::new(tokio.block_on(ScyllaStore::connect(scylla))?))
        }
    })
}

/// Records the installation and its chains on first start, and checks them on later ones. Returns its id.
fn enrol(directory: &Directory, config: &Config, master_key: &MasterKey) -> anyhow::Result<String> {
    if directory.deployment().is_none() {
        let id = const_hex::encode(rand::random::<[u8; 16]>());
        directory.put(&Deployment { master_key_check: master_key.seal(b"", id.as_bytes()), id, format: FORMAT })?;
    }
    let Deployment { id, format, master_key_check } = directory.deployment().expect("it was just put");
    ensure!(
        format <= FORMAT,
        "the stored data has format {format}, and this release reads up to {FORMAT}: upgrade stablepipe"
    );
    ensure!(
        master_key.open(&master_key_check, id.as_bytes()).is_some(),
        "STABLEPIPE_MASTER_KEY: this is not the key that the installation was first started with"
    );
    for chain in
        config.chains.iter().map(|chain| &chain.chain.name).filter(|chain| directory.enrolled_at(chain).is_none())
    {
        directory.put(&ChainEnrolment { chain: chain.clone(), at: wall_clock() })?;
    }
    Ok(id)
}

pub fn listen(address: SocketAddr) -> anyhow::Result<std::net::TcpListener> {
    let listener = std::net::TcpListener::bind(address)
        .with_context(|| format!("listen: cannot use {address}; choose another"))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// Serves until `stop`, then gives the requests in progress a moment to end.
pub async fn serve(
    listener: std::net::TcpListener,
    router: Router,
    stop: impl Future<Output = ()> + Send + 'static,
) -> anyhow::Result<()> {
    let listener = tokio::net::TcpListener::from_std(listener)?.tap_io(|stream| drop(stream.set_nodelay(true)));
    let stop = stop.shared();
    tokio::select! {
        served = axum::serve(listener, router).with_graceful_shutdown(stop.clone()) => Ok(served?),
        () = stop.then(|()| tokio::time::sleep(STOP_GRACE)) => Ok(()),
    }
}

pub async fn stop_signal() {
    let mut terminate = signal(SignalKind::terminate()).expect("SIGTERM can be caught");
    tokio::select! {
        _ = terminate.recv() => {}
        _ = tokio::signal::ctrl_c() => {}
    }
}
