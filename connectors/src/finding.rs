use std::fmt::Display;

use serde::Serialize;

/// The result of one check of a configuration.
#[derive(Serialize)]
pub struct Finding {
    pub level: Level,
    pub subject: String,
    pub check: &'static str,
    /// Unless all is well, it says what to change.
    pub message: String,
}

#[derive(Clone, Copy, Eq, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    Warn,
    Fail,
}

impl Level {
    pub fn of(self, subject: impl Display, check: &'static str, message: impl Display) -> Finding {
        Finding { level: self, subject: subject.to_string(), check, message: message.to_string() }
    }
}

impl Finding {
    pub fn of(subject: impl Display, check: &'static str, result: Result<impl Display, impl Display>) -> Self {
        match result {
            Ok(message) => Level::Ok.of(subject, check, message),
            Err(message) => Level::Fail.of(subject, check, message),
        }
    }

    pub(crate) fn of_replicas(subject: &str, count: usize) -> Self {
        match count {
            3.. => Level::Ok.of(subject, "replication", format_args!("{count} copies")),
            _ => Level::Warn.of(
                subject,
                "replication",
                format_args!("{count} of each record, so losing a server loses data or stops payments; use 3 servers and {subject}.replication_factor = 3"),
            ),
        }
    }
}
