//! From a chain family's raw records to chain-neutral transfers.

use alloy::{primitives::U256, sol, sol_types::SolEvent};
use foldhash::HashMap;
use stablepipe_schemas::{Address, Amount, BlockHeader, EvmLog, Movement, TransferId};

use crate::chains::Chain;

sol! {
    event Transfer(address indexed from, address indexed to, uint256 value);
}

/// The first topic of an ERC-20 `Transfer` log.
pub const TRANSFER_TOPIC: [u8; 32] = Transfer::SIGNATURE_HASH.0;

/// The transfers of watched tokens among all the `logs` of one block, to or from an address that is `wanted`.
pub fn evm_movements(
    chain: &Chain,
    block: &BlockHeader,
    logs: &[EvmLog],
    wanted: impl Fn(&Address) -> bool,
) -> Vec<Movement> {
    // A log's index changes when its transaction is mined again. Its rank among its equals does not.
    let mut equals_seen = HashMap::<_, u32>::default();
    let movement = |log: &EvmLog| {
        // ERC-721 has the same signature, with a fourth topic.
        let [signature, from, to] = log.topics.as_slice() else { return None };
        let (from, to) = (address_in(from), address_in(to));
        let token = chain.tokens.iter().find(|token| token.contract == Address::Evm(*log.address))?;
        let value: [u8; 32] = log.data.as_slice().try_into().ok()?;
        // Anyone can send nothing in anyone's name.
        let (is_inflow, is_outflow) = (wanted(&to), value != [0; 32] && wanted(&from));
        if **signature != TRANSFER_TOPIC || !(is_inflow || is_outflow) {
            return None;
        }
        let is_system_log = *log.transaction_hash == [0; 32];
        let tx_hash =
            if is_system_log { block.hash.clone() } else { const_hex::encode_prefixed(*log.transaction_hash) };
        let mut id = |sender: Option<Address>| {
            let rank = equals_seen.entry((log.transaction_hash, token.contract, sender, to, value)).or_default();
            *rank += 1;
            let sender = sender.as_ref().map_or(&[][..], Address::bytes);
            TransferId::of(&[
                chain.name.as_bytes(),
                tx_hash.as_bytes(),
                &*log.address,
                sender,
                to.bytes(),
                &value,
                &rank.to_be_bytes(),
            ])
        };
        let (inflow_id, outflow_id) = (is_inflow.then(|| id(None)), is_outflow.then(|| id(Some(from))));
        let value = U256::from_be_bytes(value);
        Some(Movement {
            inflow_id,
            outflow_id,
            asset: token.name.clone(),
            contract: token.contract,
            from,
            to,
            amount: Amount::from_base_units(value.saturating_to(), token.decimals),
            base_units: compact_str::format_compact!("{value}"),
            tx_hash,
            log_index: log.log_index,
        })
    };
    logs.iter().filter_map(movement).collect()
}

fn address_in(word: &[u8; 32]) -> Address {
    Address::Evm(*word.last_chunk().expect("a word is longer than an address"))
}
