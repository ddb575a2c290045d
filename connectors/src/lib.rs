//! All that touches the outside: chains, Kafka, ScyllaDB, the local disk and merchants' endpoints.

pub mod chains;
mod finding;
pub mod kafka;
pub mod local;
mod master_key;
pub mod scylla;
pub mod webhook;
mod writer;

use std::time::{Duration, SystemTime};

pub use finding::{Finding, Level};
pub use master_key::MasterKey;

/// An HTTP error with its causes and without its URL, which may hold a key.
fn describe(error: reqwest::Error) -> String {
    format!("{:#}", anyhow::Error::from(error.without_url()))
}

fn retry_after(response: &reqwest::Response) -> Option<Duration> {
    let text = response.headers().get(reqwest::header::RETRY_AFTER)?.to_str().ok()?;
    match text.parse::<u64>() {
        Ok(seconds) => Some(Duration::from_secs(seconds.min(u32::MAX.into()))),
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok(),
    }
}
