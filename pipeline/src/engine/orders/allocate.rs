//! Chooses an order's addresses, and the one amount that is free on all of them.

use stablepipe_schemas::{AddressMode, Amount, AmountMode, PaymentInstruction, Refusal, RefusalCode, Tenant};

use super::validate::Wish;
use crate::{
    chains::{Chain, Token},
    engine::{addresses::Account, instructions::Instructions},
};

const EITHER_MODE: [AddressMode; 2] = [AddressMode::Single, AddressMode::Shared];

/// `auto` moves in the sixth decimal, which every built-in token has.
const AUTO_DECIMALS: u32 = 6;

/// `number` is the order's own. A pair with no free address is dropped.
pub fn allocate(
    tenant: &Tenant,
    wish: &Wish,
    number: i64,
    is_stalled: impl Fn(&str) -> bool,
    instructions: &mut Instructions,
) -> Result<(Amount, Vec<PaymentInstruction>), Refusal> {
    let named = wish.address.map(|address| {
        let account = instructions.addresses.find(tenant.env, &address);
        let own = account.filter(|account| instructions.addresses.tenant(*account) == tenant);
        own.ok_or_else(|| Refusal::invalid("address", format_args!("import {address} first")))
    });
    let mut search = Search { tenant, named: named.transpose()?, instructions };
    let (stalled, moving): (Vec<_>, Vec<_>) = wish.pairs.iter().partition(|(chain, _)| is_stalled(&chain.name));
    for pairs in [moving, stalled] {
        let (amount, places) = match wish.mode {
            AmountMode::Exact => (wish.amount, search.places(&pairs, wish.amount, &EITHER_MODE)),
            AmountMode::Auto => search.auto(&pairs, wish.amount, number),
        };
        if !places.is_empty() {
            return Ok((amount, places));
        }
    }
    let message = format!(
        "no available address for {} on any accepted chain: import more addresses, or import a shared one and set \
         amount_mode to auto. An address cannot take an amount that is open on it or in quarantine.",
        wish.amount
    );
    Err(Refusal::new(RefusalCode::NoAvailableAddress, message))
}

type Pair<'a> = (&'a Chain, &'a Token);

struct Search<'a> {
    tenant: &'a Tenant,
    /// The address that the merchant chose.
    named: Option<Account>,
    instructions: &'a mut Instructions,
}

impl Search<'_> {
    /// Adds less than a cent, unless single addresses can take the amount as it is.
    fn auto(&mut self, pairs: &[Pair], asked: Amount, number: i64) -> (Amount, Vec<PaymentInstruction>) {
        let reachable = pairs.iter().filter(|(chain, _)| self.has_free_address(chain)).count();
        let decimals = pairs.iter().map(|(_, token)| token.decimals).fold(AUTO_DECIMALS, u32::min);
        let steps = Amount::CENT.base_units(decimals).unwrap_or(1) - 1;
        // Each order starts at its own step. Open amounts then differ below the cent, where no round fee reaches.
        let shifts = (0..steps).map(|tried| 1 + (number as u128 + tried) % steps).chain([0]);
        let mut best = (asked, self.places(pairs, asked, &[AddressMode::Single]));
        for amount in shifts.map(|units| asked.saturating_add(Amount::from_base_units(units, decimals))) {
            if best.1.len() == reachable {
                break;
            }
            let places = self.places(pairs, amount, &EITHER_MODE);
            if places.len() > best.1.len() {
                best = (amount, places);
            }
        }
        best
    }

    fn has_free_address(&mut self, chain: &Chain) -> bool {
        let addresses = &mut self.instructions.addresses;
        match self.named {
            Some(account) => addresses.free_as(account, &chain.name).is_some(),
            None => EITHER_MODE.iter().any(|&mode| addresses.pick(self.tenant, &chain.name, mode, |_| true).is_some()),
        }
    }

    fn places(&mut self, pairs: &[Pair], amount: Amount, modes: &[AddressMode]) -> Vec<PaymentInstruction> {
        let place = |&(chain, token): &Pair| {
            let (name, contract, table) = (&chain.name, token.contract, &mut *self.instructions);
            let account = match self.named {
                Some(account) => {
                    let is_free = table.addresses.free_as(account, name).is_some_and(|mode| modes.contains(&mode));
                    (is_free && table.have_room(account, amount, name, contract)).then_some(account)
                }
                None => modes.iter().find_map(|&mode| table.pick(self.tenant, mode, amount, name, contract)),
            };
            let address = table.addresses.address(account?);
            Some(PaymentInstruction { chain: name.clone(), asset: token.name.clone(), contract, address })
        };
        pairs.iter().filter_map(place).collect()
    }
}
