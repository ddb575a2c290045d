//! Commands that work on stored data while no server runs on it.

use std::{
    fs::File,
    io::BufReader,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, ensure};
use stablepipe_connectors::{
    kafka::{KafkaLog, SchemaIds},
    local::{LocalDisk, LocalLog, LocalStore, read_backup},
    scylla::ScyllaStore,
};
use stablepipe_pipeline::{
    Batch,
    ports::{Log, Store, StoreRow, StoreTable, wall_clock},
    runtime::{
        Directory, Job,
        maintenance::{Recovery, copy_topics, rewind_projectors},
    },
};
use stablepipe_schemas::{Action, Deployment, Request, Tenant, Topic};
use tokio::runtime::Handle;

use crate::{
    backend::{Backend, MOVED, STORE},
    config::Config,
    installation,
    secrets::{Secrets, write_private},
};

const LONGEST_ORDER: Duration = Duration::from_hours(24);
const ROWS_PER_WRITE: usize = 4096;

#[derive(clap::Args)]
pub struct Target {
    /// The TOML configuration.
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
}

#[derive(clap::Subcommand)]
pub enum Offline {
    /// Fill an empty data directory from a backup.
    Restore {
        file: PathBuf,
        /// How long the pools' addresses serve no new order [default: until every lost order would have left quarantine].
        #[arg(long, value_parser = humantime::parse_duration)]
        rest: Option<Duration>,
        #[command(flatten)]
        target: Target,
    },
    /// Move a stopped embedded installation to the cluster of the configuration.
    Import {
        /// Its data directory.
        #[arg(long, value_name = "DIR")]
        from: PathBuf,
        #[command(flatten)]
        target: Target,
    },
    /// Have the next start write the query tables again from the topics. Stop every process first.
    Rebuild(Target),
    /// List the input that was lost to retention, and go on past it. Stop every process first.
    Recover {
        /// Do what the list says.
        #[arg(long)]
        accept: bool,
        #[command(flatten)]
        target: Target,
    },
}

impl Offline {
    pub fn run(self, tokio: &Handle) -> anyhow::Result<()> {
        let (Self::Restore { target, .. }
        | Self::Import { target, .. }
        | Self::Rebuild(target)
        | Self::Recover { target, .. }) = &self;
        let (config, job) = (&Config::load(&target.config)?, &Job::new("", tokio.clone()));
        let open = || Backend::open(config, &Secrets::existing_master_key(config)?, true, tokio);
        match self {
            Self::Restore { file, rest, .. } => restore(config, &file, rest),
            Self::Import { from, .. } => import(config, &from, job, tokio),
            Self::Rebuild(_) => {
                let Backend { ports, store, .. } = open()?;
                rewind_projectors(&*ports.log)?;
                // A sheet or a tally that was rewritten after a loss lacks rows, and would outrank their replay.
                tokio.block_on(store.expect("it was asked for").clear(StoreTable::Records))?;
                println!("The next start writes the query tables again.");
                Ok(())
            }
            Self::Recover { accept, .. } => {
                let Backend { ports, store, .. } = open()?;
                let (store, topics) = (store.expect("it was asked for"), config.topics());
                tokio.block_on(recover(Recovery { log: &*ports.log, store, topics: &topics, job }, accept))
            }
        }
    }
}

async fn recover(recovery: Recovery<'_>, accept: bool) -> anyhow::Result<()> {
    let losses = recovery.find_losses().await?;
    for loss in &losses {
        println!("{loss}");
        if accept {
            recovery.accept(loss).await?;
        }
    }
    ensure!(accept || losses.is_empty(), "nothing was changed; add --accept to go on");
    println!("{}", if losses.is_empty() { "Nothing was lost." } else { "Done. Start stablepipe again." });
    Ok(())
}

fn open_local(store: &Path, config: &Config) -> anyhow::Result<(LocalDisk, Arc<LocalLog>, Arc<Directory>)> {
    let disk = LocalDisk::open(store)?;
    let log = Arc::new(LocalLog::open(&disk)?);
    log.create_topics(&config.topics())?;
    Ok((disk, log.clone(), Directory::open(log)?))
}

