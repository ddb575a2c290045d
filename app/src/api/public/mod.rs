//! What a payer's browser calls. There is no key here, so every route has a limit.

pub mod checkout;
mod limits;
pub mod link;
mod payment_request;

pub use limits::Limits;
