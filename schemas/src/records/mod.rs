//! The Rust side of the `.avsc` files, which document each field.

mod address;
mod chain;
mod checkout;
mod command;
mod directory;
mod endpoint;
mod event;
mod order;
mod refund;
mod request;
mod state;
mod transfer;
mod webhook;

pub use address::*;
pub use chain::*;
pub use checkout::*;
pub use command::*;
pub use directory::*;
pub use endpoint::*;
pub use event::*;
pub use order::*;
pub use refund::*;
pub use request::*;
pub use state::*;
pub use transfer::*;
pub use webhook::*;
