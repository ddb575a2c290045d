//! Puts the parts together on one back end or the other.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use axum::{Router, serve::ListenerExt};
use futures_util::FutureExt;
use metrics_exporter_prometheus::PrometheusBuilder;
use stablepipe_connectors::{
    evm::EvmNode,
    kafka::{KafkaLog, SchemaIds},
    local::{LocalDisk, LocalLog, LocalStore},
    scylla::ScyllaStore,
    webhook::{Guard, HttpCourier},
};
use stablepipe_pipeline::{
    chains::Chain,
    control::Control,
    engine::{Engine, Settings},
    ports::{Log, Node, Ports, Store},
    runtime::{
        Client, Directory, Source, Supervisor, start_producers, start_projector, start_refund_verifier, start_stage,
        webhooks::Sink,
    },
};
use stablepipe_schemas::Topic;
use tokio::{
    runtime::Handle,
    signal::unix::{SignalKind, signal},
};

use crate::{
    api::{self, Api},
    config::{ChainConfig, Config},
    installation,
    secrets::Secrets,
};

pub const ANY_PORT: SocketAddr = SocketAddr::new(crate::config::DEFAULT_LISTEN.ip(), 0);
const STOP_GRACE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Eq, PartialEq, clap::ValueEnum)]
pub enum Role {
    /// The HTTP API.
    Api,
    /// Reads the chains, and verifies refunds on them.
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
    pub fn start(
        config: &Config,
        secrets: impl FnOnce() -> anyhow::Result<Secrets>,
        roles: &[Role],
        tokio: &Handle,
    ) -> anyhow::Result<Self> {
        let has = |role| roles.contains(&role);
        let metrics = PrometheusBuilder::new().install_recorder()?;
        // Each endpoint that hangs holds sockets, and the usual soft limit is 1,024.
        rlimit::increase_nofile_limit(1 << 20).ok();
        // All that can be refused comes before anything is created.
        let produced = || config.chains.iter().filter(|_| has(Role::Producer));
        produced().try_for_each(|chain| EvmNode::new(chain.chain.clone(), &chain.rpc).map(drop))?;
        let secrets = secrets()?;
        let disk = LocalDisk::open(&config.data_dir.join("store")).context("data_dir")?;
        let chain_topics = config.chains.iter().flat_map(|chain| Topic::of_chain(&chain.chain.name));
        let topics: Vec<_> = Topic::FIXED.into_iter().chain(chain_topics).collect();
        let (log, schema_ids): (Arc<dyn Log>, _) = match &config.cluster {
            None => (Arc::new(LocalLog::open(&disk)?), SchemaIds::default()),
            Some((kafka, _)) => {
                let schema_ids = tokio.block_on(SchemaIds::register(kafka, &topics))?;
                (Arc::new(KafkaLog::connect(kafka, schema_ids.clone())?), schema_ids)
            }
        };
        let needs_store = [Role::Api, Role::Webhooks, Role::Projector].into_iter().any(has);
        let store = needs_store.then(|| connect_store(config, &disk, tokio)).transpose()?;
        let store_for = |role| store.clone().filter(|_| has(role));

        log.create_topics(&topics)?;
        let mut supervisor = Supervisor::new(tokio.clone());
        let directory = Directory::start(&mut supervisor, log.clone())?;
        let deployment_id = installation::identify(&directory, &secrets.master_key, schema_ids.listed())?;
        store.iter().try_for_each(|store| tokio.block_on(installation::claim_store(&**store, &deployment_id)))?;
        let ports = Ports { log: log.clone(), disk: Arc::new(disk), deployment_id };
        let enrolled = config.chains.iter().map(|chain| installation::enrol(&directory, &chain.chain));
        let (chains, enrolled_at): (Vec<_>, Vec<_>) = enrolled.collect::<anyhow::Result<_>>()?;
        let guard = Guard::new(&config.webhooks.allow_networks);

        let source = |(index, settings): (usize, &ChainConfig)| {
            Ok(Source {
                chain: settings.chain.name.clone(),
                node: Arc::new(EvmNode::new(chains[index].clone(), &settings.rpc)?),
                poll_interval: settings.poll_interval,
                start_block: settings.start_block,
                start_before: enrolled_at[index] - config.timing.clock_skew,
            })
        };
        start_producers(&mut supervisor, &ports, produced().enumerate().map(source).collect::<anyhow::Result<_>>()?);
        // These have nodes of their own, as a node moves to its next URL whenever it is checked.
        let lookouts = || {
            let reachable = config.chains.iter().zip(&chains).filter(|(settings, _)| !settings.rpc.is_empty());
            let lookout = |(settings, chain): (&ChainConfig, &Chain)| {
                Ok((
                    chain.clone(),
                    Arc::new(EvmNode::new(chain.clone(), &settings.rpc)?) as Arc<dyn Node>,
                    settings.poll_interval,
                ))
            };
            reachable.map(lookout).collect::<anyhow::Result<Vec<_>>>()
        };
        if has(Role::Producer) {
            start_refund_verifier(&mut supervisor, log.clone(), lookouts()?);
        }
        let nodes = lookouts()?.into_iter().map(|(chain, node, _)| (chain.name, node)).collect();
        if has(Role::Engine) {
            let (settings, shards) =
                (Arc::new(Settings { chains: chains.clone(), timing: config.timing, auto: config.auto }), log.shards());
            start_stage(&mut supervisor, &ports, "engine", move |shard| Engine::new(settings.clone(), shard, shards));
            start_stage(&mut supervisor, &ports, "control", move |_| Control::new(shards));
        }
        if let Some(store) = store_for(Role::Webhooks) {
            let courier =
                Arc::new(HttpCourier::new(guard.clone(), secrets.master_key.clone(), config.webhooks.timeout.0)?);
            Sink::new(log.clone(), store, courier, directory.clone(), config.webhooks.rules()).start(&mut supervisor);
        }
        if let Some(store) = store_for(Role::Projector) {
            start_projector(&mut supervisor, log.clone(), store);
        }
        let api = store_for(Role::Api).map(|store| {
            let (client, Secrets { admin_token, master_key }) = (Client::start(&mut supervisor, log)?, secrets);
            anyhow::Ok(Arc::new(Api {
                client,
                store,
                directory,
                chains,
                nodes,
                guard,
                rotation_overlap: config.webhooks.rotation_overlap.0,
                admin_token,
                master_key,
            }))
        });
        let api = api.transpose()?;

        let prefix = config.cluster.as_ref().map_or("stablepipe", |(kafka, _)| &kafka.topic_prefix);
        // With another registry's ids on the wire, ours would mislead a reader.
        let chain_names = config.chains.iter().map(|chain| &chain.chain.name);
        let registry =
            if schema_ids.listed().is_empty() { api::registry::routes(prefix, chain_names) } else { Router::new() };
        let health = api::health::routes(api.clone(), supervisor.health(), metrics);
        Ok(Self {
            router: api::routes(api.clone()).merge(health).nest("/registry", registry),
            api,
            _supervisor: supervisor,
        })
    }
}

fn connect_store(config: &Config, disk: &LocalDisk, tokio: &Handle) -> anyhow::Result<Arc<dyn Store>> {
    Ok(match &config.cluster {
        None => Arc::new(LocalStore::open(disk)?),
        Some((_, scylla)) => Arc::new(tokio.block_on(ScyllaStore::connect(scylla))?),
    })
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
