//! Drives the stages through the ports. It is the same for every back end.

mod client;
mod directory;
mod driver;
mod inputs;
mod labels;
mod listed;
mod listing;
pub mod maintenance;
mod meters;
mod nodes;
mod producer;
mod projector;
mod rows;
mod session;
mod supervisor;
mod tallies;
mod verifier;
pub mod webhooks;

pub use client::Client;
pub use directory::{Directory, Entry};
pub use driver::{run_stage, start_stage};
pub use listed::Listed;
pub use listing::{Page, Shelf};
pub use nodes::Nodes;
pub use producer::{ChainStatus, Source, StatusBoard, run_producer, start_producers};
pub use projector::{run_projector, start_projector};
pub use supervisor::{Job, Problem, Supervisor};
pub use verifier::start_refund_verifier;
