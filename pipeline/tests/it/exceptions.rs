use stablepipe_schemas::{ExceptionKind::*, *};

use crate::shop::*;

#[test]
fn each_mistake_has_its_kind() {
    type Mistake = fn(&mut Payment);
    let mistakes: [(Mistake, _); 6] = [
        (|payment| payment.amount = usd("24.999999"), Underpaid),
        (|payment| payment.amount = usd("25.000001"), Overpaid),
        (|payment| payment.asset = "USDT".into(), WrongAsset),
        (|payment| payment.asset = "USDbC".into(), WrongAsset),
        (|payment| payment.chain = ETHEREUM.into(), WrongChain),
        (|payment| payment.to = address(2), Unmatched),
    ];
    for (mistake, kind) in mistakes {
        let mut shop = Shop::open();
        let order = shop.order("25.00");
        shop.pay_with(&order, mistake);
        shop.mine_until_final();
        assert_eq!(shop.exceptions(), [(kind, (kind != Unmatched).then_some(order.id))]);
        assert_eq!(shop.history(&order), [Status::Created]);
    }
}

#[test]
fn a_late_payer_does_not_pay_the_next_order_on_the_address() {
    let mut shop = Shop::empty(1);
    shop.import("acme", BASE, AddressMode::Single, &[1]);
    let canceled = shop.order("25.00");
    shop.cancel(&canceled).unwrap();
    let next = shop.order("30.00");
    shop.pay(&canceled);
    shop.pay_with(&next, |payment| payment.amount = usd("29"));
    assert_eq!(shop.exceptions(), [(Late, Some(canceled.id)), (Underpaid, Some(next.id))]);
}

#[test]
fn an_exception_follows_its_transfer_through_a_reorg() {
    let mut shop = Shop::open();
    let order = shop.order("25.00");
    let payment = shop.pay_with(&order, |payment| payment.amount = usd("20"));
    let state = |shop: &Shop| {
        shop.all::<PaymentException>().iter().map(|it| (it.status, it.transfer.status)).collect::<Vec<_>>()
    };
    shop.mine(BASE, CONFIRMED_DEPTH);
    assert_eq!(state(&shop), [(ExceptionStatus::Open, TransferStatus::Confirmed)]);
    shop.reorg_out(&payment);
    assert_eq!(state(&shop), [(ExceptionStatus::Reverted, TransferStatus::Reverted)]);
    shop.include(&payment);
    shop.mine_until_final();
    assert_eq!(state(&shop), [(ExceptionStatus::Open, TransferStatus::Finalized)]);
}

#[test]
fn dust_and_internal_moves_are_recorded_but_open_nothing() {
    let mut shop = Shop::open();
    shop.import("rival", BASE, AddressMode::Single, &[9]);
    let order = shop.order("25.00");
    shop.pay_with(&order, |payment| payment.amount = Amount::ZERO);
    shop.pay_with(&order, |payment| payment.amount = usd("0.009999"));
    shop.pay_with(&order, |payment| (payment.from, payment.amount) = (address(2), usd("7")));
    shop.pay_with(&order, |payment| (payment.from, payment.amount) = (address(9), usd("0.01")));
    shop.pay_with(&order, |payment| payment.from = address(2));
    let mut transfers = shop.all::<Transfer>();
    transfers.retain(|transfer| transfer.outcome != Outcome::Outflow);
    transfers.sort_by_key(|transfer| transfer.block_number);
    let outcomes: Vec<_> = transfers.iter().map(|transfer| transfer.outcome).collect();
    assert_eq!(outcomes, [Outcome::Dust, Outcome::Dust, Outcome::Internal, Outcome::Exception, Outcome::Payment]);
    assert_eq!(shop.exceptions().len(), 1);
}

#[test]
fn on_a_shared_address_a_transfer_is_tied_only_to_a_lone_plausible_order() {
    let mut shop = Shop::empty(1);
    shop.import("acme", BASE, AddressMode::Shared, &[1]);
    let [ten, _, hundred] = ["10", "10.10", "100"].map(|amount| shop.order(amount));
    shop.pay_with(&ten, |payment| payment.amount = usd("9.90"));
    shop.pay_with(&ten, |payment| payment.amount = usd("99"));
    shop.pay_with(&ten, |payment| payment.asset = "USDT".into());
    shop.pay_with(&ten, |payment| payment.amount = usd("50"));
    let expected = [(Unmatched, None), (Underpaid, Some(hundred.id)), (WrongAsset, Some(ten.id)), (Unmatched, None)];
    assert_eq!(shop.exceptions(), expected);
}
