//! The addresses that a shard watches, and the pools from which orders take them.

use std::collections::VecDeque;

use foldhash::HashMap;
use stablepipe_schemas::{
    Address, AddressId, AddressMode, Env, ImportAddresses, ManagedAddress, Name, Tenant, Timestamp,
};

use super::turn::Turn;

/// One address in one environment, on however many chains.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Account(u32);

#[derive(Default)]
pub struct Addresses {
    accounts: Vec<Watched>,
    by_address: HashMap<(Env, Address), Account>,
    pools: HashMap<(Tenant, Name), Pool>,
}

struct Watched {
    tenant: Tenant,
    address: Address,
    listings: Vec<Listing>,
    /// Orders the pools after a restart.
    rank: (Timestamp, i64),
}

/// An account's place in one chain's pool.
struct Listing {
    chain: Name,
    mode: AddressMode,
    open_instructions: u32,
    queued: bool,
}

impl Listing {
    fn is_free(&self) -> bool {
        self.mode == AddressMode::Shared || self.open_instructions == 0
    }
}

/// Least recently used first. A busy address leaves its queue once it reaches the front.
#[derive(Default)]
struct Pool {
    single: VecDeque<Account>,
    shared: VecDeque<Account>,
}

impl Pool {
    fn queue(&mut self, mode: AddressMode) -> &mut VecDeque<Account> {
        match mode {
            AddressMode::Single => &mut self.single,
            AddressMode::Shared => &mut self.shared,
        }
    }
}

impl Watched {
    fn listing(&mut self, chain: &str) -> &mut Listing {
        self.listings.iter_mut().find(|listing| listing.chain == chain).expect("instructions name listed addresses")
    }
}

impl Addresses {
    /// Adds the addresses that are new, and returns them.
    pub fn import(&mut self, tenant: &Tenant, import: ImportAddresses, turn: &mut Turn) -> Vec<ManagedAddress> {
        let mut added = Vec::new();
        for new in import.addresses {
            if self.find(tenant.env, &new.address).is_some_and(|account| self.listing(account, &new.chain).is_some()) {
                continue;
            }
            let row = ManagedAddress {
                id: AddressId::of(&[tenant.env.as_str().as_bytes(), new.chain.as_bytes(), new.address.bytes()]),
                org: tenant.org.clone(),
                env: tenant.env,
                number: turn.next(tenant, |counters| &mut counters.addresses),
                chain: new.chain,
                address: new.address,
                label: new.label,
                mode: import.mode,
                created_at: turn.now,
            };
            self.restore(&row);
            turn.out.put(&row);
            added.push(row);
        }
        added
    }

    pub fn restore(&mut self, row: &ManagedAddress) {
        let account = *self.by_address.entry((row.env, row.address)).or_insert_with(|| {
            let rank = (Timestamp::default(), row.number);
            self.accounts.push(Watched { tenant: row.tenant(), address: row.address, listings: Vec::new(), rank });
            Account(self.accounts.len() as u32 - 1)
        });
        let listings = &mut self.accounts[account.0 as usize].listings;
        listings.reserve_exact(1);
        listings.push(Listing { chain: row.chain.clone(), mode: row.mode, open_instructions: 0, queued: true });
        self.pools.entry((row.tenant(), row.chain.clone())).or_default().queue(row.mode).push_back(account);
    }

    /// Notes a use that a restored instruction shows.
    pub fn restore_use(&mut self, account: Account, at: Timestamp) {
        let (last_used, _) = &mut self.accounts[account.0 as usize].rank;
        *last_used = at.max(*last_used);
    }

    pub fn resume(&mut self) {
        for queue in self.pools.values_mut().flat_map(|pool| [&mut pool.single, &mut pool.shared]) {
            queue.make_contiguous().sort_by_key(|account| self.accounts[account.0 as usize].rank);
        }
    }

    pub fn find(&self, env: Env, address: &Address) -> Option<Account> {
        self.by_address.get(&(env, *address)).copied()
    }

    pub fn tenant(&self, account: Account) -> &Tenant {
        &self.accounts[account.0 as usize].tenant
    }

    pub fn address(&self, account: Account) -> Address {
        self.accounts[account.0 as usize].address
    }

    pub fn is_shared(&self, account: Account) -> bool {
        self.accounts[account.0 as usize].listings.iter().any(|listing| listing.mode == AddressMode::Shared)
    }

    /// The account's mode on `chain`, if it can take an order there.
    pub fn free_as(&self, account: Account, chain: &str) -> Option<AddressMode> {
        self.listing(account, chain).filter(|listing| listing.is_free()).map(|listing| listing.mode)
    }

    fn listing(&self, account: Account, chain: &str) -> Option<&Listing> {
        self.accounts[account.0 as usize].listings.iter().find(|listing| listing.chain == chain)
    }

    /// The least recently used free account that `fits`. It stays at the front until it is occupied.
    pub fn pick(
        &mut self,
        tenant: &Tenant,
        chain: &Name,
        mode: AddressMode,
        fits: impl Fn(Account) -> bool,
    ) -> Option<Account> {
        let queue = self.pools.get_mut(&(tenant.clone(), chain.clone()))?.queue(mode);
        for _ in 0..queue.len() {
            let account = queue[0];
            let listing = self.accounts[account.0 as usize].listing(chain);
            if !listing.is_free() {
                listing.queued = false;
                queue.pop_front();
            } else if fits(account) {
                return Some(account);
            } else {
                // To the back, so that the next order at this price does not try it again.
                queue.rotate_left(1);
            }
        }
        None
    }

    pub fn occupy(&mut self, account: Account, chain: &Name) {
        let (listing, queue) = self.place(account, chain);
        listing.open_instructions += 1;
        if queue.pop_front_if(|front| *front == account).is_some() {
            listing.queued = false;
            Self::requeue(account, listing, queue);
        }
    }

    pub fn vacate(&mut self, account: Account, chain: &Name) {
        let (listing, queue) = self.place(account, chain);
        listing.open_instructions -= 1;
        Self::requeue(account, listing, queue);
    }

    fn requeue(account: Account, listing: &mut Listing, queue: &mut VecDeque<Account>) {
        if listing.is_free() && !listing.queued {
            listing.queued = true;
            queue.push_back(account);
        }
    }

    fn place(&mut self, account: Account, chain: &Name) -> (&mut Listing, &mut VecDeque<Account>) {
        let watched = &mut self.accounts[account.0 as usize];
        let pool = self.pools.get_mut(&(watched.tenant.clone(), chain.clone())).expect("a listed address has a pool");
        let listing = watched.listing(chain);
        let queue = pool.queue(listing.mode);
        (listing, queue)
    }
}
