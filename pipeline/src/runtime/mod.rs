//! Drives the stages through the ports. It is the same for every back end.

mod client;
mod directory;
mod driver;
mod inputs;
mod labels;
mod listed;
mod listing;
mod nodes;
mod producer;
mod projector;
mod rows;
mod session;
mod supervisor;
mod verifier;
pub mod webhooks;

pub use client::Client;
pub use directory::{Directory, Entry};
pub use driver::start_stage;
pub use listed::Listed;
pub use listing::{Page, Shelf};
pub use nodes::Nodes;
pub use producer::{ChainStatus, Source, StatusBoard, start_producers};
pub use projector::start_projector;
pub use supervisor::{Job, Problem, Supervisor};
pub use verifier::start_refund_verifier;
