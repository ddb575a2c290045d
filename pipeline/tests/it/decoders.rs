//! What the recorded blocks lack. The end-to-end suite serves those to the producer.

use serde_json::{Value, json};
use stablepipe_pipeline::{
    chains::{self, Chain},
    decode::solana::{Mints, TOKEN_PROGRAM, Transaction},
};
use stablepipe_schemas::{Address, Family};

const PAYER: Address = Address::Solana([1; 32]);
const MERCHANT: Address = Address::Solana([2; 32]);

fn solana() -> Chain {
    chains::built_in("solana").unwrap()
}

fn moving(tag: u8, amount: u64) -> Vec<u8> {
    [&[tag][..], &amount.to_le_bytes()].concat()
}

/// Accounts 0 to 2 are token accounts, and 3 is the mint. Gives each transfer's path, recipient and amount.
fn decode(
    instructions: &[(&[usize], Vec<u8>)],
    before: &[(usize, Address, u64)],
    after: &[(usize, Address, u64)],
) -> Vec<(String, Address, u64)> {
    let mint = solana().tokens[0].contract;
    let balances = |list: &[(usize, Address, u64)]| -> Value {
        let entry = |(index, owner, units): &(usize, Address, u64)| json!({ "accountIndex": index, "mint": mint, "owner": owner, "uiTokenAmount": { "amount": units.to_string() } });
        list.iter().map(entry).collect()
    };
    let instruction = |(accounts, data): &(&[usize], Vec<u8>)| json!({ "programIdIndex": 4, "accounts": accounts, "data": bs58::encode(data).into_string() });
    let keys =
        json!([Address::Solana([10; 32]), Address::Solana([11; 32]), Address::Solana([12; 32]), mint, TOKEN_PROGRAM]);
    let json = json!({
        "meta": { "err": null, "preTokenBalances": balances(before), "postTokenBalances": balances(after) },
        "transaction": {
            "signatures": [bs58::encode([7; 64]).into_string()],
            "message": { "accountKeys": keys, "instructions": instructions.iter().map(instruction).collect::<Value>() },
        },
    })
    .to_string();
    let transfers =
        serde_json::from_str::<Transaction>(&json).unwrap().effects(&Mints::of(&solana())).unwrap().transfers;
    transfers.into_iter().map(|it| (it.path.into(), it.destination_owner, it.amount.parse().unwrap())).collect()
}

#[test]
fn a_batch_is_read_to_its_third_level() {
    let batch = [&[255, 3, 9][..], &moving(3, 4), &[1, 1, 17, 3, 9], &moving(3, 5)].concat();
    let found = decode(&[(&[0, 1, 0, 2, 0, 1, 0], batch)], &[(0, PAYER, 9)], &[(0, PAYER, 0), (1, MERCHANT, 9)]);
    assert_eq!(found, [("0.0".into(), MERCHANT, 4), ("0.2".into(), MERCHANT, 5)]);
}

#[test]
fn an_account_that_is_emptied_and_then_handed_over_pays_nothing() {
    let open = [&[18], PAYER.bytes()].concat();
    let hand_over = [&[6, 2, 1], MERCHANT.bytes()].concat();
    let instructions =
        [(&[1, 3][..], open), (&[0, 1, 0], moving(3, 9)), (&[1, 0, 0], moving(3, 9)), (&[1, 0], hand_over)];
    let found = decode(&instructions, &[(0, PAYER, 9)], &[(0, PAYER, 9), (1, MERCHANT, 0)]);
    assert_eq!(found, [("1".into(), PAYER, 9), ("2".into(), PAYER, 9)]);
}

#[test]
fn instructions_that_do_not_add_up_give_way_to_the_balances() {
    let found = decode(
        &[(&[0, 1, 0], moving(3, 9)), (&[1, 0], moving(99, 2))],
        &[(0, PAYER, 9)],
        &[(0, PAYER, 2), (1, MERCHANT, 7)],
    );
    assert_eq!(found.iter().filter(|it| it.1 == MERCHANT).collect::<Vec<_>>(), [&("net".into(), MERCHANT, 7)]);
}

#[test]
fn each_family_takes_only_its_own_addresses_and_hashes() {
    let addresses = ["0x833589fcd6edb6e08f4c7c32d4f71b54bda02913", "TR7NHqjeKQxGTCi8q8ZY4pL8otSzgjLj6t", TOKEN_PROGRAM];
    for (own, text) in Family::ALL.iter().zip(addresses) {
        assert_eq!(text.parse::<Address>().map(|it| (it.family(), it.to_string())), Ok((*own, text.into())));
        Family::ALL.iter().for_each(|family| assert_eq!(family.parse_address(text).is_ok(), family == own));
    }
    assert!("TR7NHqjeKQxGTCi8q8ZY4pL8otSzgjLj6T".parse::<Address>().unwrap_err().0.contains("checksum"));
    let hash = "AB".repeat(32);
    assert_eq!(Family::Tron.parse_tx_hash(&format!("0x{hash}")), Ok(hash.to_lowercase()));
    assert!(Family::Solana.parse_tx_hash(&hash).is_err());
}

#[test]
fn an_account_that_moves_another_token_and_is_then_opened_again_pays_nothing() {
    let open = [&[18], MERCHANT.bytes()].concat();
    let instructions =
        [(&[2, 1, 0][..], moving(3, 9)), (&[1, 2, 0], moving(3, 9)), (&[1, 0, 0], vec![9]), (&[1, 3], open)];
    assert_eq!(decode(&instructions, &[], &[(1, MERCHANT, 0)]), []);
}
