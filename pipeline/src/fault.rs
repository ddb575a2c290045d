use std::fmt::Display;

use stablepipe_schemas::codec::Undecodable;

/// A failure, sorted by what happens next.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Fault {
    /// Something outside is unwell, or another process took over. The job starts again from what it committed.
    #[error("{0}")]
    Retry(String),
    /// Going on could lose or invent a payment. The job stays down until an operator acts.
    #[error("{0}")]
    Halt(String),
}

impl Fault {
    pub fn lost_input(partition: impl Display, offset: i64) -> Self {
        Self::Halt(format!(
            "{partition} no longer holds offset {offset}: records were lost to retention or deletion before they were \
             read. Stop every process, and run `stablepipe recover`"
        ))
    }

    /// For `map_err`: names what was being done.
    pub fn retry<E: Display>(doing: impl Display) -> impl FnOnce(E) -> Self {
        move |error| Self::Retry(format!("{doing}: {error}"))
    }
}

impl From<Undecodable> for Fault {
    fn from(error: Undecodable) -> Self {
        Self::Halt(error.to_string())
    }
}
