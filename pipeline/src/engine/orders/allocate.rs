//! Chooses an order's addresses, and the one amount that is free on all of them.

use stablepipe_schemas::{AddressMode, Amount, AmountMode, PaymentInstruction, Refusal, RefusalCode, Tenant};

use super::validate::Wish;
use crate::{
    chains::{Chain, Token},
    engine::{Auto, addresses::Account, instructions::Instructions, turn::Declined},
};

const EITHER_MODE: [AddressMode; 2] = [AddressMode::Single, AddressMode::Shared];

/// What exchanges take from a withdrawal, in cents.
const ROUND_FEES: [u128; 20] = [1, 2, 5, 10, 15, 20, 25, 29, 30, 50, 80, 100, 150, 200, 250, 300, 400, 500, 1000, 2500];

/// `number` is the order's own. A pair with no free address is dropped.
pub fn allocate(
    tenant: &Tenant,
    wish: &Wish,
    auto: Auto,
    number: i64,
    is_stalled: impl Fn(&str) -> bool,
    instructions: &mut Instructions,
) -> Result<(Amount, Vec<PaymentInstruction>), Declined> {
    let named = wish.address.map(|address| {
        let addresses = &instructions.addresses;
        let own = addresses.find(tenant.env, &address).filter(|account| addresses.tenant(*account) == tenant);
        let is_listed =
            |account: &Account| wish.pairs.iter().all(|(chain, _)| addresses.listing(*account, &chain.name).is_some());
        own.filter(is_listed).ok_or(Declined::Unclaimed(address))
    });
    let mut search = Search { tenant, named: named.transpose()?, instructions };
    let (stalled, moving): (Vec<_>, Vec<_>) = wish.pairs.iter().partition(|(chain, _)| is_stalled(&chain.name));
    for pairs in [moving, stalled] {
        let (amount, places) = match wish.mode {
            AmountMode::Exact => (wish.amount, search.places(&pairs, wish.amount, &EITHER_MODE)),
            AmountMode::Auto => search.auto(&pairs, wish.amount, auto, number),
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
    Err(Refusal::new(RefusalCode::NoAvailableAddress, message).into())
}

type Pair<'a> = (&'a Chain, &'a Token);

struct Search<'a> {
    tenant: &'a Tenant,
    /// The address that the merchant chose.
    named: Option<Account>,
    instructions: &'a mut Instructions,
}

impl Search<'_> {
    /// Adds some steps, unless single addresses can take the amount as it is.
    fn auto(&mut self, pairs: &[Pair], asked: Amount, auto: Auto, number: i64) -> (Amount, Vec<PaymentInstruction>) {
        let reachable = pairs.iter().filter(|(chain, _)| self.has_free_address(chain)).count();
        let step =
            pairs.iter().map(|(_, token)| Amount::from_base_units(1, token.decimals)).fold(auto.step, Amount::max);
        let (steps, is_fine) = (auto.limit.steps_below(step), step < Amount::CENT);
        // Fine steps cost the payer nothing, so each order starts at its own. Of coarse ones, take as few as will do.
        let start = if is_fine { number as u128 } else { 0 };
        let shifts = (0..steps).map(|tried| step.times(1 + (start + tried) % steps));
        let shifts = (!is_fine).then_some(Amount::ZERO).into_iter().chain(shifts).chain([Amount::ZERO]);
        let mut best = (asked, self.places(pairs, asked, &[AddressMode::Single]));
        for amount in shifts.map(|shift| asked.saturating_add(shift)) {
            if best.1.len() == reachable {
                break;
            }
            let places = self.places(pairs, amount, &EITHER_MODE);
            if places.len() > best.1.len()
                && !(is_fine && places.iter().any(|place| self.is_a_fee_apart(place, amount)))
            {
                best = (amount, places);
            }
        }
        best
    }

    /// If so, one payer's transfer, less an exchange's fee, would pay the other's order.
    fn is_a_fee_apart(&self, place: &PaymentInstruction, amount: Amount) -> bool {
        let table = &*self.instructions;
        let account = table.addresses.find(self.tenant.env, &place.address).expect("it was just picked");
        let fees = ROUND_FEES.iter().map(|cents| Amount::CENT.times(*cents));
        let mut others = fees.flat_map(|fee| [amount.saturating_add(fee), amount.saturating_sub(fee)]);
        others.any(|other| table.holds.on(account, other..=other).any(|near| near.hold.is_open()))
    }

    fn has_free_address(&mut self, chain: &Chain) -> bool {
        let addresses = &mut self.instructions.addresses;
        match self.named {
            Some(account) => addresses.free_as(account, &chain.name).is_some(),
            None => {
                EITHER_MODE.iter().any(|&mode| addresses.pick(self.tenant, &chain.name, mode, None, |_| true).is_some())
            }
        }
    }

    fn places(&mut self, pairs: &[Pair], amount: Amount, modes: &[AddressMode]) -> Vec<PaymentInstruction> {
        let place = |&(chain, token): &Pair| {
            let (name, contract, table) = (&chain.name, token.contract, &mut *self.instructions);
            let account = match self.named {
                Some(account) => {
                    let is_free = table.addresses.free_as(account, name).is_some_and(|mode| modes.contains(&mode));
                    (is_free && table.holds.have_room(account, amount, name, contract)).then_some(account)
                }
                None => modes.iter().find_map(|&mode| table.pick(self.tenant, mode, amount, name, contract)),
            };
            let address = table.addresses.address(account?);
            Some(PaymentInstruction {
                chain: name.clone().into(),
                asset: token.name.clone().into(),
                contract: contract.into(),
                address,
            })
        };
        let mut places = Vec::with_capacity(pairs.len());
        places.extend(pairs.iter().filter_map(place));
        places
    }
}
