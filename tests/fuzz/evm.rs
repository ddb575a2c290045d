#![no_main]

use alloy_primitives::Address;
use stablepipe_pipeline::{
    chains,
    decode::evm::{Block, Gathered, Log, Receipt},
    normalizer::movements,
};
use stablepipe_schemas::Contents;

libfuzzer_sys::fuzz_target!(|json: &[u8]| {
    let Ok((block, receipts, logs)) = serde_json::from_slice::<(Block, Vec<Receipt>, Vec<Log>)>(json) else { return };
    let chain = chains::built_in("ethereum").unwrap();
    let contracts: Vec<_> = chain.tokens.iter().map(|token| Address::from_slice(token.contract.bytes())).collect();
    let mut gathered = Gathered::new(&block, &contracts);
    gathered.add_receipts(receipts);
    gathered.add_logs(logs.clone());
    let count = gathered.count();
    gathered.add_logs(logs);
    assert_eq!(gathered.count(), count, "a repeated answer adds nothing");
    let contents = Contents::from(gathered.finish());
    assert!(movements(&chain, &block.header(), &contents, |_| true).len() <= count);
});
