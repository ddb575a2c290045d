use stablepipe_schemas::{RefusalCode::*, *};

use crate::shop::*;

#[test]
fn a_retry_gets_the_original_answer_however_late() {
    for key in [None, Some("attempt-1".to_owned())] {
        let mut shop = Shop::open();
        let wish = CreateOrder { idempotency_key: key, ..shop.wish("25") };
        let order = shop.create(wish.clone()).unwrap();
        shop.pay(&order);
        shop.mine_until_final();
        shop.wait(minutes(60));
        shop.restart();
        assert_eq!(shop.create(wish), Ok(order));
        assert_eq!(shop.events.iter().filter(|event| event.change.is_some()).count(), 4);
    }
}

#[test]
fn keys_and_merchant_ids_are_each_used_once() {
    let mut shop = Shop::open();
    let mut create = |merchant_order_id: &str, key: &str, amount| {
        let named = |wish: &mut CreateOrder| {
            (wish.merchant_order_id, wish.idempotency_key) = (merchant_order_id.into(), Some(key.into()))
        };
        shop.order_with(amount, named).err().map(|refusal| refusal.code)
    };
    assert_eq!((create("a", "a", "1"), create("b", "k", "1")), (None, None));
    assert_eq!(create("a", "a", "2"), Some(IdempotencyKeyReused));
    assert_eq!(create("c", "a", "1"), Some(IdempotencyKeyReused));
    assert_eq!(create("c", "k", "1"), Some(IdempotencyKeyReused));
    assert_eq!(create("k", "k", "1"), Some(IdempotencyKeyReused));
    assert_eq!(create("a", "new", "1"), Some(MerchantOrderIdUsed));
    assert_eq!(create("b", "b", "1"), Some(MerchantOrderIdUsed));
    assert_eq!(create("c", "b", "1"), None);
}

#[test]
fn a_refusal_names_its_field_and_changes_nothing() {
    type Mistake = fn(&mut CreateOrder);
    let mistakes: [(Mistake, &str); 14] = [
        (|wish| wish.merchant_order_id.clear(), "merchant_order_id:"),
        (|wish| wish.idempotency_key = Some("k".repeat(256)), "idempotency_key:"),
        (|wish| wish.amount = "0".into(), "amount:"),
        (|wish| wish.amount = "1.0000001".into(), "amount: 1.0000001 cannot be sent: USDC on base has 6 decimals"),
        (|wish| wish.amount_mode = "near".into(), "amount_mode:"),
        (|wish| wish.accepted_assets.clear(), "accepted_assets:"),
        (
            |wish| wish.accepted_assets[0].chain = "base-sepolia".into(),
            "accepted_assets[0].chain: base-sepolia needs a sandbox key",
        ),
        (|wish| wish.accepted_assets[0].chain = "polygon".into(), "accepted_assets: polygon is not configured"),
        (|wish| wish.accepted_assets[0].asset = "USDbC".into(), "accepted_assets[0].asset:"),
        (|wish| wish.expires_at = Timestamp(i64::MIN), "expires_at:"),
        (|wish| wish.expires_at = wish.expires_at + minutes(24 * 60), "expires_at:"),
        (|wish| wish.metadata = Some("[]".into()), "metadata:"),
        (|wish| wish.metadata = Some(" ".repeat(70_000)), "command:"),
        (|wish| wish.address = Some("0x9858EfFD232B4033E47d90003D41EC34EcaEda95".into()), "address:"),
    ];
    let mut shop = Shop::open();
    let before = shop.rows.0.clone();
    for (mistake, start) in mistakes {
        let refusal = shop.order_with("25", mistake).unwrap_err();
        assert!(refusal.code == InvalidRequest && refusal.message.starts_with(start), "{refusal:?}");
    }
    assert_eq!((&shop.rows.0, shop.events.len()), (&before, 0));
}

#[test]
fn only_its_owner_cancels_an_order_and_only_while_it_is_unpaid() {
    let mut shop = Shop::open();
    let (order, paid) = (shop.order("1"), shop.order("2"));
    shop.pay(&paid);
    assert_eq!(shop.cancel(&Order { org: Intern::new("rival".into()), ..order.clone() }).unwrap_err().code, NotFound);
    assert_eq!(shop.cancel(&paid).unwrap_err().code, WrongStatus);
    assert_eq!(shop.cancel(&order).unwrap().status, Status::Canceled);
    assert_eq!(shop.cancel(&order).unwrap_err().code, WrongStatus);
}

