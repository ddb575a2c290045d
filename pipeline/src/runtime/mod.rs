//! Drives the stages through the ports. It is the same for every back end.

mod client;
mod directory;
mod driver;
mod inputs;
mod listing;
mod producer;
mod projector;
mod rows;
mod sender;
mod session;
mod sink;
mod supervisor;

pub use client::Client;
pub use directory::{Directory, Entry};
pub use driver::start_stage;
pub use listing::{Listed, Page, list};
pub use producer::{Source, start_producers};
pub use projector::start_projector;
pub use sink::{Sink, start_sink};
pub use supervisor::{Job, Problem, Supervisor};
