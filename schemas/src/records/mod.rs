//! The Rust side of the `.avsc` files, which document each field.

mod chain;
mod command;
mod directory;
mod event;
mod order;
mod request;
mod state;
mod transfer;
mod webhook;

pub use chain::*;
pub use command::*;
pub use directory::*;
pub use event::*;
pub use order::*;
pub use request::*;
pub use state::*;
pub use transfer::*;
pub use webhook::*;
