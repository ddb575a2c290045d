use std::path::Path;

use parking_lot::Mutex;
use rusqlite::{Connection, TransactionBehavior::Immediate};
use serde::Deserialize;

use crate::signature;

const SCHEMA: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    CREATE TABLE IF NOT EXISTS inbox (event_id TEXT PRIMARY KEY, type TEXT NOT NULL, received_at TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS orders (
        merchant_order_id TEXT PRIMARY KEY, payment_order_id TEXT NOT NULL, status TEXT NOT NULL, version INTEGER NOT NULL
    );
    CREATE TABLE IF NOT EXISTS outbox (merchant_order_id TEXT PRIMARY KEY, event_id TEXT NOT NULL, shipped_at TEXT);
    CREATE INDEX IF NOT EXISTS unshipped ON outbox (merchant_order_id) WHERE shipped_at IS NULL;";

/// Events, orders and what is still to ship, in one SQLite file. Its calls block.
pub struct Inbox {
    database: Mutex<Connection>,
    secret: String,
}

/// Answer 2xx to both.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Receipt {
    Recorded,
    Duplicate,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Answer 401.
    #[error("the signature is missing, wrong or stale")]
    Unsigned,
    /// Answer 400.
    #[error("the body is not an event: {0}")]
    Malformed(#[from] serde_json::Error),
    /// Answer 500, so that the event comes again.
    #[error("the database failed: {0}")]
    Database(#[from] rusqlite::Error),
}

/// Its id is read from the body, as `X-Event-Id` is not signed.
#[derive(Deserialize)]
struct Event {
    id: String,
    #[serde(rename = "type")]
    kind: String,
    data: Data,
}

#[derive(Deserialize)]
struct Data {
    merchant_order_id: Option<String>,
    payment_order_id: Option<String>,
    #[serde(alias = "status")]
    to_status: Option<String>,
    version: Option<i64>,
}

impl Inbox {
    pub fn open(path: impl AsRef<Path>, secret: String) -> Result<Self, Error> {
        let database = Connection::open(path)?;
        database.execute_batch(SCHEMA)?;
        Ok(Self { database: Mutex::new(database), secret })
    }

    /// `header` is the value of [`signature::HEADER`], and `body` the bytes as they came.
    pub fn receive(&self, header: &str, body: &[u8]) -> Result<Receipt, Error> {
        if !signature::verify(&self.secret, header, body, signature::now_seconds()) {
            return Err(Error::Unsigned);
        }
        let Event { id, kind, data } = serde_json::from_slice(body)?;
        let mut database = self.database.lock();
        let transaction = database.transaction_with_behavior(Immediate)?;
        if transaction.execute("INSERT INTO inbox VALUES (?, ?, datetime()) ON CONFLICT DO NOTHING", (&id, &kind))? == 0
        {
            return Ok(Receipt::Duplicate);
        }
        if let Some(version) = data.version {
            // By version, not by a table of allowed moves: a payment can follow a reorg, or be accepted after expiry.
            transaction.execute(
                "INSERT INTO orders VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE
                 SET status = excluded.status, version = excluded.version WHERE excluded.version > version",
                (&data.merchant_order_id, &data.payment_order_id, &data.to_status, version),
            )?;
        }
        if kind == "payment.finalized" {
            transaction.execute(
                "INSERT INTO outbox VALUES (?, ?, NULL) ON CONFLICT DO NOTHING",
                (&data.merchant_order_id, &id),
            )?;
        }
        transaction.commit()?;
        Ok(Receipt::Recorded)
    }

    /// The merchant order ids that are paid and not marked as shipped. A crash between shipping and marking lists
    /// one again, so give the id to whatever ships as its idempotency key.
    pub fn unshipped(&self) -> Result<Vec<String>, Error> {
        let database = self.database.lock();
        let mut query = database.prepare_cached("SELECT merchant_order_id FROM outbox WHERE shipped_at IS NULL")?;
        Ok(query.query_map((), |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    pub fn mark_shipped(&self, merchant_order_id: &str) -> Result<(), Error> {
        let update = "UPDATE outbox SET shipped_at = datetime() WHERE merchant_order_id = ? AND shipped_at IS NULL";
        Ok(self.database.lock().execute(update, [merchant_order_id]).map(drop)?)
    }
}
