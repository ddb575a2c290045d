#![no_main]

use stablepipe_pipeline::{
    chains,
    decode::solana::{Block, Mints},
    normalizer::movements,
};

libfuzzer_sys::fuzz_target!(|json: &[u8]| {
    let Ok(block) = serde_json::from_slice::<Block>(json) else { return };
    let chain = chains::built_in("solana").unwrap();
    for transaction in block.transactions.iter().flatten() {
        let Ok(effects) = transaction.effects(&Mints::of(&chain)) else { continue };
        assert!(effects.has_succeeded || effects.transfers.is_empty());
        let count = effects.transfers.len();
        assert!(movements(&chain, &block.header(1), &effects.transfers.into(), |_| true).len() <= count);
    }
});
