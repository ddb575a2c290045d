//! The log and the store, on a cluster or in the data directory.

use std::sync::Arc;

use anyhow::Context;
use stablepipe_connectors::{
    MasterKey,
    kafka::{KafkaLog, SchemaIds},
    local::{LocalDisk, LocalLog, LocalStore},
    scylla::ScyllaStore,
};
use stablepipe_pipeline::{
    ports::{Log, Ports, Store},
    runtime::{Directory, Supervisor},
};
use tokio::runtime::Handle;

use crate::{config::Config, installation};

pub struct Backend {
    pub ports: Ports,
    pub store: Option<Arc<dyn Store>>,
    pub directory: Arc<Directory>,
    pub has_outside_registry: bool,
}

impl Backend {
    /// Creates what does not exist yet.
    pub fn open(
        config: &Config,
        master_key: &MasterKey,
        needs_store: bool,
        supervisor: &mut Supervisor,
        tokio: &Handle,
    ) -> anyhow::Result<Self> {
        let (disk, topics) = (LocalDisk::open(&config.data_dir.join("store")).context("data_dir")?, config.topics());
        let (log, schema_ids): (Arc<dyn Log>, _) = match &config.cluster {
            None => (Arc::new(LocalLog::open(&disk)?), Vec::new()),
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
        let (directory, has_outside_registry) = (Directory::start(supervisor, log.clone())?, !schema_ids.is_empty());
        let deployment_id = installation::identify(&directory, master_key, schema_ids)?;
        store.iter().try_for_each(|store| tokio.block_on(installation::claim_store(&**store, &deployment_id)))?;
        Ok(Self { ports: Ports { log, disk: Arc::new(disk), deployment_id }, store, directory, has_outside_registry })
    }
}
