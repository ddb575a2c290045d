//! The stages, which are pure state machines, and the runtime that drives them through the ports.

mod batch;
pub mod chains;
pub mod control;
pub mod decode;
pub mod engine;
mod fault;
pub mod follower;
pub mod lane;
pub mod normalizer;
mod pages;
pub mod ports;
pub mod runtime;
pub mod sieve;
pub mod stage;
mod table;
pub mod xpub;

pub use batch::{Batch, Keep, Outgoing};
pub use fault::Fault;
