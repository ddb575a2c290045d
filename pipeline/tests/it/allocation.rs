use std::collections::BTreeSet;

use stablepipe_schemas::*;

use crate::shop::*;

fn only_address(order: &Order) -> Address {
    order.instructions[0].address
}

#[test]
fn addresses_go_least_recently_used_first_also_after_a_restart() {
    let mut shop = Shop::open();
    let first = shop.order("1");
    shop.cancel(&first).unwrap();
    shop.restart();
    let used = ["2", "3", "4"].map(|amount| only_address(&shop.order(amount)));
    assert_eq!((only_address(&first), used), (address(1), [2, 3, 1].map(address)));
    let refusal = shop.order_with("5", |_| {}).unwrap_err();
    assert_eq!(refusal.code, RefusalCode::NoAvailableAddress);
    assert!(refusal.message.contains("no available address") && refusal.message.contains("import"));
}

#[test]
fn a_six_tuple_rests_for_an_hour_once_paid_and_a_day_otherwise() {
    for (is_paid, rest) in [(true, 60), (false, 24 * 60)] {
        let mut shop = Shop::empty(1);
        shop.import("acme", BASE, AddressMode::Single, &[1]);
        let order = shop.order("25");
        if is_paid {
            shop.pay(&order);
            shop.mine(BASE, FINAL_DEPTH);
        } else {
            shop.cancel(&order).unwrap();
        }
        shop.wait(minutes(rest - 1));
        shop.mine_until_final();
        shop.restart();
        assert_eq!((shop.all::<Instruction>().len(), shop.all::<Quarantine>().len()), (0, 1));
        assert_eq!(shop.order_with("25", |_| {}).unwrap_err().code, RefusalCode::NoAvailableAddress);
        shop.wait(minutes(1));
        shop.mine_until_final();
        assert_eq!(shop.all::<Quarantine>(), []);
        assert_eq!(only_address(&shop.order("25")), address(1));
    }
}

#[test]
fn an_open_amount_is_kept_off_the_address_on_other_chains() {
    let mut shop = Shop::empty(1);
    shop.import("acme", BASE, AddressMode::Single, &[1]);
    shop.import("acme", ETHEREUM, AddressMode::Single, &[1, 2]);
    shop.order("25");
    let other = shop.order_with("25", |wish| wish.accepted_assets = pairs(&[(ETHEREUM, "USDC")])).unwrap();
    assert_eq!(only_address(&other), address(2));
}

#[test]
fn pairs_that_cannot_be_served_are_dropped() {
    let mut shop = Shop::open();
    let accepted = [(BASE, "USDC"), (ETHEREUM, "USDC"), ("tron", "USDT"), (BASE, "USDT"), (BASE, "USDC")];
    let order = shop.order_with("25", |wish| wish.accepted_assets = pairs(&accepted)).unwrap();
    let places: Vec<_> =
        order.instructions.iter().map(|place| (place.chain.as_str(), place.asset.as_str(), place.address)).collect();
    assert_eq!(places, [(BASE, "USDC", address(1)), (BASE, "USDT", address(1))]);
}

#[test]
fn auto_gives_thousands_of_orders_at_one_price_their_own_amounts_within_a_cent() {
    let mut shop = Shop::empty(1);
    shop.import("acme", BASE, AddressMode::Shared, &[1]);
    let mut auto = || shop.order_with("10", |wish| wish.amount_mode = "auto".into());
    let amounts: BTreeSet<_> = (0..10_000).map(|_| auto().unwrap().amount).collect();
    assert_eq!((amounts.len(), amounts.last().unwrap().to_string()), (10_000, "10.009999".into()));
    assert_eq!(auto().unwrap_err().code, RefusalCode::NoAvailableAddress);
}

#[test]
fn auto_leaves_the_amount_alone_on_a_single_address() {
    let order = Shop::open().order_with("10", |wish| wish.amount_mode = "auto".into()).unwrap();
    assert_eq!(order.amount, order.requested_amount);
}

#[test]
fn a_merchant_may_name_an_address_that_is_free() {
    let mut shop = Shop::open();
    let mut at = |number| shop.order_with("25", |wish| wish.address = Some(address(number).to_string()));
    assert_eq!(only_address(&at(2).unwrap()), address(2));
    assert_eq!(at(2).unwrap_err().code, RefusalCode::NoAvailableAddress);
    assert_eq!(["1", "2"].map(|amount| only_address(&shop.order(amount))), [1, 3].map(address));
}

#[test]
fn an_address_is_imported_once_per_chain() {
    let mut shop = Shop::open();
    assert_eq!(shop.import("acme", BASE, AddressMode::Single, &[3, 4, 4]), 1);
    assert_eq!(shop.import("acme", ETHEREUM, AddressMode::Single, &[3]), 1);
}

#[test]
fn auto_keeps_open_amounts_from_differing_by_a_round_fee() {
    let mut shop = Shop::empty(1);
    shop.import("acme", BASE, AddressMode::Shared, &[1]);
    shop.order("10.000002");
    assert_eq!(shop.order_with("10.10", |wish| wish.amount_mode = "auto".into()).unwrap().amount, usd("10.100003"));
}

#[test]
fn a_pool_that_ran_out_at_one_price_notices_each_way_of_getting_room() {
    let mut shop = Shop::empty(1);
    shop.import("acme", BASE, AddressMode::Single, &Vec::from_iter(1..=100));
    let orders: Vec<_> = (0..100).map(|_| shop.order("9.99")).collect();
    shop.pay(&orders[40]);
    shop.mine(BASE, FINAL_DEPTH);
    orders.iter().for_each(|order| drop(shop.cancel(order)));
    let next = |shop: &mut Shop| shop.order_with("9.99", |_| {}).ok().map(|order| only_address(&order));
    assert_eq!([next(&mut shop), next(&mut shop)], [None, None]);
    shop.import("acme", BASE, AddressMode::Single, &[101]);
    assert_eq!([next(&mut shop), next(&mut shop)], [Some(address(101)), None]);
    shop.wait(minutes(61));
    shop.mine_until_final();
    assert_eq!([next(&mut shop), next(&mut shop)], [Some(address(41)), None]);
}

#[test]
fn a_low_pool_is_announced_once_until_it_is_topped_up() {
    let mut shop = Shop::empty(1);
    shop.import("acme", BASE, AddressMode::Single, &Vec::from_iter(1..=8));
    (0..5).for_each(|_| drop(shop.order("1")));
    shop.import("acme", BASE, AddressMode::Single, &[9]);
    shop.order("1");
    assert_eq!(shop.events.iter().filter_map(|event| Some(event.pool.as_ref()?.available)).collect::<Vec<_>>(), [5, 3]);
}