#[test]
fn junk_is_refused_and_the_shard_goes_on() {
    let mut shop = Shop::open();
    for junk in [&b""[..], b"\0\0\0\0\x01\xff\xff\xff\xff\xff\xff", b"\0\0\0\0\x63"] {
        shop.try_apply(Topic::Commands, junk.to_vec()).unwrap();
        assert_eq!(Reply::decode(&shop.sent.pop().unwrap().1).unwrap().refusal.unwrap().code, InvalidRequest);
    }
    assert!(shop.command("no spaces", None, None).unwrap_err().message.starts_with("org:"));
    assert!(shop.command("acme", None, None).unwrap_err().message.contains("exactly one"));
    shop.order("1");
}

#[test]
fn a_command_on_the_wrong_partition_is_passed_on_with_its_time() {
    let mut shop = Shop::empty(8);
    let home = tenant("acme").shard(8);
    assert_ne!(home, 0);
    let command = Command {
        request_id: "r".into(),
        org: "acme".into(),
        env: "live".into(),
        create: Some(shop.wish("1")),
        cancel: None,
    };
    shop.try_apply(Topic::Commands, command.encode()).unwrap();
    let (partition, forwarded) = shop.sent.pop().unwrap();
    assert_eq!((partition.topic, partition.index), (Topic::EngineRequests, home));
    assert_eq!(Request::decode(&forwarded).unwrap().action, Action::Forward { command, at: shop.now });
}

#[test]
fn a_command_may_be_plain_json() {
    let mut shop = Shop::open();
    let mut send = |create: &str| {
        let command = format!(
            r#" {{"request_id": "j", "org": "acme", "env": "live", "create": {{"merchant_order_id": "m", {create}}}}}"#
        );
        shop.try_apply(Topic::Commands, command.into_bytes()).unwrap();
        Reply::decode(&shop.sent.pop().unwrap().1).unwrap()
    };
    let rest = r#""accepted_assets": [{"chain": "base", "asset": "USDC"}], "expires_at": "2027-01-01T01:05:00+01:00""#;
    let refused = send(&format!(r#""amount": 5, {rest}"#));
    assert!(refused.request_id == "j" && refused.refusal.unwrap().message.contains("create.amount"));
    let order = send(&format!(r#""amount": "5", "metadata": {{"n": 12345678901234567890123}}, {rest}"#)).order.unwrap();
    assert_eq!(
        (order.expires_at.to_string(), order.metadata.clone().unwrap()),
        ("2027-01-01T00:05:00.000Z".into(), r#"{"n": 12345678901234567890123}"#.into())
    );
}

#[test]
fn an_idempotency_key_is_kept_for_thirty_days_and_then_its_order_still_cannot_be_doubled() {
    let mut shop = Shop::empty(1);
    shop.import("acme", BASE, AddressMode::Shared, &[1]);
    let mut wishes = Vec::new();
    for day in 0..100 {
        wishes.push(CreateOrder { idempotency_key: Some(format!("key-{day}")), ..shop.wish(&format!("{}", day + 1)) });
        shop.create(wishes[day].clone()).unwrap();
        shop.wait(minutes(24 * 60));
        shop.restart();
    }
    assert_eq!(shop.all::<RequestKey>().len(), 31);
    assert!(shop.create(wishes[70].clone()).is_ok());
    assert_eq!(shop.create(wishes[60].clone()).unwrap_err().code, MerchantOrderIdUsed);
}

#[test]
fn a_claim_that_was_lost_holds_blocks_only_until_it_is_given_up() {
    let mut shop = Shop::open();
    let create = CreateOrder { address: Some(address(77).to_string()), ..shop.wish("10") };
    let command =
        Command { request_id: "r".into(), org: "acme".into(), env: "live".into(), create: Some(create), cancel: None };
    shop.try_apply(Topic::Commands, command.encode()).unwrap();
    assert!(shop.holds_blocks());
    shop.tell("", Action::GiveUpOnControl);
    assert!(!shop.holds_blocks());
}

#[test]
fn a_record_encoded_around_an_order_is_the_record_that_holds_it() {
    let order = Shop::open().order("10.00");
    let reply = Reply { request_id: "r".into(), org: "acme".into(), env: "live".into(), order: None, refusal: None };
    let event = Event::new(EventId([1; 16]), &order.tenant(), 7, EventType::OrderCreated, order.created_at);
    let mut both = Vec::new();
    reply.encode_around(&order.encode(), &mut both);
    event.encode_around(&order.encode(), &mut both);
    let order = Some(order);
    assert_eq!(both, [Reply { order: order.clone(), ..reply }.encode(), Event { order, ..event }.encode()].concat());
}
