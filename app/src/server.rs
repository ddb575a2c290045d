//! Starts the parts that a process has the roles for.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use axum::{Router, serve::ListenerExt};
use clap::ValueEnum;
use futures_util::FutureExt;
use metrics_exporter_prometheus::PrometheusBuilder;
use stablepipe_connectors::{
    chains,
    local::LocalLog,
    webhook::{Guard, HttpCourier},
};
use stablepipe_pipeline::{
    chains::Chain,
    control::Control,
    engine::{Engine, Settings},
    ports::{Log, wall_clock},
    runtime::{
        Client, Source, StatusBoard, Supervisor, start_producers, start_projector, start_refund_verifier, start_stage,
        webhooks::Sink,
    },
};
use tokio::{
    runtime::Handle,
    signal::unix::{SignalKind, signal},
};

use crate::{
    api::{self, Api},
    backend::Backend,
    config::Config,
    installation,
    secrets::Secrets,
};

pub const ANY_PORT: SocketAddr = SocketAddr::new(crate::config::DEFAULT_LISTEN.ip(), 0);
const CLEANING_INTERVAL: Duration = Duration::from_hours(1);
const SECONDS: [f64; 12] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0, 15.0];
const LONGEST_STOP: Duration = Duration::from_secs(25);
const STOP_GRACE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Eq, PartialEq, ValueEnum)]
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
    log: Arc<dyn Log>,
    _supervisor: Supervisor,
}

impl Drop for Server {
    fn drop(&mut self) {
        self.log.wind_down();
    }
}

impl Server {
    pub fn start(
        config: &Config,
        secrets: impl FnOnce() -> anyhow::Result<Secrets>,
        roles: &[Role],
        tokio: &Handle,
    ) -> anyhow::Result<Self> {
        let has = |role| roles.contains(&role);
        let metrics = PrometheusBuilder::new().set_buckets(&SECONDS)?.install_recorder()?;
        let upkept = metrics.clone();
        // Samples pile up until this is called.
        tokio.spawn(async move {
            loop {
                tokio::time::sleep(Duration::from_secs(5)).await;
                upkept.run_upkeep();
            }
        });
        // Each endpoint that hangs holds sockets, and the usual soft limit is 1,024.
        rlimit::increase_nofile_limit(1 << 20).ok();
        // All that can be refused comes before anything is created.
        for settings in &config.chains {
            let has_nodes = chains::connect(&settings.chain, &settings.nodes)?.is_some();
            ensure!(has_nodes || !has(Role::Producer), "chains.{}.rpc: give at least one URL", settings.chain.name);
        }
        let (Secrets { admin_token, master_key }, mut supervisor) = (secrets()?, Supervisor::new(tokio.clone()));
        let needs_store = [Role::Api, Role::Webhooks, Role::Projector].into_iter().any(has);
        let backend = Backend::open(config, &master_key, needs_store, tokio)?;
        backend.directory.clone().keep_following(&mut supervisor);
        let (Backend { ports, directory, .. }, log) = (&backend, &backend.ports.log);
        let store_for = |role| backend.store.clone().filter(|_| has(role));
        let (chains, sources) = enrol_chains(config, &backend)?;
        let nodes = sources.iter().map(|source| (source.chain.name.clone(), source.nodes.clone())).collect();
        let guard = Guard::new(&config.webhooks.allow_networks);

        let mut board = StatusBoard::default();
        if has(Role::Producer) {
            start_refund_verifier(
                &mut supervisor,
                log.clone(),
                sources.iter().map(|it| (it.chain.clone(), it.nodes.clone())).collect(),
            );
            board = start_producers(&mut supervisor, ports, directory.clone(), sources);
        }
        if has(Role::Engine) {
            let (settings, shards) =
                (Arc::new(Settings { chains: chains.clone(), timing: config.timing, auto: config.auto }), log.shards());
            start_stage(&mut supervisor, ports, "engine", move |shard| Engine::new(settings.clone(), shard, shards));
            start_stage(&mut supervisor, ports, "control", move |_| Control::new(shards));
        }
        if let Some(store) = store_for(Role::Webhooks) {
            let courier = Arc::new(HttpCourier::new(guard.clone(), master_key.clone(), config.webhooks.timeout.0)?);
            Sink::new(
                log.clone(),
                store,
                courier,
                directory.clone(),
                config.webhooks.rules(),
                config.webhooks.retention.0,
            )
            .start(&mut supervisor);
        }
        if let Some(store) = store_for(Role::Projector) {
            start_projector(&mut supervisor, log.clone(), store);
        }
        if let Some((_, log)) = backend.local.clone().filter(|_| Role::value_variants().iter().copied().all(has)) {
            start_cleaner(&mut supervisor, log);
        }
        let api = store_for(Role::Api).map(|store| {
            let (client, rotation_overlap) =
                (Client::start(&mut supervisor, log.clone())?, config.webhooks.rotation_overlap.0);
            let directory = directory.clone();
            anyhow::Ok(Arc::new(Api {
                client,
                log: log.clone(),
                disk: backend.local.clone().map(|(disk, _)| disk),
                store,
                directory,
                chains,
                nodes,
                guard,
                limits: api::public::Limits::new(&config.web),
                is_simulated: config.is_simulated,
                rotation_overlap,
                admin_token,
                master_key,
            }))
        });
        let api = api.transpose()?;

        // With another registry's ids on the wire, ours would mislead a reader.
        let registry = if backend.has_outside_registry { Router::new() } else { api::registry::routes(config) };
        let health = api::health::routes(api.clone(), supervisor.health(), board, metrics);
        Ok(Self {
            router: api::routes(api.clone()).merge(health).nest("/registry", registry),
            api,
            log: log.clone(),
            _supervisor: supervisor,
        })
    }
}

