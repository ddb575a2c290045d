//! The table of six-tuples that are open or in quarantine. Orders write it, and the matcher joins against it.

mod holds;
mod prices;
mod quarantine;

use stablepipe_schemas::{
    Address, AddressMode, Amount, Env, Instruction, Name, Order, PaymentInstruction, Row, Tenant, Timestamp,
};

pub use self::holds::Neighbour;
use self::{
    holds::{Hold, Holds, Key, State},
    quarantine::Quarantines,
};
use super::addresses::{Account, Addresses};
use crate::{Batch, Fault};

#[derive(Default)]
pub struct Instructions {
    pub addresses: Addresses,
    pub holds: Holds,
    pub quarantines: Quarantines,
}

impl Instructions {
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
        let hold = self.holds.exact(self.account(order, place), order.amount, &place.chain, *place.contract);
        hold.is_some_and(|hold| hold.is_open() && hold.order == order.id)
    }

    pub fn any_open(&self, order: &Order) -> bool {
        order.instructions.iter().any(|place| self.is_open(order, place))
    }

    pub fn open(&mut self, order: &Order) {
        for place in &order.instructions {
            let replaced = self.insert(self.account(order, place), &row(order, place), State::Unwritten);
            assert!(replaced.is_none(), "a six-tuple belongs to one order");
        }
    }

    pub fn write_open(&mut self, order: &Order, out: &mut Batch) {
        for place in order.instructions.iter().filter(|_| order.is_open()) {
            let Some((_, hold)) = self.open_hold(order, place) else { continue };
            hold.state = State::Open;
            out.put(&row(order, place));
        }
    }

    pub fn restore(&mut self, row: &Instruction) -> Result<(), Fault> {
        let account = self.restore_use(row.env, row.address, row.valid_from)?;
        self.insert(account, row, State::Open);
        Ok(())
    }

    fn restore_use(&mut self, env: Env, address: Address, at: Timestamp) -> Result<Account, Fault> {
        let missing = || Fault::Halt(format!("an instruction names {address}, which payment.addresses lacks"));
        let account = self.addresses.find(env, &address).ok_or_else(missing)?;
        self.addresses.restore_use(account, at);
        Ok(account)
    }

    fn insert(&mut self, account: Account, row: &Instruction, state: State) -> Option<Hold> {
        let key = self.holds.key(account, row.amount, &row.chain, row.contract);
        self.addresses.change(account, &row.chain, |listing| listing.open_instructions += 1);
        self.holds.insert(key, Hold::new(row.payment_order_id, row.valid_from, state))
    }

    fn open_hold(&mut self, order: &Order, place: &PaymentInstruction) -> Option<(Key, &mut Hold)> {
        let key = self.holds.key(self.account(order, place), order.amount, &place.chain, *place.contract);
        Some((key, self.holds.get_mut(key).filter(|hold| hold.is_open() && hold.order == order.id)?))
    }

    fn account(&self, order: &Order, place: &PaymentInstruction) -> Account {
        self.addresses.find(order.env, &place.address).expect("orders name managed addresses")
    }
}

fn row(order: &Order, place: &PaymentInstruction) -> Instruction {
    Instruction {
        org: (*order.org).clone(),
        env: order.env,
        chain: (*place.chain).clone(),
        asset: (*place.asset).clone(),
        contract: *place.contract,
        address: place.address,
        amount: order.amount,
        payment_order_id: order.id,
        valid_from: order.valid_from,
        valid_until: order.valid_until,
    }
}
