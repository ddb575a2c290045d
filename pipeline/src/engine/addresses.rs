//! The addresses that a shard watches, and the pools from which orders take them.

use std::collections::VecDeque;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use smallvec::SmallVec;
use stablepipe_schemas::{
    Address, AddressId, AddressMode, AddressStatus, Amount, Env, Intern, ManagedAddress, Name, PoolLevel, Tenant,
    Timestamp,
};

use crate::{sieve::Sieve, table::prefetch};

/// A search that fails after this many addresses is remembered, so that the next one at its price is short.
const LONG_SEARCH: usize = 64;
const REMEMBERED_SEARCHES: usize = 16;
const SAMPLE: usize = 256;
const LOWEST_THRESHOLD: i64 = 5;

/// One address in one environment, on however many chains.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Account(u32);

impl Account {
    /// Accounts are numbered from zero, with no gaps.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Default)]
pub struct Addresses {
    /// An account is a place in it.
    accounts: IndexMap<(Env, Address), Watched, RandomState>,
    /// Nearly every address on a chain is a stranger's.
    sieve: Sieve,
    tenants: IndexMap<Tenant, Holdings, RandomState>,
}

#[derive(Default)]
struct Holdings {
    pools: Vec<(Name, Pool)>,
    /// By the number of the listing.
    numbered: Vec<Account>,
}

struct Watched {
    /// A place in `tenants`.
    tenant: usize,
    listings: SmallVec<[Listing; 1]>,
    /// Orders the pools after a restart.
    last_used: Timestamp,
}

/// An account's place in one chain's pool.
pub struct Listing {
    chain: Intern<Name>,
    number: i64,
    created_at: Timestamp,
    watched_after: Option<i64>,
    pub label: Option<Box<str>>,
    pub mode: AddressMode,
    pub status: AddressStatus,
    pub open_instructions: u32,
    /// Per mode.
    is_queued: [bool; 2],
}

impl Listing {
    fn is_free(&self) -> bool {
        self.mode == AddressMode::Shared || self.open_instructions == 0
    }

    fn shown_status(&self) -> AddressStatus {
        if self.status == AddressStatus::Available && !self.is_free() { AddressStatus::Allocated } else { self.status }
    }
}

/// What an order asks of an address: an amount of a token.
pub type Price = (Amount, Address);

#[derive(Default)]
struct Pool {
    /// Per mode, least recently used first. An address that is not available leaves once it reaches the front.
    queues: [VecDeque<Account>; 2],
    /// By shown status.
    counts: [i64; AddressStatus::ALL.len()],
    available_shared: i64,
    /// Prices at which no single address was free, each with the accounts that have changed since.
    exhausted: Vec<(Price, Vec<Account>)>,
}

impl Pool {
    fn count(&mut self, listing: &Listing, change: i64) {
        self.counts[listing.shown_status() as usize] += change;
        if (listing.mode, listing.status) == (AddressMode::Shared, AddressStatus::Available) {
            self.available_shared += change;
        }
    }

    fn enter(&mut self, account: Account, listing: &mut Listing) {
        self.count(listing, 1);
        let mode = listing.mode as usize;
        if listing.shown_status() == AddressStatus::Available && !std::mem::replace(&mut listing.is_queued[mode], true)
        {
            self.queues[mode].push_back(account);
        }
    }
}

impl Holdings {
    fn pool(&mut self, chain: &str) -> Option<&mut Pool> {
        self.pools.iter_mut().find(|(name, _)| name == chain).map(|(_, pool)| pool)
    }
}

impl Watched {
    fn listing(&mut self, chain: &str) -> &mut Listing {
        self.listings.iter_mut().find(|listing| *listing.chain == chain).expect("the account is listed on this chain")
    }
}

impl Addresses {
    pub fn insert(&mut self, row: &ManagedAddress) -> Account {
        let (entry, holdings) = (self.accounts.entry((row.env, row.address)), self.tenants.entry(row.tenant()));
        let account = Account(entry.index() as u32);
        entry.or_insert_with(|| Watched {
            tenant: holdings.index(),
            listings: SmallVec::new(),
            last_used: Timestamp::default(),
        });
        let mut listing = Listing {
            chain: row.chain.clone().into(),
            number: row.number,
            created_at: row.created_at,
            watched_after: row.watched_after,
            label: row.label.as_deref().map(Box::from),
            mode: row.mode,
            status: row.status,
            open_instructions: 0,
            is_queued: [false; 2],
        };
        let holdings = holdings.or_default();
        holdings.numbered.resize(holdings.numbered.len().max(row.number as usize + 1), account);
        holdings.numbered[row.number as usize] = account;
        if holdings.pool(&row.chain).is_none() {
            holdings.pools.push((row.chain.clone(), Pool::default()));
        }
        holdings.pool(&row.chain).expect("it was just made").enter(account, &mut listing);
        let listings = &mut self.accounts[account.index()].listings;
        listings.reserve_exact(1);
        listings.push(listing);
        self.sieve.insert(row.address.bytes());
        if self.sieve.keys_per_word() >= 4 {
            self.sieve = Sieve::new(2 * self.sieve.words());
            self.accounts.keys().for_each(|(_, address)| self.sieve.insert(address.bytes()));
        }
        self.note_change(account);
        account
    }

