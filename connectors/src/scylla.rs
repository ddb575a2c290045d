//! The store on ScyllaDB, in CQL that Cassandra accepts too: prepared reads and writes by primary key.
//!
//! A row's version is its write timestamp, so the highest wins without a lightweight transaction.

use std::{num::NonZeroU8, ops::Range, path::PathBuf, time::Duration};

use async_trait::async_trait;
use foldhash::HashMap;
use futures_util::{StreamExt, TryStreamExt, stream};
use openssl::ssl::{SslConnector, SslContext, SslFiletype, SslMethod};
use scylla::{
    client::{session::Session, session_builder::SessionBuilder},
    cluster::metadata::Strategy,
    statement::{
        batch::{Batch, BatchType},
        prepared::PreparedStatement,
    },
};
use serde::Deserialize;
use stablepipe_pipeline::{
    Fault,
    ports::{Store, StoreRow, StoreTable},
};

use crate::{Finding, Level};

/// A batch stays within one partition, where it costs about as much as one write.
const BATCH_BYTES: usize = 96 << 10;
const BATCHES_IN_FLIGHT: usize = 32;
const MOST_REPLICAS: usize = 3;
const SETUP_DEADLINE: Duration = Duration::from_secs(15);

/// The `[scylla]` section.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ScyllaConfig {
    pub nodes: Vec<String>,
    #[serde(default = "default_keyspace")]
    pub keyspace: String,
    pub replication_factor: Option<NonZeroU8>,
    /// The data centre to prefer.
    pub datacenter: Option<String>,
    pub username: Option<String>,
    pub password: Option<String>,
    pub tls: Option<TlsConfig>,
}

