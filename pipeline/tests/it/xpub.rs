use stablepipe_pipeline::xpub::{Branch, looks_secret};
use stablepipe_schemas::Family;

/// The accounts of the well-known test phrase: `abandon` eleven times, then `about`.
const EVM: &str =
    "xpub6DCoCpSuQZB2jawqnGMEPS63ePKWkwWPH4TU45Q7LPXWuNd8TMtVxRrgjtEshuqpK3mdhaWHPFsBngh5GFZaM6si3yZdUsT8ddYM3PwnATt";
const TRON: &str =
    "xpub6D1AabNHCupeiLM65ZR9UStMhJ1vCpyV4XbZdyhMZBiJXALQtmn9p42VTQckoHVn8WNqS7dqnJokZHAHcHGoaQgmv8D45oNUKx6DZMNZBCd";

#[test]
fn addresses_are_those_that_wallets_show() {
    let (evm, tron) = (Branch::parse(EVM).unwrap(), Branch::parse(TRON).unwrap());
    assert_eq!(evm.address(Family::Evm, 0), "0x9858EfFD232B4033E47d90003D41EC34EcaEda94".parse().ok());
    assert_eq!(evm.address(Family::Evm, 1), "0x6Fac4D18c912343BF86fa7049364Dd4E424Ab9C0".parse().ok());
    assert_eq!(
        [0, 1].map(|index| tron.address(Family::Tron, index).unwrap().to_string()),
        ["TUEZSdKsoDHQMeZwihtdoBiN46zxhGWYdH", "TSeJkUh4Qv67VNFwY8LaAxERygNdy6NQZK"]
    );
    assert!(Branch::parse(&EVM.replace('t', "u")).is_err());
}

#[test]
fn secrets_are_told_from_addresses_and_labels() {
    let phrase = "abandon ".repeat(11) + "about";
    let numbered: String = phrase.split(' ').zip(1..).map(|(word, number)| format!("{number}. {word}\n")).collect();
    for secret in
        [&phrase, &numbered, &"ab".repeat(32), &format!("key: 0x{}", "ab".repeat(32)), &EVM.replace("xpub", "xprv")]
    {
        assert!(looks_secret(secret), "{secret}");
    }
    for plain in [
        EVM,
        "0x9858EfFD232B4033E47d90003D41EC34EcaEda94",
        "the cold wallet that we use for the shop in Oslo, on the second floor",
    ] {
        assert!(!looks_secret(plain), "{plain}");
    }
}
