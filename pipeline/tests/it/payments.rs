use std::collections::BTreeSet;

use stablepipe_schemas::{Status::*, *};

use crate::shop::*;

#[test]
fn a_payment_is_confirmed_at_its_depth_and_finalized_at_the_mark() {
    let mut shop = Shop::open();
    let order = shop.order("25.00");
    shop.pay(&order);
    shop.mine(BASE, CONFIRMED_DEPTH - 2);
    assert_eq!(shop.history(&order), [Created, Detected]);
    shop.mine(BASE, 1);
    assert_eq!(shop.events.last().unwrap().change.as_ref().unwrap().confirmations, Some(3));
    shop.mine(BASE, FINAL_DEPTH - CONFIRMED_DEPTH);
    assert_eq!(shop.history(&order), [Created, Detected, Confirmed]);
    shop.mine(BASE, 1);
    assert_eq!(shop.history(&order), [Created, Detected, Confirmed, Finalized]);
}

#[test]
fn a_large_payment_waits_for_the_safe_mark() {
    let mut shop = Shop::open();
    let order = shop.order("1000");
    shop.pay(&order);
    shop.mine(BASE, SAFE_DEPTH - 1);
    assert_eq!(shop.history(&order), [Created, Detected]);
    shop.mine(BASE, 1);
    assert_eq!(shop.history(&order), [Created, Detected, Confirmed]);
}

#[test]
fn a_rollup_confirms_by_seconds_however_fast_its_blocks_are() {
    let mut shop = Shop::empty(1);
    shop.import("acme", "arbitrum", AddressMode::Single, &[1]);
    let order = shop.order_with("5", |wish| wish.accepted_assets = pairs(&[("arbitrum", "USDC")])).unwrap();
    shop.pay(&order);
    shop.mine_at("arbitrum", shop.now + std::time::Duration::from_secs(9), Vec::new());
    assert_eq!(shop.history(&order), [Created, Detected]);
    shop.mine_at("arbitrum", shop.now + std::time::Duration::from_secs(10), Vec::new());
    assert_eq!(shop.history(&order), [Created, Detected, Confirmed]);
}

#[test]
fn one_amount_holds_on_chains_with_different_decimals() {
    let mut shop = Shop::open();
    shop.import("acme", "bsc", AddressMode::Single, &[1]);
    let order =
        shop.order_with("250.5", |wish| wish.accepted_assets = pairs(&[("bsc", "USDT"), (BASE, "USDC")])).unwrap();
    shop.pay(&order);
    shop.mine("bsc", FINAL_DEPTH);
    assert_eq!(shop.history(&order), [Created, Detected, Confirmed, Finalized]);
    assert_eq!(&*shop.all::<Transfer>()[0].amount_minor, "250500000000000000000");
    assert_eq!(shop.all::<Order>()[0].paid_asset.unwrap().as_str(), "USDT");
}

#[test]
fn a_transfer_that_is_mined_three_times_pays_once_with_new_event_ids() {
    let mut shop = Shop::open();
    let order = shop.order("25.00");
    let payment = shop.pay(&order);
    shop.reorg_out(&payment);
    shop.include(&payment);
    shop.mine(BASE, CONFIRMED_DEPTH);
    shop.reorg_out(&payment);
    let unrelated = Payment { to: STRANGER, tx: 999, ..payment.clone() };
    shop.mine_with(BASE, vec![unrelated, payment]);
    shop.mine_until_final();

    let history = [Created, Detected, Reverted, Detected, Confirmed, Reverted, Detected, Confirmed, Finalized];
    assert_eq!(shop.history(&order), history);
    assert_eq!(
        shop.events.iter().filter(|event| event.change.is_some()).map(|event| event.id).collect::<BTreeSet<_>>().len(),
        history.len()
    );
    let [transfer] = &shop.all::<Transfer>()[..] else { panic!("the id changed with the log index") };
    assert_eq!((transfer.sighting, transfer.log_index), (3, 1));
}

#[test]
fn two_equal_transfers_in_one_transaction_are_a_payment_and_a_duplicate() {
    let mut shop = Shop::open();
    let order = shop.order("25.00");
    let payment = shop.payment(&order, 0);
    shop.mine_with(BASE, vec![payment.clone(), payment]);
    shop.mine(BASE, FINAL_DEPTH - 1);
    assert_eq!(shop.exceptions(), []);
    shop.mine(BASE, 1);
    assert_eq!(shop.history(&order), [Created, Detected, Confirmed, Finalized]);
    assert_eq!(shop.exceptions(), [(ExceptionKind::Duplicate, Some(order.id))]);
    assert_eq!(shop.all::<PaymentException>()[0].transfer.log_index, 1);
}

