//! Payers, who make every mistake there is.

use stablepipe_pipeline::chains::Chain;
use stablepipe_schemas::{Address, Amount, Order, Transfer};

use crate::{chain::Sent, merchant::address, world::World};

const STRANGER: u64 = 9;
const FAKE_TOKEN: u64 = 8;

/// The nodes write its number as its hash.
pub fn transaction_of(transfer: &Transfer) -> u64 {
    u64::from_str_radix(&transfer.tx_hash[transfer.tx_hash.len() - 16..], 16).expect("it is hex")
}

/// One transaction, with `copies` of the same transfer.
pub fn send(world: &World, chain: &Chain, contract: Address, to: Address, amount: Amount, copies: usize) -> u64 {
    // The first is a managed address.
    let from = address(chain.family, if world.fate.chance(0.1) { 1 } else { STRANGER });
    let sent = Sent { transaction: world.serial(), contract, from, to, amount };
    world.fate.trace(format_args!("{copies} on {}: {sent:?}", chain.name));
    world.network(&chain.name).history.lock().waiting.push(vec![sent; copies]);
    sent.transaction
}

/// Returns the transactions that were sent.
pub async fn visit(world: &World, order: &Order) -> Vec<u64> {
    let (fate, mut transactions) = (&world.fate, Vec::new());
    for _ in 0..*fate.pick(&[0, 1, 1, 1, 1, 2, 3]) {
        fate.sleep(order.id, fate.span(*fate.pick(&[3, 20, 20, 100]))).await;
        let place = fate.pick(&order.instructions);
        let mut chain = &world.network(&place.chain).chain;
        let (mut contract, mut amount, mut copies) = (*place.contract, order.amount, 1);
        match fate.roll(0..16) {
            0 => amount = amount.saturating_sub(Amount::CENT.times(100)),
            1 => amount = amount.saturating_add(Amount::CENT.times(100)),
            2 => amount = Amount::from_base_units(fate.roll(0..2), 6),
            3 => contract = address(chain.family, FAKE_TOKEN),
            4 => copies = 2,
            // Any token of the family, on a test network too.
            5 | 6 => {
                let kin: Vec<_> =
                    world.networks.iter().map(|it| &it.chain).filter(|it| it.family == chain.family).collect();
                chain = kin[fate.roll(0..kin.len())];
                contract = fate.pick(&chain.tokens).contract;
            }
            _ => {}
        }
        transactions.push(send(world, chain, contract, place.address, amount, copies));
    }
    transactions
}