fn default_keyspace() -> String {
    "stablepipe".into()
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TlsConfig {
    /// Trusted in place of the system's authorities.
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
}

pub struct ScyllaStore {
    session: Session,
    statements: HashMap<StoreTable, Statements>,
}

struct Statements {
    insert: PreparedStatement,
    select: PreparedStatement,
    delete: PreparedStatement,
    truncate: String,
}

impl ScyllaStore {
    /// Creates the keyspace and the tables that do not exist yet.
    pub async fn connect(config: &ScyllaConfig) -> Result<Self, Fault> {
        let (keyspace, session) = (&config.keyspace, open_session(config).await?);
        create_tables(&session, config).await?;
        let mut statements = HashMap::default();
        for table in StoreTable::ALL {
            let name = format!("\"{keyspace}\".{}", table.name());
            let insert =
                format!("INSERT INTO {name} (owner, bucket, number, body) VALUES (?, ?, ?, ?) USING TIMESTAMP ?");
            let select = format!(
                "SELECT number, writetime(body), body FROM {name} WHERE owner = ? AND bucket = ? AND number >= ? AND number < ?"
            );
            // Its timestamp, in microseconds, is above every version.
            let delete = format!("DELETE FROM {name} WHERE owner = ? AND bucket = ? AND number >= ? AND number < ?");
            let prepare = async |text: String| {
                let mut statement =
                    in_time(session.prepare(text)).await.map_err(Fault::retry(format!("preparing for {name}")))?;
                statement.set_is_idempotent(true);
                Ok::<_, Fault>(statement)
            };
            statements.insert(
                table,
                Statements {
                    insert: prepare(insert).await?,
                    select: prepare(select).await?,
                    delete: prepare(delete).await?,
                    truncate: format!("TRUNCATE {name}"),
                },
            );
        }
        Ok(Self { session, statements })
    }

    async fn write_batch(&self, table: StoreTable, owner: &str, rows: &[StoreRow]) -> Result<(), Fault> {
        let mut batch = Batch::new(BatchType::Unlogged);
        batch.set_is_idempotent(true);
        rows.iter().for_each(|_| batch.append_statement(self.statements[&table].insert.clone()));
        let values: Vec<_> =
            rows.iter().map(|row| (owner, bucket(table, row.number), row.number, &row.body, row.version)).collect();
        self.session.batch(&batch, values).await.map(drop).map_err(Fault::retry("writing to ScyllaDB"))
    }
}

#[async_trait]
impl Store for ScyllaStore {
    async fn write_all(&self, table: StoreTable, mut rows: Vec<(String, Vec<StoreRow>)>) -> Result<(), Fault> {
        rows.iter_mut().for_each(|(_, rows)| rows.sort_unstable_by_key(|row| row.number));
        let mut writes = Vec::new();
        for (owner, rows) in &rows {
            let mut bytes = 0;
            let batches = rows.chunk_by(|previous, row| {
                bytes += 64 + previous.body.len();
                let fits = bytes < BATCH_BYTES && bucket(table, previous.number) == bucket(table, row.number);
                bytes *= usize::from(fits);
                fits
            });
            writes.extend(batches.map(|rows| self.write_batch(table, owner, rows)));
        }
        stream::iter(writes).buffer_unordered(BATCHES_IN_FLIGHT).try_collect().await
    }

    async fn read(&self, table: StoreTable, owner: &str, numbers: Range<i64>) -> Result<Vec<StoreRow>, Fault> {
        const DOING: &str = "reading from ScyllaDB";
        let mut found = Vec::new();
        for bucket in bucket(table, numbers.start)..=bucket(table, numbers.end - 1) {
            let select = self.statements[&table].select.clone();
            let pages = self.session.execute_iter(select, (owner, bucket, numbers.start, numbers.end)).await;
            let mut rows = pages.map_err(Fault::retry(DOING))?.rows_stream().map_err(Fault::retry(DOING))?;
            while let Some((number, version, body)) = rows.try_next().await.map_err(Fault::retry(DOING))? {
                found.push(StoreRow { number, version, body });
            }
        }
        Ok(found)
    }

    async fn delete(&self, table: StoreTable, owner: &str, numbers: Range<i64>) -> Result<(), Fault> {
        for bucket in bucket(table, numbers.start)..=bucket(table, numbers.end - 1) {
            let deleted = self
                .session
                .execute_unpaged(&self.statements[&table].delete, (owner, bucket, numbers.start, numbers.end));
            deleted.await.map_err(Fault::retry("deleting from ScyllaDB"))?;
        }
        Ok(())
    }

    async fn clear(&self, table: StoreTable) -> Result<(), Fault> {
        let truncated = self.session.query_unpaged(self.statements[&table].truncate.as_str(), ()).await;
        truncated.map(drop).map_err(Fault::retry(format!("emptying {}", table.name())))
    }
}

/// Keeps a partition below the 200,000 rows at which ScyllaDB refuses writes. A lookup in the index reads every
/// bucket, so its buckets are wide.
fn bucket(table: StoreTable, number: i64) -> i64 {
    number.div_euclid(if matches!(table, StoreTable::Index | StoreTable::EventIndex) { 1 << 16 } else { 1 << 12 })
}

/// The driver's request timeout covers neither connecting nor preparing, and a start must fail rather than hang.
async fn in_time<T>(call: impl Future<Output = Result<T, impl Into<anyhow::Error>>>) -> anyhow::Result<T> {
    tokio::time::timeout(SETUP_DEADLINE, call).await?.map_err(Into::into)
}

async fn open_session(config: &ScyllaConfig) -> Result<Session, Fault> {
    let keyspace = &config.keyspace;
    let is_plain = keyspace.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if !is_plain || !(1..=48).contains(&keyspace.len()) {
        return Err(Fault::Halt("scylla.keyspace: use 1 to 48 letters, digits or underscores".into()));
    }
    in_time(session_builder(config)?.build()).await.map_err(Fault::retry(format!(
        "scylla.nodes: cannot use {:?}; check the addresses, username, password and [scylla.tls]",
        config.nodes
    )))
}

fn replicas_to_create(session: &Session, config: &ScyllaConfig) -> usize {
    let mut nodes_by_datacenter = HashMap::<_, usize>::default();
    session
        .get_cluster_state()
        .get_nodes_info()
        .iter()
        .for_each(|node| *nodes_by_datacenter.entry(node.datacenter.clone()).or_default() += 1);
    let fewest_nodes = nodes_by_datacenter.into_values().fold(MOST_REPLICAS, usize::min);
    config.replication_factor.map_or(fewest_nodes, |count| count.get().into())
}

/// Checks the keyspace if it exists, and creates nothing.
pub async fn inspect(config: &ScyllaConfig) -> Result<[Finding; 2], Fault> {
    let session = open_session(config).await?;
    let cluster = session.get_cluster_state();
    let keyspace = cluster.get_keyspace(&config.keyspace);
    let replicas = match keyspace.map(|keyspace| &keyspace.strategy) {
        Some(Strategy::SimpleStrategy { replication_factor }) => *replication_factor,
        Some(Strategy::NetworkTopologyStrategy { datacenter_repfactors }) => {
            datacenter_repfactors.values().copied().min().unwrap_or(0)
        }
        Some(_) => 1,
        None => replicas_to_create(&session, config),
    };
    let (cursors, nodes) = (StoreTable::Cursors.name(), cluster.get_nodes_info().len());
    let state = if keyspace.is_some_and(|keyspace| keyspace.tables.contains_key(cursors)) {
        let read =
            session.query_unpaged(format!("SELECT number FROM \"{}\".{cursors} LIMIT 1", config.keyspace), ()).await;
        read.map(|_| "the keyspace can be read")
            .map_err(|error| format!("{error}; check the nodes and the role's rights"))
    } else {
        Ok("reached, and the first start makes the keyspace")
    };
    let too_many = format!(
        "the keyspace has {replicas} replicas, with {nodes} nodes; lower scylla.replication_factor or add nodes"
    );
    let replication = if replicas > nodes {
        Level::Fail.of("scylla", "replication", too_many)
    } else {
        Finding::of_replicas("scylla", replicas)
    };
    Ok([Finding::of("scylla", "store", state), replication])
}

fn session_builder(config: &ScyllaConfig) -> Result<SessionBuilder, Fault> {
    let mut builder = SessionBuilder::new().known_nodes(&config.nodes).connection_timeout(Duration::from_secs(10));
    if let Some(datacenter) = &config.datacenter {
        builder = builder.prefer_datacenter(datacenter.clone());
    }
    match (&config.username, &config.password) {
        (Some(username), Some(password)) => builder = builder.user(username, password),
        (None, None) => {}
        _ => return Err(Fault::Halt("scylla.username and scylla.password: set both or neither".into())),
    }
    Ok(builder.tls_context(config.tls.as_ref().map(tls_context).transpose()?))
}

fn tls_context(config: &TlsConfig) -> Result<SslContext, Fault> {
    let wrong =
        |field: &'static str| move |error| Fault::Halt(format!("scylla.tls.{field}: it must be a PEM file: {error}"));
    let mut context = SslConnector::builder(SslMethod::tls_client()).map_err(Fault::retry("starting TLS"))?;
    if let Some(file) = &config.ca_file {
        context.set_cert_store(
            openssl::x509::store::X509StoreBuilder::new().map_err(Fault::retry("starting TLS"))?.build(),
        );
        context.set_ca_file(file).map_err(wrong("ca_file"))?;
    } else if let Some(file) = openssl_probe::probe().cert_file {
        // OpenSSL is built in, and does not know where this system keeps its authorities.
        context.set_ca_file(file).map_err(wrong("ca_file"))?;
    }
    match (&config.cert_file, &config.key_file) {
        (Some(certificate), Some(key)) => {
            context.set_certificate_chain_file(certificate).map_err(wrong("cert_file"))?;
            context.set_private_key_file(key, SslFiletype::PEM).map_err(wrong("key_file"))?;
        }
        (None, None) => {}
        _ => return Err(Fault::Halt("scylla.tls.cert_file and scylla.tls.key_file: set both or neither".into())),
    }
    Ok(context.build().into_context())
}

/// Asks only for what is missing, so that a role without the right to create can use tables made for it.
async fn create_tables(session: &Session, config: &ScyllaConfig) -> Result<(), Fault> {
    let (keyspace, cluster) = (&config.keyspace, session.get_cluster_state());
    let existing = cluster.get_keyspace(keyspace);
    let mut missing = Vec::new();
    if existing.is_none() {
        let replicas = replicas_to_create(session, config);
        missing.push(format!(
            "CREATE KEYSPACE IF NOT EXISTS \"{keyspace}\" \
             WITH replication = {{'class': 'NetworkTopologyStrategy', 'replication_factor': {replicas}}}"
        ));
    }
    for table in StoreTable::ALL.map(StoreTable::name) {
        if existing.is_none_or(|existing| !existing.tables.contains_key(table)) {
            missing.push(format!(
                "CREATE TABLE IF NOT EXISTS \"{keyspace}\".{table} \
                 (owner text, bucket bigint, number bigint, body blob, PRIMARY KEY ((owner, bucket), number))"
            ));
        }
    }
    for statement in missing {
        session
            .query_unpaged(statement, ())
            .await
            .map_err(Fault::retry(format!("scylla.keyspace: creating {keyspace}")))?;
    }
    Ok(())
}
