//! Starts a contestant on topics of its own, and cleans up after it.

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    num::NonZeroU8,
    path::Path,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use rdkafka::{
    ClientConfig,
    admin::{AdminClient, AdminOptions},
};
use scylla::client::session_builder::SessionBuilder;
use stablepipe_connectors::{
    kafka::{KafkaConfig, KafkaLog},
    local::{LocalDisk, LocalLog},
};
use stablepipe_pipeline::ports::{Log, Partition};
use stablepipe_schemas::Topic;
use tempfile::TempDir;

use crate::{
    Args,
    workload::{CHAIN, CONFIRMED_DEPTH},
};

pub const EVENTS: Partition = Partition { topic: Topic::Events, index: 0 };
pub const ADMIN_TOKEN: &str = "benchmark";
pub const PATIENCE: Duration = Duration::from_mins(15);

#[derive(Clone, Debug)]
pub enum Contestant {
    OnKafka,
    Embedded,
    Streams { store: &'static str, settings: Vec<&'static str> },
}

impl Contestant {
    pub fn streams(store: &'static str, settings: &[&'static str]) -> Self {
        Self::Streams { store, settings: settings.to_vec() }
    }
}

pub struct Arena<'a> {
    args: &'a Args,
    contestant: Contestant,
    prefix: String,
    port: u16,
    process: Option<Child>,
    directory: TempDir,
    /// The chains of our configuration.
    pub settings: String,
}

impl<'a> Arena<'a> {
    pub fn new(args: &'a Args, contestant: Contestant) -> anyhow::Result<Self> {
        eprintln!("running {contestant:?}");
        let (prefix, port) =
            (format!("bench{:08x}", rand::random::<u32>()), TcpListener::bind("127.0.0.1:0")?.local_addr()?.port());
        Ok(Self {
            args,
            contestant,
            prefix,
            port,
            process: None,
            directory: tempfile::tempdir()?,
            settings: format!("chains.{CHAIN}.confirmed = [{{ blocks = {CONFIRMED_DEPTH} }}]\n"),
        })
    }

    /// The embedded log can be open here or in the contestant, not in both.
    pub fn log(&self) -> anyhow::Result<Box<dyn Log>> {
        let log: Box<dyn Log> = match self.contestant {
            Contestant::Embedded => Box::new(LocalLog::open(&LocalDisk::open(&self.directory.path().join("store"))?)?),
            _ => Box::new(KafkaLog::connect(
                &KafkaConfig {
                    brokers: self.args.brokers.clone(),
                    topic_prefix: self.prefix.clone(),
                    partitions: Some(NonZeroU8::MIN),
                    replication_factor: None,
                    properties: Default::default(),
                    schema_registry: None,
                },
                Default::default(),
            )?),
        };
        log.create_topics(&[&Topic::FIXED[..], &Topic::of_chain(&CHAIN.into())].concat())?;
        Ok(log)
    }

