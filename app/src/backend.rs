//! The log and the store, on a cluster or in the data directory.

use std::sync::Arc;

use anyhow::{Context, ensure};
use stablepipe_connectors::{
    MasterKey,
    kafka::{KafkaLog, SchemaIds},
    local::{LocalDisk, LocalLog, LocalStore},
    scylla::ScyllaStore,
};
use stablepipe_pipeline::{
    ports::{Log, Ports, Store},
    runtime::Directory,
};
use tokio::runtime::Handle;

use crate::{config::Config, installation};

/// In the data directory.
pub const STORE: &str = "store";
pub const MOVED: &str = "MOVED";

pub struct Backend {
    pub ports: Ports,
    pub store: Option<Arc<dyn Store>>,
    pub directory: Arc<Directory>,
    pub has_outside_registry: bool,
    /// Set when embedded.
    pub local: Option<(LocalDisk, LocalLog)>,
}

impl Backend {
    /// Creates what does not exist yet.
    pub fn open(config: &Config, master_key: &MasterKey, needs_store: bool, tokio: &Handle) -> anyhow::Result<Self> {
        ensure!(
            !config.data_dir.join(MOVED).exists(),
            "data_dir: it was imported into a cluster, and to run it too would report each payment twice. Use another"
        );
        let open = if config.cluster.is_some() { LocalDisk::open_for_checkpoints } else { LocalDisk::open };
        let (disk, topics) = (open(&config.data_dir.join(STORE)).context("data_dir")?, config.topics());
        let mut local = None;
        let (log, schema_ids): (Arc<dyn Log>, _) = match &config.cluster {
            None => (Arc::new(local.insert((disk.clone(), LocalLog::open(&disk)?)).1.clone()), Vec::new()),
            Some((kafka, _)) => {
                let schema_ids = tokio.block_on(SchemaIds::register(kafka, &topics))?;
                (Arc::new(KafkaLog::connect(kafka, schema_ids.clone())?), schema_ids.listed())
            }
        };
        let store: Option<Arc<dyn Store>> = match &config.cluster {
            _ if !needs_store => None,
            None => Some(Arc::new(LocalStore::open(&disk)?)),
            Some((_, scylla)) => Some(Arc::new(tokio.block_on(ScyllaStore::connect(scylla))?)),
        };
        log.create_topics(&topics)?;
        let (directory, has_outside_registry) = (Directory::open(log.clone())?, !schema_ids.is_empty());
        let deployment_id = installation::identify(&directory, master_key, schema_ids)?;
        store.iter().try_for_each(|store| tokio.block_on(installation::claim_store(&**store, &deployment_id)))?;
        Ok(Self {
            ports: Ports { log, disk: Arc::new(disk), deployment_id },
            store,
            directory,
            has_outside_registry,
            local,
        })
    }
}
