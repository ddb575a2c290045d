//! Keeps merchants' URLs from reaching the operator's own network.

use std::{
    collections::HashMap,
    net::{IpAddr, SocketAddr, ToSocketAddrs},
    sync::{Arc, LazyLock},
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use ipnet::IpNet;
use parking_lot::Mutex;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use stablepipe_schemas::Invalid;
use url::{Host, Url};

static NOT_PUBLIC: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    let ipv4 = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 192.0.2.0/24 \
                192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3";
    // All but global unicast, 2000::/3; and within that, tunnels and documentation.
    let ipv6 = "::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 2002::/16 3fff::/20";
    [ipv4, ipv6].iter().flat_map(|list| list.split_whitespace()).map(|net| net.parse().expect("a network")).collect()
});

#[derive(Clone)]
pub struct Guard {
    allowed: Arc<[IpNet]>,
}

impl Guard {
    pub fn new(allow_networks: &[IpNet]) -> Self {
        Self { allowed: allow_networks.into() }
    }

    /// Plain HTTP may go only to an allowed network.
    pub fn check_address(&self, address: IpAddr, is_encrypted: bool) -> Result<(), Invalid> {
        let address = address.to_canonical();
        let is_in = |networks: &[IpNet]| networks.iter().any(|network| network.contains(&address));
        if is_in(&self.allowed) {
            Ok(())
        } else if is_in(&NOT_PUBLIC) {
            Err(Invalid(format!("{address} is a private address; add its network to webhooks.allow_networks")))
        } else if is_encrypted {
            Ok(())
        } else {
            Err(Invalid(format!("use https, or add {address} to webhooks.allow_networks")))
        }
    }

    /// Checks what the text alone shows. A name is checked each time that it is resolved.
    pub fn check_url(&self, text: &str) -> Result<Url, Invalid> {
        let url = Url::parse(text).map_err(|error| Invalid(format!("it is not a URL: {error}")))?;
        let is_encrypted = url.scheme() == "https";
        match url.host() {
            _ if !is_encrypted && url.scheme() != "http" => Err(Invalid("it must start with https://".into())),
            Some(Host::Ipv4(address)) => self.check_address(address.into(), is_encrypted),
            Some(Host::Ipv6(address)) => self.check_address(address.into(), is_encrypted),
            _ if !self.allowed.is_empty() => Ok(()),
            Some(Host::Domain("localhost")) => self.check_address(std::net::Ipv4Addr::LOCALHOST.into(), is_encrypted),
            _ if is_encrypted => Ok(()),
            _ => Err(Invalid("use https, or add the host's network to webhooks.allow_networks".into())),
        }
        .map(|()| url)
    }

    pub(super) fn resolver(&self, is_encrypted: bool) -> GuardedResolver {
        GuardedResolver { guard: self.clone(), is_encrypted, lookups: Arc::default() }
    }
}

/// Filters inside the resolver, so that the address that was checked is the one that is dialled.
#[derive(Clone)]
pub(super) struct GuardedResolver {
    guard: Guard,
    is_encrypted: bool,
    /// A lookup holds a thread for as long as the name server is silent, so each name has one at a time.
    lookups: Arc<Mutex<HashMap<String, Lookup>>>,
}

type Lookup = Shared<BoxFuture<'static, Result<Vec<SocketAddr>, String>>>;

impl GuardedResolver {
    fn look_up(&self, name: &str) -> Lookup {
        let start = || {
            let (name, lookups) = (name.to_owned(), self.lookups.clone());
            let task = tokio::task::spawn_blocking(move || {
                let found = (name.as_str(), 0).to_socket_addrs().map(Vec::from_iter);
                lookups.lock().remove(&name);
                found
            });
            async { task.await.map_err(|error| error.to_string())?.map_err(|error| error.to_string()) }.boxed().shared()
        };
        self.lookups.lock().entry(name.into()).or_insert_with(start).clone()
    }
}

impl Resolve for GuardedResolver {
    fn resolve(&self, name: Name) -> Resolving {
        let (Self { guard, is_encrypted, .. }, lookup) = (self.clone(), self.look_up(name.as_str()));
        Box::pin(async move {
            let (mut permitted, mut refusal) = (Vec::new(), None);
            for address in lookup.await? {
                match guard.check_address(address.ip(), is_encrypted) {
                    Ok(()) => permitted.push(address),
                    Err(problem) => refusal = Some(problem),
                }
            }
            match refusal {
                Some(problem) if permitted.is_empty() => Err(problem.into()),
                _ => Ok(Box::new(permitted.into_iter()) as Addrs),
            }
        })
    }
}
