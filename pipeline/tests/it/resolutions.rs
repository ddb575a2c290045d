use stablepipe_schemas::{ResolutionKind::*, Status::*, *};

use crate::shop::*;

fn paid_in_parts() -> (Shop, Order, Payment, Payment) {
    let mut shop = Shop::open();
    let order = shop.order("25");
    let first = shop.pay_with(&order, |payment| payment.amount = usd("10"));
    shop.mine_until_final();
    let second = shop.pay_with(&order, |payment| payment.amount = usd("15"));
    (shop, order, first, second)
}

#[test]
fn several_accepted_transfers_finalize_the_order_once_all_are_final() {
    let (mut shop, order, first, second) = paid_in_parts();
    shop.resolve(Accept, &[&first, &second]).unwrap();
    shop.resolve(Accept, &[&first, &second]).unwrap();
    assert_eq!(shop.history(&order), [Created, Detected]);
    shop.mine_until_final();
    assert_eq!(shop.history(&order), [Created, Detected, Confirmed, Finalized]);
    assert!(shop.all::<Order>()[0].timeline[1..].iter().all(|step| step.reason == Reason::Accepted));
    assert_eq!(shop.resolve(Credit, &[&first]).unwrap_err().code, RefusalCode::WrongStatus);
}

#[test]
fn a_part_does_not_pay_when_the_other_is_reverted_or_withdrawn() {
    let (mut shop, order, first, second) = paid_in_parts();
    shop.resolve(Accept, &[&first, &second]).unwrap();
    shop.reorg_out(&second);
    shop.mine_until_final();
    shop.resolve(Ticket, &[&second]).unwrap();
    shop.include(&second);
    shop.mine_until_final();
    assert_eq!(shop.history(&order), [Created, Detected, Reverted]);
    assert_eq!(shop.exception_of(&first).unwrap().status, ExceptionStatus::Open);
}

#[test]
fn an_accepted_late_transfer_follows_a_reorg() {
    let mut shop = Shop::open();
    let order = shop.order("25");
    shop.cancel(&order).unwrap();
    let late = shop.pay(&order);
    shop.resolve(Accept, &[&late]).unwrap();
    shop.reorg_out(&late);
    assert_eq!(shop.resolve(Accept, &[&late]).unwrap().status, ExceptionStatus::Reverted);
    shop.restart();
    shop.include(&late);
    shop.mine_until_final();
    assert_eq!(shop.history(&order), [Created, Canceled, Detected, Reverted, Expired, Detected, Confirmed, Finalized]);
}

#[test]
fn an_acceptance_that_an_exact_payment_overtakes_is_open_again() {
    let mut shop = Shop::open();
    let order = shop.order("25");
    shop.pay(&order);
    let extra = shop.pay_with(&order, |payment| payment.amount = usd("30"));
    shop.resolve(Accept, &[&extra]).unwrap();
    shop.mine_until_final();
    assert_eq!(shop.history(&order), [Created, Detected, Confirmed, Finalized]);
    let exception = shop.exception_of(&extra).unwrap();
    assert_eq!((exception.kind, exception.status), (ExceptionKind::Duplicate, ExceptionStatus::Open));
    assert_eq!(shop.resolve(Accept, &[&extra]).unwrap_err().code, RefusalCode::WrongStatus);
}

#[test]
fn a_credited_transfer_pays_no_order_when_it_is_mined_again() {
    let mut shop = Shop::open();
    let stray = Payment {
        chain: BASE.into(),
        asset: "USDC".into(),
        from: STRANGER,
        to: address(1),
        amount: usd("25"),
        tx: 999,
    };
    shop.include(&stray);
    shop.resolve(Credit, &[&stray]).unwrap();
    shop.reorg_out(&stray);
    let order = shop.order("25");
    shop.include(&stray);
    assert_eq!(shop.history(&order), [Created]);
}

#[test]
fn a_policy_accepts_only_what_it_names() {
    for (accept_late, accept_overpaid) in [(false, false), (true, false), (false, true), (true, true)] {
        for (is_late, amount, asset) in [
            (true, "25", "USDC"),
            (false, "26", "USDC"),
            (true, "26", "USDC"),
            (true, "24", "USDC"),
            (true, "25", "USDT"),
        ] {
            let mut shop = Shop::open();
            let patch = PolicyPatch { accept_late: Some(accept_late), accept_overpaid: Some(accept_overpaid) };
            shop.tell("acme", Action::UpdatePolicy(patch));
            let order = shop.order("25");
            shop.wait(minutes(if is_late { 20 } else { 0 }));
            shop.pay_with(&order, |payment| (payment.amount, payment.asset) = (usd(amount), asset.into()));
            shop.mine_until_final();
            let expected =
                (accept_late || !is_late) && (amount == "25" || (amount == "26" && accept_overpaid)) && asset == "USDC";
            assert_eq!(
                shop.history(&order).contains(&Finalized),
                expected,
                "{accept_late} {accept_overpaid} {is_late} {amount} {asset}"
            );
        }
    }
}
