//! Which order holds each six-tuple. One is kept for every order of the last hour or day, so all here is small.

use std::ops::RangeInclusive;

use stablepipe_schemas::{Address, Amount, Name, OrderId, Timestamp};

use super::prices::{Price, Prices};
use crate::engine::addresses::Account;

#[derive(Default)]
pub struct Holds {
    by_account: Vec<Prices>,
    /// Each (chain, token contract) in use. Keys hold an index.
    rails: Vec<(Name, Address)>,
}

/// The six-tuple: an account stands for org, environment and address, and a rail for chain and asset.
#[derive(Clone, Copy)]
#[repr(Rust, packed(2))]
pub struct Key {
    pub account: Account,
    price: Price,
}

#[derive(Clone, Copy)]
pub struct Hold {
    pub order: OrderId,
    /// The low bytes of a time, which last until the year 10889.
    valid_from: [u8; 6],
    pub(super) state: State,
}

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum State {
    /// Open, and so far told only by its order's event.
    Unwritten,
    Open,
    Quarantined,
}

impl Hold {
    pub(super) fn new(order: OrderId, valid_from: Timestamp, state: State) -> Self {
        let [_, _, valid_from @ ..] = valid_from.0.max(0).to_be_bytes();
        Self { order, valid_from, state }
    }

    pub fn is_open(&self) -> bool {
        self.state != State::Quarantined
    }

    pub fn valid_from(&self) -> Timestamp {
        Timestamp(self.valid_from.iter().fold(0, |time, byte| time << 8 | i64::from(*byte)))
    }
}

/// A hold and what it is on.
pub struct Neighbour<'a> {
    pub hold: Hold,
    pub chain: &'a Name,
    pub contract: Address,
    pub amount: Amount,
}

impl Holds {
    pub fn key(&mut self, account: Account, amount: Amount, chain: &Name, contract: Address) -> Key {
        let rail = self.rail(chain, contract).unwrap_or_else(|| {
            self.rails.push((chain.clone(), contract));
            self.rails.len() as u16 - 1
        });
        Key { account, price: Price { amount, rail } }
    }

    /// Returns the hold that it replaced.
    pub fn insert(&mut self, Key { account, price }: Key, hold: Hold) -> Option<Hold> {
        self.by_account.resize_with(self.by_account.len().max(account.index() + 1), Prices::default);
        self.by_account[account.index()].insert(price, hold)
    }

    pub fn remove(&mut self, Key { account, price }: Key) {
        self.by_account[account.index()].remove(price);
    }

    pub fn get_mut(&mut self, Key { account, price }: Key) -> Option<&mut Hold> {
        self.by_account.get_mut(account.index())?.get_mut(price)
    }

    fn rail(&self, chain: &Name, contract: Address) -> Option<u16> {
        self.rails.iter().position(|rail| rail.1 == contract && rail.0 == chain).map(|index| index as u16)
    }

    /// The hold on exactly this six-tuple.
    pub fn exact(&self, account: Account, amount: Amount, chain: &Name, contract: Address) -> Option<Hold> {
        self.by_account.get(account.index())?.get(Price { amount, rail: self.rail(chain, contract)? })
    }

    /// The holds on an account, on any chain, by ascending amount.
    pub fn on(&self, account: Account, amounts: RangeInclusive<Amount>) -> impl Iterator<Item = Neighbour<'_>> {
        let (first, last) = (Price { amount: *amounts.start(), rail: 0 }, *amounts.end());
        let holds = self.by_account.get(account.index()).into_iter().flat_map(move |prices| prices.from(first));
        holds.take_while(move |(price, _)| { price.amount } <= last).map(|(Price { amount, rail }, hold)| {
            let (chain, contract) = &self.rails[rail as usize];
            Neighbour { hold, chain, contract: *contract, amount }
        })
    }

    /// An open amount is kept off an address's other chains too: a payer on the wrong one must not pay a stranger's order.
    pub fn have_room(&self, account: Account, amount: Amount, chain: &Name, contract: Address) -> bool {
        !self
            .on(account, amount..=amount)
            .any(|near| near.hold.is_open() || (near.contract == contract && near.chain == chain))
    }
}
