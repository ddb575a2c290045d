//! Which order holds each six-tuple. One is kept for every order of the last hour or day, so all here is small.

use std::{collections::BTreeMap, ops::RangeInclusive};

use stablepipe_schemas::{Address, Amount, Name, OrderId, Timestamp};

use crate::engine::addresses::Account;

#[derive(Default)]
pub struct Holds {
    /// Sorted by address and then amount, so that near misses are neighbours.
    pub by_key: BTreeMap<Key, Hold>,
    /// Each (chain, token contract) in use. Keys hold an index.
    rails: Vec<(Name, Address)>,
}

/// The six-tuple: an account stands for org, environment and address, and a rail for chain and asset.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
#[repr(Rust, packed(2))]
pub struct Key {
    pub account: Account,
    amount: Amount,
    rail: u16,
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
        Key { account, amount, rail }
    }

    fn rail(&self, chain: &Name, contract: Address) -> Option<u16> {
        self.rails.iter().position(|rail| rail.1 == contract && rail.0 == chain).map(|index| index as u16)
    }

    /// The hold on exactly this six-tuple.
    pub fn exact(&self, account: Account, amount: Amount, chain: &Name, contract: Address) -> Option<Hold> {
        self.by_key.get(&Key { account, amount, rail: self.rail(chain, contract)? }).copied()
    }

    /// The holds on an account, on any chain, by ascending amount.
    pub fn on(&self, account: Account, amounts: RangeInclusive<Amount>) -> impl Iterator<Item = Neighbour<'_>> {
        let first = Key { account, amount: *amounts.start(), rail: 0 };
        let last = Key { account, amount: *amounts.end(), rail: u16::MAX };
        // An open range searches the tree once, not twice.
        self.by_key.range(first..).take_while(move |(key, _)| **key <= last).map(|(key, hold)| {
            let (chain, contract) = &self.rails[key.rail as usize];
            Neighbour { hold: *hold, chain, contract: *contract, amount: key.amount }
        })
    }

    /// An open amount is kept off an address's other chains too: a payer on the wrong one must not pay a stranger's order.
    pub fn have_room(&self, account: Account, amount: Amount, chain: &Name, contract: Address) -> bool {
        !self
            .on(account, amount..=amount)
            .any(|near| near.hold.is_open() || (near.contract == contract && near.chain == chain))
    }
}
