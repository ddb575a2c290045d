//! The table of six-tuples that are open or in quarantine. Orders write it, and the matcher joins against it.

use std::{collections::BTreeMap, ops::RangeInclusive};

use foldhash::HashMap;
use smallvec::SmallVec;
use stablepipe_schemas::{
    Address, AddressMode, Amount, Instruction, Name, Order, OrderId, PaymentInstruction, Row, Tenant, Timestamp,
};

use super::{
    addresses::{Account, Addresses},
    turn::Turn,
};
use crate::{Batch, Fault};

#[derive(Default)]
pub struct Instructions {
    pub addresses: Addresses,
    holds: Holds,
    /// Per chain, when each quarantine ends. Those of one block's payments end together.
    releases: HashMap<Name, BTreeMap<Timestamp, SmallVec<[Key; 1]>>>,
}

#[derive(Default)]
struct Holds {
    /// Sorted by address and then amount, so that near misses are neighbours.
    by_key: BTreeMap<Key, Hold>,
    /// Each (chain, token contract) in use. Keys hold an index, to stay small.
    rails: Vec<(Name, Address)>,
}

/// The six-tuple: an account stands for org, environment and address, and a rail for chain and asset.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
#[repr(Rust, packed(2))]
struct Key {
    account: Account,
    amount: Amount,
    rail: u16,
}

/// One is kept for every order of the last hour or day, so it is small and has no padding.
#[derive(Clone, Copy)]
pub struct Hold {
    pub order: OrderId,
    /// The low bytes of a time, which last until the year 10889.
    valid_from: [u8; 6],
    /// False in quarantine.
    pub is_open: bool,
}

impl Hold {
    fn of(row: &Instruction) -> Self {
        let [_, _, valid_from @ ..] = row.valid_from.0.max(0).to_be_bytes();
        Self { order: row.payment_order_id, valid_from, is_open: row.quarantined_until.is_none() }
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
    fn key(&mut self, account: Account, amount: Amount, chain: &Name, contract: Address) -> Key {
        let rail = self.rail(chain, contract).unwrap_or_else(|| {
            self.rails.push((chain.clone(), contract));
            self.rails.len() as u16 - 1
        });
        Key { account, amount, rail }
    }

    fn rail(&self, chain: &Name, contract: Address) -> Option<u16> {
        self.rails.iter().position(|rail| rail.1 == contract && rail.0 == chain).map(|index| index as u16)
    }

    fn on(&self, account: Account, amounts: RangeInclusive<Amount>) -> impl Iterator<Item = Neighbour<'_>> {
        let first = Key { account, amount: *amounts.start(), rail: 0 };
        let last = Key { account, amount: *amounts.end(), rail: u16::MAX };
        // An open range searches the tree once, not twice.
        self.by_key.range(first..).take_while(move |(key, _)| **key <= last).map(|(key, hold)| {
            let (chain, contract) = &self.rails[key.rail as usize];
            Neighbour { hold: *hold, chain, contract: *contract, amount: key.amount }
        })
    }

    /// An open amount is kept off an address's other chains too: a payer on the wrong one must not pay a stranger's order.
    fn have_room(&self, account: Account, amount: Amount, chain: &Name, contract: Address) -> bool {
        !self
            .on(account, amount..=amount)
            .any(|near| near.hold.is_open || (near.contract == contract && near.chain == chain))
    }
}

impl Instructions {
    /// The hold on exactly this six-tuple.
    pub fn exact(&self, account: Account, amount: Amount, chain: &Name, contract: Address) -> Option<Hold> {
        self.holds.by_key.get(&Key { account, amount, rail: self.holds.rail(chain, contract)? }).copied()
    }

