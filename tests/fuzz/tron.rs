#![no_main]

use stablepipe_pipeline::{
    chains,
    decode::tron::{Block, Info},
    normalizer::movements,
};

libfuzzer_sys::fuzz_target!(|json: &[u8]| {
    let Ok((block, infos)) = serde_json::from_slice::<(Block, Vec<Info>)>(json) else { return };
    let chain = chains::built_in("tron").unwrap();
    let (Some(header), Some(logs)) = (block.header(), block.logs(&infos, &chain)) else { return };
    assert!(logs.is_empty() || infos.iter().any(Info::has_succeeded));
    for movement in movements(&chain, &header, &logs.into(), |_| true) {
        assert_eq!(movement.to.to_string().parse(), Ok(movement.to));
    }
});
