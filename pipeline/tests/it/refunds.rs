use stablepipe_schemas::*;

use crate::shop::*;

fn paid_shop() -> (Shop, Order) {
    let mut shop = Shop::open();
    let order = shop.order("25");
    shop.pay(&order);
    assert_eq!(request(&mut shop, &order, 0, "1").unwrap_err().code, RefusalCode::WrongStatus);
    shop.mine_until_final();
    (shop, order)
}

fn request(shop: &mut Shop, order: &Order, id: u8, amount: &str) -> Result<Refund, Refusal> {
    let (payment_order_id, destination_address) = (Some(order.id.to_string()), STRANGER.to_string());
    shop.request(
        "acme",
        Action::CreateRefund(
            RefundId([id; 16]),
            NewRefund { payment_order_id, exception_id: None, amount: usd(amount), destination_address },
        ),
    )
}

/// Submits a transaction that holds one transfer, changed from what the refund asks for.
fn settle(shop: &mut Shop, refund: &Refund, change: impl FnOnce(&mut Movement)) -> (RefundStatus, String) {
    let tx_hash = format!("0x{}", "ab".repeat(32));
    shop.request::<Refund>("acme", Action::SubmitRefund { id: refund.id.to_string(), tx_hash: tx_hash.clone() })
        .unwrap();
    let mut movement = Movement {
        inflow_id: Some(TransferId([7; 16])),
        outflow_id: None,
        asset: refund.asset.clone(),
        contract: refund.contract,
        from: address(0x77),
        to: refund.destination_address,
        amount: refund.amount,
        base_units: refund.amount_minor.as_str().into(),
        tx_hash,
        log_index: 0,
    };
    change(&mut movement);
    shop.tell(
        "acme",
        Action::JudgeRefund(refund.id, RefundEvidence::Final { block_number: 5, movements: vec![movement] }),
    );
    shop.tell("acme", Action::JudgeRefund(refund.id, RefundEvidence::Failed));
    let judged: Refund = shop.request("acme", Action::GetRefund(refund.id.to_string())).unwrap();
    (judged.status, judged.failure_reason.unwrap_or_default())
}

#[test]
fn refunds_never_exceed_what_came_in() {
    let (mut shop, order) = paid_shop();
    let first = request(&mut shop, &order, 1, "20").unwrap();
    assert_eq!(request(&mut shop, &order, 1, "20"), Ok(first.clone()));
    assert_eq!(request(&mut shop, &order, 1, "2").unwrap_err().code, RefusalCode::IdempotencyKeyReused);
    shop.restart();
    assert_eq!(request(&mut shop, &order, 2, "5.000001").unwrap_err().code, RefusalCode::RefundTooLarge);
    shop.request::<Refund>("acme", Action::CancelRefund(first.id.to_string())).unwrap();
    assert!(request(&mut shop, &order, 2, "25").is_ok());
}

#[test]
fn one_transfer_settles_one_refund() {
    let (mut shop, order) = paid_shop();
    let [first, second] = [1, 2].map(|id| request(&mut shop, &order, id, "10").unwrap());
    assert_eq!(settle(&mut shop, &first, |_| {}), (RefundStatus::Confirmed, String::new()));
    assert_eq!(
        settle(&mut shop, &second, |_| {}),
        (RefundStatus::Failed, "the transfer has already settled another refund".into())
    );
}

#[test]
fn the_token_the_amount_and_the_destination_must_all_be_right() {
    let (mut shop, order) = paid_shop();
    let mistakes: [fn(&mut Movement); 3] =
        [|it| it.contract = address(9), |it| it.amount = usd("24.999999"), |it| it.to = address(9)];
    for (mistake, id) in mistakes.into_iter().zip(1..) {
        let refund = request(&mut shop, &order, id, "25").unwrap();
        assert_eq!(settle(&mut shop, &refund, mistake).0, RefundStatus::Failed);
    }
}

#[test]
fn an_exception_is_open_again_when_its_only_refund_comes_to_nothing() {
    let (mut shop, order) = paid_shop();
    let twice = shop.pay(&order);
    shop.mine_until_final();
    let (exception_id, destination_address) =
        (Some(shop.exception_of(&twice).unwrap().id.to_string()), STRANGER.to_string());
    let new = NewRefund { payment_order_id: None, exception_id, amount: usd("25"), destination_address };
    let refund: Refund = shop.request("acme", Action::CreateRefund(RefundId([1; 16]), new)).unwrap();
    assert_eq!(shop.exception_of(&twice).unwrap().status, ExceptionStatus::Resolved);
    settle(&mut shop, &refund, |movement| movement.to = address(9));
    assert_eq!(shop.exception_of(&twice).unwrap().status, ExceptionStatus::Open);
}
