//! Every process's copy of the small tables: API keys, webhook endpoints and facts about the installation.

use std::{
    collections::{BTreeMap, btree_map},
    sync::Arc,
    time::Instant,
};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use stablepipe_schemas::{
    ApiKey, ChainEnrolment, ChainHalt, Deployment, Endpoint, EndpointId, Name, Org, Record, Tenant, Timestamp, Topic,
};
use tokio::sync::watch;

use super::{Supervisor, supervisor::TICK};
use crate::{
    Batch, Fault,
    ports::{End, Log, Partition, Reader},
};

const CATCH_UP_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(30);

pub struct Directory {
    log: Arc<dyn Log>,
    tail: Mutex<Tail>,
    tables: RwLock<Tables>,
    endpoints_added: watch::Sender<()>,
}

struct Tail {
    reader: Box<dyn Reader>,
    /// All that was written before this moment has been read.
    complete_at: Option<Instant>,
}

#[derive(Default)]
struct Tables {
    deployment: Option<Deployment>,
    enrolments: HashMap<Name, ChainEnrolment>,
    keys_by_digest: HashMap<String, Arc<ApiKey>>,
    orgs: BTreeMap<Name, Org>,
    halts: BTreeMap<(Name, Timestamp), ChainHalt>,
    endpoints: BTreeMap<Tenant, BTreeMap<EndpointId, watch::Sender<Arc<Endpoint>>>>,
}

/// A record that the directory keeps.
pub trait Entry: Record {
    fn key(&self) -> String;
}

impl Entry for Deployment {
    fn key(&self) -> String {
        format!("deployment/{}", self.id)
    }
}

impl Entry for ChainEnrolment {
    fn key(&self) -> String {
        format!("chain/{}", self.chain)
    }
}

impl Entry for ChainHalt {
    fn key(&self) -> String {
        format!("halt/{}/{}", self.chain, self.at.0)
    }
}

impl Entry for Org {
    fn key(&self) -> String {
        format!("org/{}", self.org)
    }
}

impl Entry for ApiKey {
    fn key(&self) -> String {
        self.id.to_string()
    }
}

const PARTITION: Partition = Partition { topic: Topic::Directory, index: 0 };

impl Directory {
    /// Reads all of it.
    pub fn open(log: Arc<dyn Log>) -> Result<Arc<Self>, Fault> {
        let reader = log.reader(&[(PARTITION, log.offsets(&PARTITION, End::Written)?.start)])?;
        let tail = Mutex::new(Tail { reader, complete_at: None });
        let directory =
            Arc::new(Self { log, tail, tables: RwLock::default(), endpoints_added: watch::Sender::new(()) });
        directory.catch_up(Instant::now()).map(|()| directory)
    }

    pub fn keep_following(self: Arc<Self>, supervisor: &mut Supervisor) {
        supervisor.spawn("directory", move |job| {
            while !job.is_stopping() {
                self.poll()?;
                job.report(Ok(()));
                job.sleep(TICK);
            }
            Ok(())
        });
    }

    /// Takes what has arrived.
    pub fn poll(&self) -> Result<(), Fault> {
        let mut tail = self.tail.lock();
        tail.reader.wait(std::time::Duration::ZERO)?;
        self.drain(&mut *tail.reader)
    }

    /// Blocks until all that any process wrote before `moment` is here. Callers that wait together share one look.
    pub fn catch_up(&self, moment: Instant) -> Result<(), Fault> {
        let mut tail = self.tail.lock();
        if tail.complete_at > Some(moment) {
            return Ok(());
        }
        let started = Instant::now();
        let too_slow = || Fault::Retry(format!("{PARTITION} cannot be read to its end"));
        if started > moment + CATCH_UP_TIMEOUT {
            return Err(too_slow());
        }
        let end = self.log.end(&PARTITION, End::Written)?;
        loop {
            self.drain(&mut *tail.reader)?;
            if tail.reader.position(0)? >= end {
                tail.complete_at = Some(started);
                return Ok(());
            }
            if started.elapsed() > CATCH_UP_TIMEOUT {
                return Err(too_slow());
            }
            tail.reader.wait(TICK)?;
        }
    }