fn order_on_two_chains() -> (Shop, Order, Payment, Payment) {
    let mut shop = Shop::open();
    shop.import("acme", ETHEREUM, AddressMode::Single, &[1]);
    let order =
        shop.order_with("25", |wish| wish.accepted_assets = pairs(&[(BASE, "USDC"), (ETHEREUM, "USDT")])).unwrap();
    let (first, second) = (shop.payment(&order, 0), shop.payment(&order, 1));
    shop.include(&first);
    shop.include(&second);
    (shop, order, first, second)
}

#[test]
fn the_first_transfer_to_become_final_pays() {
    let (mut shop, order, ..) = order_on_two_chains();
    shop.mine(ETHEREUM, FINAL_DEPTH);
    shop.mine_until_final();
    assert_eq!(shop.history(&order), [Created, Detected, Confirmed, Finalized]);
    assert_eq!(*shop.all::<PaymentException>()[0].transfer.chain, BASE);
}

#[test]
fn a_reorg_changes_nothing_while_another_transfer_holds_the_status() {
    let (mut shop, order, first, _) = order_on_two_chains();
    shop.reorg_out(&first);
    shop.mine(ETHEREUM, FINAL_DEPTH);
    assert_eq!(shop.history(&order), [Created, Detected, Confirmed, Finalized]);
    assert_eq!(shop.exceptions(), []);
}

#[test]
fn an_order_does_not_stay_confirmed_on_a_transfer_that_is_not() {
    let (mut shop, order, first, _) = order_on_two_chains();
    shop.mine(BASE, CONFIRMED_DEPTH);
    shop.reorg_out(&first);
    assert_eq!(shop.history(&order), [Created, Detected, Confirmed, Reverted, Detected]);
}

#[test]
fn a_block_that_spans_records_is_applied_whole() {
    let mut shop = Shop::open();
    let order = shop.order("25.00");
    let payment = shop.payment(&order, 0);
    let noise = std::iter::repeat_n(Payment { to: STRANGER, ..payment.clone() }, 10_000);
    shop.mine_with(BASE, [payment.clone()].into_iter().chain(noise).chain([payment]).collect());
    assert_eq!(shop.history(&order), [Created, Detected]);
    assert_eq!(shop.all::<Transfer>().len(), 2);
}

#[test]
fn logs_that_only_resemble_a_transfer_pay_nothing() {
    let mut shop = Shop::open();
    let order = shop.order("25.00");
    let payment = shop.payment(&order, 0);
    let good = log(&shop.networks[BASE].chain, &payment, 0);
    let mut above_u128 = good.clone();
    above_u128.data[0] = 1;
    let logs = vec![
        EvmLog { address: [9; 20].into(), ..good.clone() },
        EvmLog { topics: [&good.topics[..], &good.topics[..1]].concat().into(), ..good.clone() },
        EvmLog { topics: [&good.topics[1..2], &good.topics[1..]].concat().into(), ..good.clone() },
        EvmLog { data: Vec::new(), ..good },
        above_u128,
    ];
    let block = Some(BlockHeader { number: 0, hash: "a".into(), parent_hash: "b".into(), time: shop.now });
    shop.try_apply(Topic::ChainRaw(BASE.into()), ChainRecord { logs, block, ..Default::default() }.encode()).unwrap();
    assert_eq!(shop.history(&order), [Created]);
    assert_eq!(shop.exceptions(), [(ExceptionKind::Overpaid, Some(order.id))]);
}

#[test]
fn a_broken_chain_stream_halts_the_shard() {
    let header = |number| Some(BlockHeader { number, hash: "a".into(), parent_hash: "b".into(), time: Timestamp(0) });
    for (record, cause) in [
        (ChainRecord { block: header(20), ..Default::default() }.encode(), "from block 10 to block 20"),
        (ChainRecord { rollback_to: Some(-1), ..Default::default() }.encode(), "which is final"),
        (ChainRecord { finalized: header(20), ..Default::default() }.encode(), "before giving it"),
        (b"junk".to_vec(), "not an Avro ChainRecord"),
    ] {
        let mut shop = Shop::open();
        shop.mine_until_final();
        let fault = shop.try_apply(Topic::ChainRaw(BASE.into()), record).unwrap_err();
        assert!(matches!(&fault, stablepipe_pipeline::Fault::Halt(why) if why.contains(cause)), "{fault}");
    }
}