    /// Changes a listing, and keeps its pool's counts and queues true.
    pub fn change(&mut self, account: Account, chain: &str, change: impl FnOnce(&mut Listing)) {
        let watched = &mut self.accounts[account.index()];
        let pool = self.tenants[watched.tenant].pool(chain);
        let (pool, listing) = (pool.expect("a listed address has a pool"), watched.listing(chain));
        pool.count(listing, -1);
        if pool.queues[listing.mode as usize].pop_front_if(|front| *front == account).is_some() {
            listing.is_queued[listing.mode as usize] = false;
        }
        change(listing);
        pool.enter(account, listing);
        self.note_change(account);
    }

    /// The account may now have room for a price at which it had none.
    pub fn note_change(&mut self, account: Account) {
        for (_, pool) in &mut self.tenants[self.accounts[account.index()].tenant].pools {
            // With as many changes as addresses, a new search costs no more than they did.
            let most = pool.queues[AddressMode::Single as usize].len();
            pool.exhausted.retain_mut(|(_, changed)| {
                changed.push(account);
                changed.len() <= most
            });
        }
    }

    /// The least recently used available account that `fits`. It stays at the front until it is occupied.
    pub fn pick(
        &mut self,
        tenant: &Tenant,
        chain: &str,
        mode: AddressMode,
        price: Option<Price>,
        fits: impl Fn(Account) -> bool,
    ) -> Option<Account> {
        let pool = self.tenants.get_mut(tenant)?.pool(chain)?;
        let serves = |listing: &Listing| listing.mode == mode && listing.shown_status() == AddressStatus::Available;
        let price = price.filter(|_| mode == AddressMode::Single);
        if let Some((_, changed)) = pool.exhausted.iter_mut().find(|(known, _)| Some(*known) == price) {
            let is_good = |account: &Account| {
                self.accounts[account.index()].listings.iter().any(|it| *it.chain == chain && serves(it))
                    && fits(*account)
            };
            changed.truncate(changed.iter().rposition(is_good).map_or(0, |last| last + 1));
            return changed.last().copied();
        }
        let queue = &mut pool.queues[mode as usize];
        for _ in 0..queue.len() {
            let account = queue[0];
            let listing = self.accounts[account.index()].listing(chain);
            if !serves(listing) {
                listing.is_queued[mode as usize] = false;
                queue.pop_front();
            } else if fits(account) {
                return Some(account);
            } else {
                // To the back, so that the next order at this price does not try it again.
                queue.rotate_left(1);
            }
        }
        if let Some(price) = price.filter(|_| queue.len() > LONG_SEARCH) {
            pool.exhausted.truncate(REMEMBERED_SEARCHES - 1);
            pool.exhausted.insert(0, (price, Vec::new()));
        }
        None
    }