    /// Blocks until the entry is durable and can be read here.
    pub fn put(&self, entry: &impl Entry) -> Result<(), Fault> {
        let mut batch = Batch::new(0);
        batch.send(Topic::Directory, &entry.key(), entry);
        self.log.append(&batch)?;
        self.catch_up(Instant::now())
    }

    fn drain(&self, reader: &mut dyn Reader) -> Result<(), Fault> {
        while let Some(message) = reader.next(0)? {
            let (record, mut tables) = (&message.value, self.tables.write());
            if ApiKey::is(record) {
                let key = ApiKey::decode(record)?;
                tables.keys_by_digest.insert(key.digest.clone(), Arc::new(key));
            } else if Org::is(record) {
                let org = Org::decode(record)?;
                tables.orgs.insert(org.org.clone(), org);
            } else if Endpoint::is(record) {
                let endpoint = Arc::new(Endpoint::decode(record)?);
                match tables.endpoints.entry(endpoint.tenant()).or_default().entry(endpoint.id) {
                    btree_map::Entry::Occupied(known) => drop(known.get().send_replace(endpoint)),
                    btree_map::Entry::Vacant(place) => {
                        place.insert(watch::Sender::new(endpoint));
                        self.endpoints_added.send_replace(());
                    }
                }
            } else if ChainHalt::is(record) {
                let halt = ChainHalt::decode(record)?;
                tables.halts.insert((halt.chain.clone(), halt.at), halt);
            } else if ChainEnrolment::is(record) {
                let enrolment = ChainEnrolment::decode(record)?;
                tables.enrolments.insert(enrolment.chain.clone(), enrolment);
            } else {
                // Processes that start together each write one, and the first wins.
                let deployment = Deployment::decode(record)?;
                if tables.deployment.as_ref().is_none_or(|first| first.id == deployment.id) {
                    tables.deployment = Some(deployment);
                }
            }
        }
        Ok(())
    }

    pub fn deployment(&self) -> Option<Deployment> {
        self.tables.read().deployment.clone()
    }

    pub fn enrolled_chains(&self) -> Vec<Name> {
        self.tables.read().enrolments.keys().cloned().collect()
    }

    pub fn enrolment(&self, chain: &str) -> Option<ChainEnrolment> {
        self.tables.read().enrolments.get(chain).cloned()
    }

    /// Newest first.
    pub fn halts(&self, chain: &str) -> Vec<ChainHalt> {
        self.tables.read().halts.values().rev().filter(|halt| halt.chain == chain).cloned().collect()
    }

    pub fn key(&self, digest: &str) -> Option<Arc<ApiKey>> {
        self.tables.read().keys_by_digest.get(digest).cloned()
    }

    pub fn keys(&self) -> Vec<Arc<ApiKey>> {
        self.tables.read().keys_by_digest.values().cloned().collect()
    }

    pub fn org(&self, name: &str) -> Option<Org> {
        self.tables.read().orgs.get(name).cloned()
    }

    pub fn orgs(&self) -> Vec<Org> {
        self.tables.read().orgs.values().cloned().collect()
    }

    /// Deleted ones too.
    pub fn endpoints(&self, tenant: &Tenant) -> Vec<Arc<Endpoint>> {
        let tables = self.tables.read();
        tables.endpoints.get(tenant).into_iter().flat_map(BTreeMap::values).map(|it| it.borrow().clone()).collect()
    }

    /// Every endpoint, each with its later changes.
    pub fn follow_endpoints(&self) -> Vec<watch::Receiver<Arc<Endpoint>>> {
        self.tables.read().endpoints.values().flat_map(BTreeMap::values).map(watch::Sender::subscribe).collect()
    }

    pub(super) fn watch_new_endpoints(&self) -> watch::Receiver<()> {
        self.endpoints_added.subscribe()
    }
}
