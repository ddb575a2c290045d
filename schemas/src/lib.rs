//! What stablepipe writes to Kafka: value types, records, their Avro form and the topics. No I/O.

mod address;
mod amount;
pub mod codec;
mod id;
pub mod json;
mod records;
mod tenant;
mod text;
mod time;
mod topic;

pub use address::{Address, Family};
pub use amount::Amount;
pub use codec::{Record, Row};
pub use id::*;
pub use internment::Intern;
pub use records::*;
pub use tenant::{Env, Tenant};
pub use text::{Invalid, Name};
pub use time::Timestamp;
pub use topic::{Retention, Topic};
