//! The stages are pure, so these tests need no server and no clock.

mod allocation;
mod commands;
mod decoders;
mod exceptions;
mod expiry;
mod follower;
mod lane;
mod payments;
mod promises;
mod refunds;
mod resolutions;
mod shop;
mod xpub;