    /// The holds on an account, on any chain, by ascending amount.
    pub fn on(&self, account: Account, amounts: RangeInclusive<Amount>) -> impl Iterator<Item = Neighbour<'_>> {
        self.holds.on(account, amounts)
    }

    pub fn have_room(&self, account: Account, amount: Amount, chain: &Name, contract: Address) -> bool {
        self.holds.have_room(account, amount, chain, contract)
    }

    /// An account from the pool on which this amount is free.
    pub fn pick(
        &mut self,
        tenant: &Tenant,
        mode: AddressMode,
        amount: Amount,
        chain: &Name,
        contract: Address,
    ) -> Option<Account> {
        self.addresses.pick(tenant, chain, mode, Some((amount, contract)), |account| {
            self.holds.have_room(account, amount, chain, contract)
        })
    }

    pub fn is_open(&self, order: &Order, place: &PaymentInstruction) -> bool {
        let hold = self.exact(self.account(order, place), order.amount, &place.chain, place.contract);
        hold.is_some_and(|hold| hold.is_open && hold.order == order.id)
    }

    pub fn any_open(&self, order: &Order) -> bool {
        order.instructions.iter().any(|place| self.is_open(order, place))
    }

    pub fn open(&mut self, order: &Order) {
        for place in &order.instructions {
            let replaced = self.insert(self.account(order, place), &row(order, place, None));
            assert!(replaced.is_none(), "a six-tuple belongs to one order");
        }
    }

    pub fn write_open(&self, order: &Order, out: &mut Batch) {
        for place in order.instructions.iter().filter(|place| order.is_open() && self.is_open(order, place)) {
            out.put(&row(order, place, None));
        }
    }

    /// Moves the order's open instructions on the chains that are `ending` into quarantine.
    pub fn close(&mut self, order: &Order, ending: impl Fn(&Name) -> bool, until: Timestamp, turn: &mut Turn) {
        for place in order.instructions.iter().filter(|place| ending(&place.chain)) {
            let account = self.account(order, place);
            let key = self.holds.key(account, order.amount, &place.chain, place.contract);
            let hold = self.holds.by_key.get_mut(&key).filter(|hold| hold.is_open && hold.order == order.id);
            let Some(hold) = hold else { continue };
            hold.is_open = false;
            self.addresses.change(account, &place.chain, |listing| listing.open_instructions -= 1);
            self.release_at(&place.chain, until, key);
            turn.out.put(&row(order, place, Some(until)));
        }
    }

    fn release_at(&mut self, chain: &Name, until: Timestamp, key: Key) {
        self.releases.entry(chain.clone()).or_default().entry(until).or_default().push(key);
    }

    /// Ends quarantines by the chain's own time, so that a late payer is recognised however far behind we read.
    pub fn release(&mut self, chain: &Name, chain_time: Timestamp, turn: &mut Turn) {
        let Some(releases) = self.releases.get_mut(chain) else { return };
        let mut ended: Vec<_> = releases.extract_if(..chain_time, |_, _| true).flat_map(|(_, keys)| keys).collect();
        ended.sort_unstable();
        for key in ended {
            self.holds.by_key.remove(&key);
            self.addresses.note_change(key.account);
            let Tenant { org, env } = self.addresses.tenant(key.account).clone();
            let (contract, address) = (self.holds.rails[key.rail as usize].1, self.addresses.address(key.account));
            turn.out.delete::<Instruction>(&(org, env, chain.clone(), contract, address, key.amount));
        }
    }

    pub fn restore(&mut self, row: &Instruction) -> Result<(), Fault> {
        let missing = || Fault::Halt(format!("an instruction names {}, which payment.addresses lacks", row.address));
        let account = self.addresses.find(row.env, &row.address).ok_or_else(missing)?;
        self.addresses.restore_use(account, row.valid_from);
        self.insert(account, row);
        Ok(())
    }

    fn insert(&mut self, account: Account, row: &Instruction) -> Option<Hold> {
        let key = self.holds.key(account, row.amount, &row.chain, row.contract);
        match row.quarantined_until {
            None => self.addresses.change(account, &row.chain, |listing| listing.open_instructions += 1),
            Some(until) => self.release_at(&row.chain, until, key),
        }
        self.holds.by_key.insert(key, Hold::of(row))
    }

    fn account(&self, order: &Order, place: &PaymentInstruction) -> Account {
        self.addresses.find(order.env, &place.address).expect("orders name managed addresses")
    }
}

fn row(order: &Order, place: &PaymentInstruction, quarantined_until: Option<Timestamp>) -> Instruction {
    Instruction {
        org: order.org.clone(),
        env: order.env,
        chain: place.chain.clone(),
        asset: place.asset.clone(),
        contract: place.contract,
        address: place.address,
        amount: order.amount,
        payment_order_id: order.id,
        valid_from: order.valid_from,
        valid_until: order.valid_until,
        quarantined_until,
    }
}