    /// The share of the pool's single addresses that `fit`, judged from a sample if there are many.
    pub fn share_of_pool(&self, tenant: &Tenant, chain: &str, fits: impl Fn(Account) -> bool) -> f64 {
        let pools = self.tenants.get(tenant).into_iter().flat_map(|holdings| &holdings.pools);
        let queues =
            pools.filter(|(name, _)| name == chain).map(|(_, pool)| &pool.queues[AddressMode::Single as usize]);
        let sample = queues.flat_map(|queue| queue.iter().step_by(queue.len() / SAMPLE + 1));
        let is_available = |account: &&Account| {
            self.listing(**account, chain).is_some_and(|it| it.shown_status() == AddressStatus::Available)
        };
        let verdicts: Vec<_> = sample.filter(is_available).map(|account| fits(*account)).collect();
        verdicts.iter().filter(|fits| **fits).count() as f64 / verdicts.len().max(1) as f64
    }

    /// Notes a use that a restored instruction shows.
    pub fn restore_use(&mut self, account: Account, at: Timestamp) {
        let last_used = &mut self.accounts[account.index()].last_used;
        *last_used = at.max(*last_used);
    }

    pub fn resume(&mut self) {
        for (chain, pool) in self.tenants.values_mut().flat_map(|holdings| &mut holdings.pools) {
            for queue in &mut pool.queues {
                queue.make_contiguous().sort_by_cached_key(|account| {
                    let watched = &mut self.accounts[account.index()];
                    (watched.last_used, watched.listing(chain).number)
                });
            }
        }
    }

    pub fn with_status(&self, status: AddressStatus) -> Vec<(Account, Name)> {
        let listings = (0..)
            .zip(self.accounts.values())
            .flat_map(|(index, it)| it.listings.iter().map(move |it| (Account(index), it)));
        listings
            .filter(|(_, listing)| listing.status == status)
            .map(|(account, it)| (account, (*it.chain).clone()))
            .collect()
    }

    /// Quicker than `find`, and now and then true of a stranger's.
    pub fn may_hold(&self, address: &Address) -> bool {
        self.sieve.may_hold(address.bytes())
    }

    pub fn find(&self, env: Env, address: &Address) -> Option<Account> {
        let (index, _, watched) = self.may_hold(address).then(|| self.accounts.get_full(&(env, *address)))??;
        prefetch(watched);
        Some(Account(index as u32))
    }

    pub fn prefetch(&self, env: Env, address: &Address) {
        self.find(env, address);
    }

    pub fn tenant(&self, account: Account) -> &Tenant {
        self.tenants.get_index(self.accounts[account.index()].tenant).expect("an account has a tenant").0
    }

    pub fn address(&self, account: Account) -> Address {
        self.accounts.keys()[account.index()].1
    }

    pub fn is_shared(&self, account: Account) -> bool {
        self.accounts[account.index()].listings.iter().any(|listing| listing.mode == AddressMode::Shared)
    }

    pub fn listing(&self, account: Account, chain: &str) -> Option<&Listing> {
        self.accounts[account.index()].listings.iter().find(|listing| *listing.chain == chain)
    }

    /// The account's mode on `chain`, if it can take an order there that names it.
    pub fn free_as(&self, account: Account, chain: &str) -> Option<AddressMode> {
        let takes = |listing: &&Listing| {
            matches!(listing.status, AddressStatus::Available | AddressStatus::Reserved) && listing.is_free()
        };
        self.listing(account, chain).filter(takes).map(|listing| listing.mode)
    }

    /// The level of each pool, and whether a shared address keeps it from running out.
    pub fn levels(&self, tenant: &Tenant) -> impl Iterator<Item = (PoolLevel, bool)> {
        self.tenants.get(tenant).into_iter().flat_map(|holdings| &holdings.pools).map(|(chain, pool)| {
            let count = |status| pool.counts[status as usize];
            let (available, allocated) = (count(AddressStatus::Available), count(AddressStatus::Allocated));
            let total = pool.counts.iter().sum::<i64>() - count(AddressStatus::Deleted);
            (level_of(chain, available, allocated, total), pool.available_shared > 0)
        })
    }