fn restore(config: &Config, file: &Path, rest: Option<Duration>) -> anyhow::Result<()> {
    ensure!(config.cluster.is_none(), "--config: restore into an embedded installation, then `stablepipe import` that");
    let (store, master_key) = (config.data_dir.join(STORE), Secrets::existing_master_key(config)?);
    ensure!(!store.exists(), "data_dir: {} holds an installation already; use an empty one", config.data_dir.display());
    let open = || File::open(file).map(BufReader::new);
    open().and_then(|backup| read_backup(backup, |_, _, _| Ok(()))).with_context(|| file.display().to_string())?;

    Secrets::create_directory(config)?;
    let partial = tempfile::tempdir_in(&config.data_dir).context("data_dir")?;
    let timing = config.timing;
    let until = wall_clock() + rest.unwrap_or(LONGEST_ORDER + timing.clock_skew + timing.grace + timing.quarantine);
    LocalDisk::open(partial.path())?.restore_backup(open()?)?;
    {
        let (_, log, directory) = open_local(partial.path(), config)?;
        installation::check(&directory, &master_key)?;
        let (mut batch, nobody) = (Batch::new(0), Tenant::nobody());
        batch.send(Topic::EngineRequests, "", &Request::unawaited(&nobody, Action::RestAddresses { until }));
        log.append(&batch)?;
    }
    std::fs::rename(partial.keep(), store).context("data_dir")?;
    println!(
        "Restored. The pools' addresses serve no new order until {until}: import new ones to take payments meanwhile."
    );
    Ok(())
}

fn import(config: &Config, from: &Path, job: &Job, tokio: &Handle) -> anyhow::Result<()> {
    let (kafka, scylla) = config.cluster.as_ref().context("--config: it must have [kafka] and [scylla]")?;
    ensure!(from.join(STORE).is_dir(), "--from: {} is not a data directory", from.display());
    ensure!(
        !from.join(MOVED).exists(),
        "--from: it was imported into a cluster already. If that cluster has never started, delete {MOVED} and try again"
    );
    let (disk, source, old) = open_local(&from.join(STORE), config).context("--from")?;
    let deployment = installation::check(&old, &Secrets::existing_master_key(config)?).context("--from")?;
    if let Some(chain) =
        old.enrolled_chains().iter().find(|name| config.chains.iter().all(|it| it.chain.name != **name))
    {
        anyhow::bail!("--config: add [chains.{chain}], or its open payments would be left behind");
    }
    let topics = config.topics();
    let schema_ids = tokio.block_on(SchemaIds::register(kafka, &topics))?;
    let deployment = Deployment { schema_ids: schema_ids.listed(), ..deployment };
    let (target, store) =
        (Arc::new(KafkaLog::connect(kafka, schema_ids)?), tokio.block_on(ScyllaStore::connect(scylla))?);
    target.create_topics(&topics)?;
    let directory = Directory::open(target.clone())?;
    ensure!(
        directory.deployment().is_none(),
        "kafka.topic_prefix: these topics are used already; import into new ones"
    );
    ensure!(
        tokio.block_on(installation::is_unclaimed(&store))?,
        "scylla.keyspace: it is used already; import into a new one"
    );

    copy_topics(&*source, &*target, &topics, job, || {
        directory.put(&Deployment { is_importing: true, ..deployment.clone() })
    })
    .context("--from")?;
    tokio.block_on(copy_ledger(&LocalStore::open(&disk)?, &store))?;
    write_private(&from.join(MOVED), b"This installation was imported into a cluster.\n").context("--from")?;
    directory.put(&deployment)?;
    println!("Imported. Start stablepipe with this configuration; lists fill as the projector catches up.");
    Ok(())
}

/// Rows whose versions are offsets would outrank the new topics' own. So the projector writes the query tables
/// again, and the stored events, which can be older than their topic, get the lowest version.
async fn copy_ledger(from: &LocalStore, to: &dyn Store) -> anyhow::Result<()> {
    let is_under = |topics: &[Topic], owner: &str| topics.iter().any(|topic| owner.starts_with(topic.stem()));
    let lists = [Topic::Orders, Topic::Transfers, Topic::Exceptions, Topic::Refunds, Topic::Links];
    for table in StoreTable::ALL {
        let (mut rows, mut count) = (Vec::<(String, Vec<StoreRow>)>::new(), 0);
        for entry in from.scan(table) {
            let (owner, mut row) = entry?;
            let is_offset = table == StoreTable::Cursors && owner.ends_with(']');
            if is_offset || is_under(&lists, &owner) {
                continue;
            }
            if table != StoreTable::Cursors && is_under(&[Topic::Events, Topic::Replays], &owner) {
                row.version = 0;
            }
            match rows.last_mut().filter(|(last, _)| *last == owner) {
                Some((_, rows)) => rows.push(row),
                None => rows.push((owner, vec![row])),
            }
            count += 1;
            if count % ROWS_PER_WRITE == 0 {
                to.write_all(table, std::mem::take(&mut rows)).await?;
            }
        }
        to.write_all(table, rows).await?;
    }
    Ok(())
}
