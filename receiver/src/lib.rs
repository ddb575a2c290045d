//! The merchant's side of stablepipe's webhooks.
//!
//! Give each request's raw body to [`Inbox::receive`], and answer 2xx once it returns. A worker then ships what
//! [`Inbox::unshipped`] lists. [`shop`] is a whole program made of these.

#[cfg(feature = "inbox")]
mod inbox;
#[cfg(feature = "shop")]
pub mod shop;
pub mod signature;

#[cfg(feature = "inbox")]
pub use inbox::{Error, Inbox, Receipt};