    /// A page of the tenant's listings, newest first, and their total.
    pub fn list(
        &self,
        tenant: &Tenant,
        chain: Option<&str>,
        statuses: &[AddressStatus],
        offset: usize,
        limit: usize,
    ) -> (Vec<ManagedAddress>, i64) {
        let Some(holdings) = self.tenants.get(tenant) else { return (Vec::new(), 0) };
        let is_wanted = |shown| statuses.contains(&shown);
        let pools = holdings.pools.iter().filter(|(name, _)| chain.is_none_or(|chain| name == chain));
        let counts = pools.flat_map(|(_, pool)| AddressStatus::ALL.iter().zip(pool.counts));
        let total: i64 = counts.filter(|(shown, _)| is_wanted(**shown)).map(|(_, count)| count).sum();
        let listings = (0..holdings.numbered.len()).rev().filter_map(|number| self.numbered(holdings, number));
        let wanted =
            listings.filter(|(_, it)| chain.is_none_or(|chain| *it.chain == chain) && is_wanted(it.shown_status()));
        // Stops at the last match, not at the end of a million addresses.
        let page = wanted.take(total as usize).skip(offset).take(if offset < total as usize { limit } else { 0 });
        (page.map(|(account, listing)| self.shown(account, &listing.chain)).collect(), total)
    }

    /// An id starts with its listing's number.
    pub fn by_id(&self, tenant: &Tenant, id: AddressId) -> Option<(Account, Name)> {
        let number = u32::from_be_bytes(*id.0.first_chunk()?);
        let (account, listing) = self.numbered(self.tenants.get(tenant)?, number as usize)?;
        (listing.status != AddressStatus::Deleted && self.row(account, &listing.chain).id == id)
            .then(|| (account, (*listing.chain).clone()))
    }

    fn numbered(&self, holdings: &Holdings, number: usize) -> Option<(Account, &Listing)> {
        let account = *holdings.numbered.get(number)?;
        Some((account, self.accounts[account.index()].listings.iter().find(|listing| listing.number == number as i64)?))
    }

    pub fn row(&self, account: Account, chain: &str) -> ManagedAddress {
        let (tenant, address) = (self.tenant(account), &self.address(account));
        let listing = self.listing(account, chain).expect("the account is listed on this chain");
        ManagedAddress {
            id: id_of(tenant.env, chain, address, listing.number),
            org: tenant.org.clone(),
            env: tenant.env,
            number: listing.number,
            chain: chain.into(),
            address: *address,
            label: listing.label.as_deref().map(String::from),
            mode: listing.mode,
            created_at: listing.created_at,
            status: listing.status,
            watched_after: listing.watched_after,
        }
    }

    /// The row, with `allocated` where that applies.
    pub fn shown(&self, account: Account, chain: &str) -> ManagedAddress {
        let row = self.row(account, chain);
        ManagedAddress { status: self.listing(account, chain).map_or(row.status, Listing::shown_status), ..row }
    }
}

pub fn id_of(env: Env, chain: &str, address: &Address, number: i64) -> AddressId {
    let mut id = AddressId::of(&[env.as_str().as_bytes(), chain.as_bytes(), address.bytes()]);
    id.0[..4].copy_from_slice(&(number as u32).to_be_bytes());
    id
}

pub fn level_of(chain: &Name, available: i64, allocated: i64, total: i64) -> PoolLevel {
    PoolLevel { chain: chain.clone(), available, allocated, total, threshold: LOWEST_THRESHOLD.max(total / 10) }
}

#[cfg(test)]
mod tests {
    use stablepipe_schemas::digest;

    use super::*;

    #[test]
    fn the_sieve_loses_no_address_as_it_grows_and_stops_most_strangers() {
        let address =
            |number: u32| Address::Evm(std::array::from_fn(|at| digest("", &[&number.to_be_bytes()])[at % 16]));
        let (mut addresses, own) = (Addresses::default(), (0..4096).map(address).collect::<Vec<_>>());
        for count in 1..=own.len() {
            addresses.insert(&ManagedAddress {
                id: AddressId([0; 16]),
                org: "shop".into(),
                env: Env::Live,
                number: count as i64 - 1,
                chain: "base".into(),
                address: own[count - 1],
                label: None,
                mode: AddressMode::Single,
                created_at: Timestamp::default(),
                status: AddressStatus::Available,
                watched_after: None,
            });
            assert!(own[..count].iter().step_by(count / 16 + 1).all(|address| addresses.may_hold(address)));
        }
        assert!(own.iter().all(|address| addresses.may_hold(address)));
        assert!((5000..15_000).filter(|number| addresses.may_hold(&address(*number))).count() < 100);
    }
}
