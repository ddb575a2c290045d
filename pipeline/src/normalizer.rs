//! From a chain family's raw records to chain-neutral transfers.

use alloy::{primitives::U256, sol, sol_types::SolEvent};
use foldhash::HashMap;
use stablepipe_schemas::{Address, Amount, BlockHeader, Contents, EvmLog, Family, Movement, SplTransfer, TransferId};

use crate::chains::Chain;

sol! {
    event Transfer(address indexed from, address indexed to, uint256 value);
}

/// The first topic of an ERC-20 or TRC-20 `Transfer` log.
pub const TRANSFER_TOPIC: [u8; 32] = Transfer::SIGNATURE_HASH.0;

/// A transfer of any token between any two addresses.
struct Sighting<'a> {
    transaction: &'a [u8],
    index: i64,
    contract: Address,
    from: Address,
    to: Address,
    value: U256,
}

fn in_log(family: Family, log: &EvmLog) -> Option<Sighting<'_>> {
    // ERC-721 has the same signature, with a fourth topic.
    let [signature, from, to] = log.topics.as_slice() else { return None };
    (**signature == TRANSFER_TOPIC).then_some(Sighting {
        transaction: &*log.transaction_hash,
        index: log.log_index,
        contract: if family == Family::Tron { Address::Tron(*log.address) } else { Address::Evm(*log.address) },
        from: family.address_in(from),
        to: family.address_in(to),
        value: U256::from_be_bytes::<32>(log.data.as_slice().try_into().ok()?),
    })
}

fn in_instruction(transfer: &SplTransfer) -> Option<Sighting<'_>> {
    Some(Sighting {
        transaction: transfer.signature.as_bytes(),
        index: transfer.index,
        contract: transfer.mint,
        from: transfer.source_owner,
        to: transfer.destination_owner,
        value: transfer.amount.parse().ok()?,
    })
}

/// Whether the log could give a movement. Most cannot, and are best dropped early.
pub fn touches(chain: &Chain, log: &EvmLog, wanted: impl Fn(&Address) -> bool) -> bool {
    log.topics.iter().skip(1).any(|party| wanted(&chain.family.address_in(party)))
}

/// The transfers of watched tokens in a block or a transaction, to or from an address that is `wanted`.
pub fn movements(
    chain: &Chain,
    block: &BlockHeader,
    contents: &Contents,
    wanted: impl Fn(&Address) -> bool,
) -> Vec<Movement> {
    // An index changes when its transaction is mined again. The rank among its equals does not.
    let mut equals_seen = HashMap::<_, u32>::default();
    let logs = contents.logs.iter().filter_map(|log| in_log(chain.family, log));
    let sightings = logs.chain(contents.spl_transfers.iter().filter_map(in_instruction));
    let movements = sightings.filter_map(|Sighting { transaction, index, contract, from, to, value }| {
        let token = chain.token_at(contract)?;
        // Anyone can send nothing in anyone's name.
        let (is_inflow, is_outflow) = (wanted(&to), !value.is_zero() && wanted(&from));
        if !(is_inflow || is_outflow) {
            return None;
        }
        let tx_hash = match chain.family {
            // A system log has no transaction.
            Family::Evm if transaction == [0; 32] => block.hash.clone(),
            Family::Evm => const_hex::encode_prefixed(transaction),
            Family::Tron => const_hex::encode(transaction),
            Family::Solana => String::from_utf8_lossy(transaction).into(),
        };
        let mut id = |sender: Option<Address>| {
            let rank = equals_seen.entry((transaction, contract, sender, to, value)).or_default();
            *rank += 1;
            TransferId::of(&[
                chain.name.as_bytes(),
                tx_hash.as_bytes(),
                contract.bytes(),
                sender.as_ref().map_or(&[], Address::bytes),
                to.bytes(),
                &value.to_be_bytes::<32>(),
                &rank.to_be_bytes(),
            ])
        };
        Some(Movement {
            inflow_id: is_inflow.then(|| id(None)),
            outflow_id: is_outflow.then(|| id(Some(from))),
            asset: token.name.clone(),
            contract,
            from,
            to,
            amount: Amount::from_base_units(value.saturating_to(), token.decimals),
            base_units: compact_str::format_compact!("{value}"),
            tx_hash,
            log_index: index,
        })
    });
    movements.collect()
}
