//! The stages' own bookkeeping. Keys carry a prefix, as several kinds share a topic.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    Address, Env, Name, OrderId, RequestKeyId, Row, Tenant, Timestamp, Topic, codec::keyed_by_id, tenant::has_tenant,
};

/// The next number of each kind. Numbers have no gaps, so lists and deliveries can page by them.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Counters {
    pub org: Name,
    pub env: Env,
    pub orders: i64,
    pub exceptions: i64,
    pub addresses: i64,
    pub events: i64,
    pub transfers: i64,
    pub refunds: i64,
    pub links: i64,
    pub open_exceptions: i64,
    /// The ends of the queue of idempotency keys.
    pub oldest_key: Option<RequestKeyId>,
    pub newest_key: Option<RequestKeyId>,
}

has_tenant!(Counters, Policy);

impl Counters {
    pub fn new(tenant: &Tenant) -> Self {
        Self {
            org: tenant.org.clone(),
            env: tenant.env,
            orders: 0,
            exceptions: 0,
            addresses: 0,
            events: 0,
            transfers: 0,
            refunds: 0,
            links: 0,
            open_exceptions: 0,
            oldest_key: None,
            newest_key: None,
        }
    }
}

impl Row for Counters {
    type Id = Tenant;
    const TOPIC: Topic = Topic::EngineState;

    fn id(&self) -> Tenant {
        self.tenant()
    }

    fn write_key(tenant: &Tenant, key: &mut Vec<u8>) {
        key.extend(format!("counters/{tenant}").bytes());
    }
}

/// What an org accepts without an operator. By default, nothing.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Policy {
    pub org: Name,
    pub env: Env,
    pub accept_late: bool,
    pub accept_overpaid: bool,
}

impl Row for Policy {
    type Id = Tenant;
    const TOPIC: Topic = Topic::EngineState;

    fn id(&self) -> Tenant {
        self.tenant()
    }

    fn write_key(tenant: &Tenant, key: &mut Vec<u8>) {
        key.extend(format!("policy/{tenant}").bytes());
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct RequestKey {
    pub id: RequestKeyId,
    pub payment_order_id: OrderId,
    pub at: Timestamp,
    pub next: Option<RequestKeyId>,
}

keyed_by_id!(RequestKey, RequestKeyId, EngineState, |_| false);

#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct BlockPoint {
    pub number: i64,
    pub time: Timestamp,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct ChainProgress {
    pub chain: Name,
    pub head: Option<i64>,
    pub safe: Option<BlockPoint>,
    pub finalized: Option<BlockPoint>,
    pub recent_times: Vec<Timestamp>,
    pub heard_at: Timestamp,
    pub first: Option<i64>,
}

impl Row for ChainProgress {
    type Id = Name;
    const TOPIC: Topic = Topic::EngineState;

    fn id(&self) -> Name {
        self.chain.clone()
    }

    fn write_key(chain: &Name, key: &mut Vec<u8>) {
        key.extend(format!("chain/{chain}").bytes());
    }
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub struct ChainCursor {
    pub next: i64,
    pub safe: Option<i64>,
    pub finalized: Option<i64>,
    pub swept: Option<i64>,
}

/// The next offset of each input. A group's offsets expire and can be rewound; these are part of the state.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Positions {
    pub offsets: BTreeMap<String, i64>,
}

impl Positions {
    pub const KEY: &str = "positions";
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct AddressOwner {
    pub env: Env,
    pub address: Address,
    pub org: Name,
}

impl Row for AddressOwner {
    type Id = (Env, Address);
    const TOPIC: Topic = Topic::ControlState;

    fn id(&self) -> (Env, Address) {
        (self.env, self.address)
    }

    fn write_key((env, address): &(Env, Address), key: &mut Vec<u8>) {
        key.extend(format!("owner/{env}/{address}").bytes());
    }

    fn is_open(&self) -> bool {
        false
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Claims {
    pub count: i64,
    pub since: Timestamp,
}

impl Row for Claims {
    type Id = ();
    const TOPIC: Topic = Topic::EngineState;

    fn id(&self) {}

    fn write_key((): &(), key: &mut Vec<u8>) {
        key.extend(b"claims");
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Rest {
    pub until: Option<Timestamp>,
}

impl Row for Rest {
    type Id = ();
    const TOPIC: Topic = Topic::EngineState;

    fn id(&self) {}

    fn write_key((): &(), key: &mut Vec<u8>) {
        key.extend(b"rest");
    }
}
