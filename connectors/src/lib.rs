//! All that touches the outside: chains, Kafka, ScyllaDB, the local disk and merchants' endpoints.

pub mod evm;
pub mod kafka;
pub mod local;
mod master_key;
pub mod scylla;
pub mod webhook;

pub use master_key::MasterKey;

/// An HTTP error with its causes and without its URL, which may hold a key.
fn describe(error: reqwest::Error) -> String {
    format!("{:#}", anyhow::Error::from(error.without_url()))
}
