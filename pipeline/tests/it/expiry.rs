use std::time::Duration;

use stablepipe_schemas::{Status::*, *};

use crate::shop::*;

#[test]
fn an_order_expires_when_the_chain_is_confirmed_past_its_window() {
    let mut shop = Shop::open();
    let order = shop.order("25.00");
    shop.wait(minutes(11));
    shop.mine(BASE, CONFIRMED_DEPTH - 1);
    assert_eq!(shop.history(&order), [Created]);
    shop.mine(BASE, 1);
    assert_eq!(shop.history(&order), [Created, Expired]);
}

#[test]
fn the_window_is_exact_at_both_ends() {
    let millisecond = Duration::from_millis(1);
    let outcome = |time: &dyn Fn(&Order) -> Timestamp| {
        let mut shop = Shop::open();
        let order = shop.order("25.00");
        let payment = shop.payment(&order, 0);
        shop.mine_at(BASE, time(&order), vec![payment]);
        shop.exceptions().pop().map(|(kind, _)| kind)
    };
    assert_eq!(outcome(&|order| order.created_at - Duration::from_secs(30)), None);
    assert_eq!(outcome(&|order| order.valid_from - millisecond), Some(ExceptionKind::Unmatched));
    assert_eq!(outcome(&|order| order.expires_at + minutes(1)), None);
    assert_eq!(outcome(&|order| order.valid_until + millisecond), Some(ExceptionKind::Late));
}

#[test]
fn a_timely_payment_that_is_read_days_later_still_pays() {
    let mut shop = Shop::open();
    let order = shop.order("25.00");
    let payment = shop.payment(&order, 0);
    shop.wait(minutes(3 * 24 * 60));
    shop.mine(ETHEREUM, FINAL_DEPTH);
    shop.mine_at(BASE, order.expires_at, vec![payment]);
    shop.mine_until_final();
    assert_eq!(shop.history(&order), [Created, Detected, Confirmed, Finalized]);
}

#[test]
fn a_reverted_order_expires_and_its_transfer_is_then_late() {
    let mut shop = Shop::open();
    let order = shop.order("25.00");
    let payment = shop.pay(&order);
    shop.wait(minutes(11));
    shop.mine(BASE, CONFIRMED_DEPTH);
    shop.reorg_out(&payment);
    shop.mine(BASE, CONFIRMED_DEPTH);
    shop.include(&payment);
    assert_eq!(shop.history(&order), [Created, Detected, Confirmed, Reverted, Expired]);
    assert_eq!(shop.exceptions(), [(ExceptionKind::Late, Some(order.id))]);
}

#[test]
fn a_stalled_chain_holds_only_its_own_instructions() {
    let mut shop = Shop::empty(1);
    shop.import("acme", BASE, AddressMode::Single, &[1]);
    shop.import("acme", ETHEREUM, AddressMode::Single, &[2, 3, 4]);
    let both = |wish: &mut CreateOrder| wish.accepted_assets = pairs(&[(BASE, "USDC"), (ETHEREUM, "USDC")]);
    let held = shop.order_with("25", both).unwrap();
    shop.wait(minutes(11));
    shop.mine_until_final();
    assert_eq!(shop.history(&held), [Created]);

    let chains_of =
        |order: Order| order.instructions.into_iter().map(|place| place.chain.to_string()).collect::<Vec<_>>();
    assert_eq!(chains_of(shop.order_with("26", both).unwrap()), [BASE]);
    assert_eq!(chains_of(shop.order_with("27", both).unwrap()), [ETHEREUM]);
    shop.mine(ETHEREUM, CONFIRMED_DEPTH);
    assert_eq!(shop.history(&held), [Created, Expired]);
}
