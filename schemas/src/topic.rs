//! The topic catalogue.

use std::{fmt, time::Duration};

use crate::Name;

/// A topic, named without the installation's prefix.
#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum Topic {
    Commands,
    Replies,
    Events,
    Orders,
    Instructions,
    Transfers,
    Exceptions,
    Addresses,
    Refunds,
    Links,
    Replays,
    EngineRequests,
    EngineAnswers,
    EngineState,
    ControlRequests,
    ControlState,
    Directory,
    ChainRaw(Name),
    /// The blocks that a producer has published and that can still be replaced.
    ChainState(Name),
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Retention {
    For(Duration),
    /// The last value of each key stays.
    Compacted,
}

const DAY: Duration = Duration::from_hours(24);

impl Topic {
    /// Every topic that does not belong to a chain.
    pub const FIXED: [Self; 17] = [
        Self::Commands,
        Self::Replies,
        Self::Events,
        Self::Orders,
        Self::Instructions,
        Self::Transfers,
        Self::Exceptions,
        Self::Addresses,
        Self::Refunds,
        Self::Links,
        Self::Replays,
        Self::EngineRequests,
        Self::EngineAnswers,
        Self::EngineState,
        Self::ControlRequests,
        Self::ControlState,
        Self::Directory,
    ];

    /// How long compaction keeps a tombstone. A reader that is away for longer can miss a delete.
    pub const TOMBSTONE_LIFE: Duration = DAY.saturating_mul(7);

    pub fn of_chain(chain: &Name) -> [Self; 2] {
        [Self::ChainRaw(chain.clone()), Self::ChainState(chain.clone())]
    }

    /// Whether it has a partition per shard, rather than just one.
    pub fn is_sharded(&self) -> bool {
        use Topic::*;
        !matches!(self, ControlRequests | ControlState | Directory | ChainRaw(_) | ChainState(_))
    }

    pub fn retention(&self) -> Retention {
        use Topic::*;
        match self {
            EngineAnswers => Retention::For(Duration::from_hours(1)),
            Replies => Retention::For(7 * DAY),
            ChainRaw(_) => Retention::For(14 * DAY),
            Commands | Events | Replays | EngineRequests | ControlRequests => Retention::For(30 * DAY),
            Orders | Instructions | Transfers | Exceptions | Addresses | Refunds | Links | EngineState
            | ControlState | Directory | ChainState(_) => Retention::Compacted,
        }
    }

    /// The name, less the chain's if it has one.
    pub fn stem(&self) -> &'static str {
        match self {
            Self::Commands => "order.commands",
            Self::Replies => "order.replies",
            Self::Events => "payment.events",
            Self::Orders => "payment.orders",
            Self::Instructions => "payment.instructions",
            Self::Transfers => "payment.transfers",
            Self::Exceptions => "payment.exceptions",
            Self::Addresses => "payment.addresses",
            Self::Refunds => "payment.refunds",
            Self::Links => "payment.links",
            Self::Replays => "webhook.replays",
            Self::EngineRequests => "engine.requests",
            Self::EngineAnswers => "engine.answers",
            Self::EngineState => "engine.state",
            Self::ControlRequests => "control.requests",
            Self::ControlState => "control.state",
            Self::Directory => "control.directory",
            Self::ChainRaw(_) => "chain.raw",
            Self::ChainState(_) => "chain.state",
        }
    }
}

impl fmt::Display for Topic {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::ChainRaw(chain) | Self::ChainState(chain) => write!(formatter, "{}.{chain}", self.stem()),
            _ => formatter.write_str(self.stem()),
        }
    }
}
