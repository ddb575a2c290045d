//! Facts that the first start records, and that every later start must agree with.

use anyhow::{Context, ensure};
use stablepipe_connectors::MasterKey;
use stablepipe_pipeline::{
    chains::{Chain, Token},
    ports::{Store, StoreRow, StoreTable, wall_clock},
    runtime::Directory,
};
use stablepipe_schemas::{ChainEnrolment, Deployment, Timestamp};

/// The version of everything that is stored: topics, tables and the data directory.
const FORMAT: i64 = 1;

/// The store's row that says whose it is.
const OWNER: &str = "installation";

/// Returns the installation's id.
pub fn identify(directory: &Directory, master_key: &MasterKey, wire_ids: Vec<u32>) -> anyhow::Result<String> {
    if directory.deployment().is_none() {
        let id = const_hex::encode(rand::random::<[u8; 16]>());
        directory.put(&Deployment {
            master_key_check: master_key.seal(b"", id.as_bytes()),
            id,
            format: FORMAT,
            schema_ids: wire_ids.clone(),
            is_importing: false,
        })?;
    }
    let Deployment { id, schema_ids, is_importing, .. } = check(directory, master_key)?;
    ensure!(
        !is_importing,
        "an import into these topics was not finished; import again, with a new topic_prefix and keyspace"
    );
    ensure!(
        wire_ids.starts_with(&schema_ids) && wire_ids.is_empty() == schema_ids.is_empty(),
        "kafka.schema_registry: the topics were written with another registry's ids; go back to that one"
    );
    Ok(id)
}

/// That this release and this key can open it.
pub fn check(directory: &Directory, master_key: &MasterKey) -> anyhow::Result<Deployment> {
    let deployment = directory.deployment().context("it holds no installation")?;
    let Deployment { id, format, master_key_check, .. } = &deployment;
    ensure!(
        *format <= FORMAT,
        "the stored data has format {format}, and this release reads up to {FORMAT}: upgrade stablepipe"
    );
    ensure!(
        master_key.open(master_key_check, id.as_bytes()).is_some(),
        "STABLEPIPE_MASTER_KEY: this is not the key that the installation was first started with, or last resealed with"
    );
    Ok(deployment)
}

/// Another installation's events, left in the store, would be sent to this one's merchants.
pub async fn claim_store(store: &dyn Store, id: &str) -> anyhow::Result<()> {
    // Versions fall with time, so the first claim wins.
    let claim = StoreRow { number: 0, version: (1 << 50) - wall_clock().0, body: id.into() };
    store.write(StoreTable::Cursors, OWNER, vec![claim]).await?;
    let holder = store.read(StoreTable::Cursors, OWNER, 0..1).await?;
    ensure!(
        holder.iter().all(|row| row.body == id.as_bytes()),
        "scylla.keyspace: it holds the data of other topics than those of kafka.topic_prefix; use a new keyspace"
    );
    Ok(())
}

pub async fn is_unclaimed(store: &dyn Store) -> anyhow::Result<bool> {
    Ok(store.cursor(OWNER).await?.is_none())
}

/// The chain with every token that it ever had, as payers may still hold instructions for one that was replaced,
/// and when it was first configured.
pub fn enrol(directory: &Directory, configured: &Chain) -> anyhow::Result<(Chain, Timestamp)> {
    let (earlier, mut chain) = (directory.enrolment(&configured.name), configured.clone());
    for token in earlier.iter().flat_map(|earlier| &earlier.tokens) {
        if chain.tokens.iter().all(|current| current.contract != token.contract) {
            let name = format!("{}.former", token.name.trim_end_matches(".former")).into();
            chain.tokens.push(Token { name, ..token.clone() });
        }
    }
    let at = earlier.as_ref().map_or_else(wall_clock, |earlier| earlier.at);
    let enrolment = ChainEnrolment { chain: chain.name.clone(), at, tokens: chain.tokens.clone() };
    if earlier.as_ref() != Some(&enrolment) {
        directory.put(&enrolment)?;
    }
    Ok((chain, at))
}
