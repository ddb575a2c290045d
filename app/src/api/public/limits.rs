use std::{
    hash::Hash,
    net::{IpAddr, SocketAddr},
    num::NonZeroU32,
    sync::Arc,
};

use axum::{
    extract::{ConnectInfo, FromRequestParts},
    http::request::Parts,
};
use governor::{DefaultKeyedRateLimiter, Quota, clock::Clock};
use ipnet::IpNet;
use stablepipe_schemas::{LinkId, OrderId};

use crate::{
    api::{Api, ApiError},
    config::Web,
};

const fn count(number: u32) -> NonZeroU32 {
    NonZeroU32::new(number).expect("it is not zero")
}

const READS: Quota = Quota::per_second(count(5)).allow_burst(count(20));
const CHECKOUTS_PER_VISITOR: Quota = Quota::per_minute(count(5));
const KEYS_BEFORE_SWEEP: usize = 10_000;

/// Per process.
pub struct Limits {
    trusted_proxies: Vec<IpNet>,
    pub session_reads: Limit<OrderId>,
    pub visitor_reads: Limit<IpAddr>,
    pub visitor_checkouts: Limit<(IpAddr, LinkId)>,
    pub link_checkouts: Limit<LinkId>,
}

impl Limits {
    pub fn new(web: &Web) -> Self {
        Self {
            trusted_proxies: web.trusted_proxies.clone(),
            session_reads: Limit(DefaultKeyedRateLimiter::keyed(READS)),
            visitor_reads: Limit(DefaultKeyedRateLimiter::keyed(READS)),
            visitor_checkouts: Limit(DefaultKeyedRateLimiter::keyed(CHECKOUTS_PER_VISITOR)),
            link_checkouts: Limit(DefaultKeyedRateLimiter::keyed(Quota::per_minute(web.link_checkouts_per_minute))),
        }
    }
}

pub struct Limit<K: Clone + Eq + Hash>(DefaultKeyedRateLimiter<K>);

impl<K: Clone + Eq + Hash> Limit<K> {
    pub fn take(&self, key: &K) -> Result<(), ApiError> {
        if self.0.len() > KEYS_BEFORE_SWEEP && rand::random_ratio(1, 1000) {
            self.0.retain_recent();
        }
        let wait = |until: governor::NotUntil<_>| until.wait_time_from(self.0.clock().now());
        self.0
            .check_key(key)
            .map_err(|until| ApiError::too_many("too many requests; try again in a moment", wait(until)))
    }
}

/// Where a request comes from. One IPv6 visitor has a whole /64.
pub struct Visitor(pub IpAddr);

impl aide::OperationInput for Visitor {}

impl FromRequestParts<Arc<Api>> for Visitor {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, ApiError> {
        let peer =
            parts.extensions.get::<ConnectInfo<SocketAddr>>().expect("the server records it").ip().to_canonical();
        let headers = parts.headers.get_all("x-forwarded-for").iter().rev().filter_map(|value| value.to_str().ok());
        // Each proxy appends the address that called it, and all before that is the caller's own word.
        let mut hops = headers.flat_map(|list| list.rsplit(',')).map_while(|hop| hop.trim().parse::<IpAddr>().ok());
        let is_proxy = |address: &IpAddr| api.limits.trusted_proxies.iter().any(|network| network.contains(address));
        let visitor =
            if is_proxy(&peer) { hops.find(|hop| !is_proxy(hop)).unwrap_or(peer) } else { peer }.to_canonical();
        Ok(Self(IpNet::new_assert(visitor, if visitor.is_ipv6() { 64 } else { 32 }).network()))
    }
}