/// It waits for an hour first, in which the stages read what they had not read before a long stop.
fn start_cleaner(supervisor: &mut Supervisor, log: LocalLog) {
    let problems = supervisor.health();
    supervisor.spawn("cleaner", move |job| {
        while job.block_on(async { tokio::time::sleep(CLEANING_INTERVAL).await }).is_some() {
            if !problems().values().any(|problem| problem.is_halted) {
                log.clean(wall_clock(), || !job.is_stopping())?;
                job.report(Ok(()));
            }
        }
        Ok(())
    });
}

/// Every chain, and those of them that have a node.
fn enrol_chains(config: &Config, backend: &Backend) -> anyhow::Result<(Vec<Chain>, Vec<Source>)> {
    let (mut all, mut sources) = (Vec::new(), Vec::new());
    for settings in &config.chains {
        let (chain, enrolled_at) = installation::enrol(&backend.directory, &settings.chain)?;
        let mut nodes = chains::connect(&chain, &settings.nodes)?;
        nodes.iter_mut().for_each(|nodes| nodes.wants_second_opinion = settings.wants_second_opinion);
        sources.extend(nodes.map(|nodes| Source {
            chain: chain.clone(),
            nodes,
            start_block: settings.start_block,
            start_before: enrolled_at - config.timing.clock_skew,
            watches_addresses: settings.watches_addresses,
        }));
        all.push(chain);
    }
    Ok((all, sources))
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
        served = axum::serve(listener, router.into_make_service_with_connect_info::<SocketAddr>()).with_graceful_shutdown(stop.clone()) => Ok(served?),
        () = stop.then(|()| tokio::time::sleep(STOP_GRACE)) => Ok(()),
    }
}

pub async fn stop_signal() {
    let mut terminate = signal(SignalKind::terminate()).expect("SIGTERM can be caught");
    tokio::select! {
        _ = terminate.recv() => {}
        _ = tokio::signal::ctrl_c() => {}
    }
    // To be cut short here is as safe as a crash.
    std::thread::spawn(|| {
        std::thread::sleep(LONGEST_STOP);
        tracing::warn!("not every part had stopped after {LONGEST_STOP:?}");
        std::process::exit(1)
    });
}