    pub fn start(&mut self, roles: &str) -> anyhow::Result<()> {
        let Self { args: Args { brokers, cql_node, peer_classpath, .. }, prefix, port, .. } = &*self;
        let directory = self.directory.path();
        let mut command = match &self.contestant {
            Contestant::Streams { store, settings } => {
                let mut java = Command::new("java");
                java.args([
                    "-Xmx2g",
                    "-XX:+UseParallelGC",
                    "-cp",
                    peer_classpath,
                    "StreamsPeer",
                    store,
                    brokers,
                    prefix,
                ]);
                java.arg(directory).args(settings).args(&self.args.peer_setting);
                java
            }
            ours => {
                let mut config = format!("listen = '127.0.0.1:{port}'\ndata_dir = {directory:?}\n");
                if let Contestant::OnKafka = ours {
                    config += &format!("kafka = {{ brokers = '{brokers}', topic_prefix = '{prefix}' }}\n");
                    config += &format!("scylla = {{ nodes = ['{cql_node}'], keyspace = '{prefix}' }}\n");
                }
                config += &format!("webhooks.allow_networks = ['127.0.0.0/8']\n{}", self.settings);
                std::fs::write(directory.join("config.toml"), config)?;
                let mut stablepipe = self.stablepipe("serve");
                stablepipe.args(["--role", roles]);
                stablepipe
            }
        };
        self.process = Some(command.stdout(Stdio::null()).spawn().context("starting the contestant")?);
        Ok(())
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// Polls, and fails if the contestant exits or takes too long.
    pub fn wait_until(&mut self, mut is_done: impl FnMut(&Self) -> anyhow::Result<bool>) -> anyhow::Result<()> {
        let started = Instant::now();
        while !is_done(self)? {
            ensure!(
                self.process.as_mut().context("it was not started")?.try_wait()?.is_none(),
                "the contestant exited"
            );
            ensure!(started.elapsed() < PATIENCE, "the contestant did not finish");
            std::thread::sleep((started.elapsed() / 50).clamp(Duration::from_millis(5), Duration::from_millis(250)));
        }
        Ok(())
    }

    /// How many inputs our engine has committed, by its metrics.
    pub fn inputs_done(&self) -> Option<i64> {
        self.metric("stablepipe_inputs_total{job=\"engine.0\"}")
    }

    /// The first sample that starts like this.
    pub fn metric(&self, name: &str) -> Option<i64> {
        let (mut stream, mut text) = (TcpStream::connect(("127.0.0.1", self.port)).ok()?, String::new());
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").and_then(|()| stream.read_to_string(&mut text)).ok()?;
        text.lines().find_map(|line| line.strip_prefix(name)?.rsplit(' ').next()?.parse().ok())
    }

    fn process_file(&self, name: &str) -> anyhow::Result<String> {
        let id = self.process.as_ref().context("it was not started")?.id();
        Ok(std::fs::read_to_string(format!("/proc/{id}/{name}"))?)
    }

    pub fn cpu_seconds(&self) -> anyhow::Result<f64> {
        // In user and in kernel mode, each in hundredths.
        let ticks =
            self.process_file("stat")?.split(' ').skip(13).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()?;
        Ok(ticks / 100.0)
    }

    pub fn disk_megabytes(&self) -> anyhow::Result<f64> {
        let listing = String::from_utf8(Command::new("du").arg("-sk").arg(self.directory.path()).output()?.stdout)?;
        Ok(listing.split('\t').next().unwrap_or_default().parse::<f64>()? * 1024.0 / 1e6)
    }

    /// Replaces a stopped embedded installation with its backup.
    pub fn restore(&self, backup: &Path) -> anyhow::Result<()> {
        std::fs::remove_dir_all(self.directory.path().join("store"))?;
        ensure!(self.stablepipe("restore").arg(backup).stdout(Stdio::null()).status()?.success(), "the restore failed");
        Ok(())
    }

    fn stablepipe(&self, verb: &str) -> Command {
        let mut command = Command::new(&self.args.binary);
        command.args([verb, "--config"]).arg(self.directory.path().join("config.toml"));
        command.env("STABLEPIPE_ADMIN_TOKEN", ADMIN_TOKEN).env("STABLEPIPE_MASTER_KEY", "ab".repeat(32));
        command.env("STABLEPIPE_LOG", "error");
        command
    }

    pub fn peak_megabytes(&self) -> anyhow::Result<f64> {
        let status = self.process_file("status")?;
        let kibibytes = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:")?.trim_end_matches("kB").trim().parse::<f64>().ok());
        Ok(kibibytes.context("no VmHWM")? * 1024.0 / 1e6)
    }

    pub fn stop_cleanly(&mut self) -> anyhow::Result<()> {
        let mut process = self.process.take().context("it was not started")?;
        Command::new("kill").arg(process.id().to_string()).status()?;
        ensure!(process.wait()?.success(), "the contestant did not stop cleanly");
        Ok(())
    }

    pub fn stop(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().and_then(|()| process.wait()).ok();
        }
    }

    fn delete_data(&self) -> anyhow::Result<()> {
        tokio::runtime::Runtime::new()?.block_on(async {
            let session = SessionBuilder::new().known_node(&self.args.cql_node).build().await?;
            anyhow::Ok(session.query_unpaged(format!("DROP KEYSPACE IF EXISTS {}", self.prefix), ()).await?)
        })?;
        let admin: AdminClient<_> = ClientConfig::new().set("bootstrap.servers", &self.args.brokers).create()?;
        let metadata = admin.inner().fetch_metadata(None, Duration::from_secs(30))?;
        let names: Vec<_> =
            metadata.topics().iter().map(|topic| topic.name()).filter(|name| name.starts_with(&self.prefix)).collect();
        if !names.is_empty() {
            futures_executor::block_on(admin.delete_topics(&names, &AdminOptions::new()))?;
        }
        Ok(())
    }
}

impl Drop for Arena<'_> {
    fn drop(&mut self) {
        self.stop();
        if let Err(error) = self.delete_data() {
            eprintln!("the data of {} is left: {error}", self.prefix);
        }
    }
}

/// Writes out what earlier runs left in the page cache, so that the next one does not pay for it.
pub fn settle_disk() -> anyhow::Result<()> {
    ensure!(Command::new("sync").status()?.success(), "sync failed");
    Ok(())
}
