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

#[test]
fn a_policy_does_not_take_a_late_payers_money_for_the_next_order_on_the_address() {
    let mut shop = Shop::empty(1);
    shop.import("acme", BASE, AddressMode::Single, &[1]);
    shop.tell("acme", Action::UpdatePolicy(PolicyPatch { accept_late: Some(true), accept_overpaid: Some(true) }));
    let earlier = shop.order("100");
    shop.cancel(&earlier).unwrap();
    let next = shop.order("10");
    shop.pay_with(&earlier, |payment| payment.amount = usd("99.90"));
    assert_eq!(shop.history(&next), [Created]);
}

#[test]
fn accepting_a_younger_part_reverts_nothing_and_waits_for_it() {
    let mut shop = Shop::open();
    let order = shop.order("25");
    let first = shop.pay_with(&order, |payment| payment.amount = usd("10"));
    shop.mine(BASE, CONFIRMED_DEPTH);
    let second = shop.pay_with(&order, |payment| payment.amount = usd("15"));
    [&first, &second].into_iter().for_each(|part| drop(shop.resolve(Accept, &[part]).unwrap()));
    shop.mine(BASE, FINAL_DEPTH - 1);
    assert_eq!(shop.history(&order), [Created, Detected, Confirmed]);
    shop.mine(BASE, 1);
    assert_eq!(shop.history(&order), [Created, Detected, Confirmed, Finalized]);
}

#[test]
fn a_new_acceptance_replaces_one_that_was_reverted() {
    let mut shop = Shop::open();
    let order = shop.order("25");
    let lost = shop.pay_with(&order, |payment| payment.amount = usd("24"));
    shop.resolve(Accept, &[&lost]).unwrap();
    shop.reorg_out(&lost);
    let resent = shop.pay_with(&order, |payment| payment.amount = usd("24"));
    shop.resolve(Accept, &[&resent]).unwrap();
    shop.mine_until_final();
    assert_eq!(shop.history(&order), [Created, Detected, Reverted, Detected, Confirmed, Finalized]);
}

#[test]
fn a_forwarded_command_finds_the_payment_that_overtook_it() {
    for (delay, expected) in [(5, &[Created, Detected, Confirmed, Finalized][..]), (12, &[Created, Expired])] {
        let mut shop = Shop::open();
        let (create, at) = (CreateOrder { address: Some(address(1).to_string()), ..shop.wish("25") }, shop.now);
        shop.wait(minutes(delay));
        shop.include(&Payment {
            chain: BASE.into(),
            asset: "USDC".into(),
            from: STRANGER,
            to: address(1),
            amount: usd("25"),
            tx: 999,
        });
        shop.wait(minutes(60));
        shop.mine_until_final();
        let command = Command {
            request_id: "r".into(),
            org: "acme".into(),
            env: "live".into(),
            create: Some(create),
            cancel: None,
        };
        shop.tell("acme", Action::Forward { command, at });
        shop.mine(BASE, 1);
        assert_eq!(shop.history(&shop.all::<Order>()[0]), expected);
    }
}
