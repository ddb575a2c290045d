//! Random histories, checked against the chains themselves. One seed replays one failure.

use std::{collections::BTreeSet, time::Duration};

use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use stablepipe_pipeline::stage::Flush;
use stablepipe_schemas::*;

use crate::shop::*;

const SEEDS: u64 = 40;
const STEPS: usize = 250;

/// `is_disturbed` adds restarts, and varies where transactions end and which rows they write.
fn play(seed: u64, is_disturbed: bool) -> Shop {
    let (mut random, mut disturbance) = (StdRng::seed_from_u64(seed), StdRng::seed_from_u64(!seed));
    let mut shop = Shop::empty(1);
    for chain in [BASE, ETHEREUM] {
        shop.import("acme", chain, AddressMode::Single, &[1, 2, 3]);
        shop.import("acme", chain, AddressMode::Shared, &[4]);
    }
    let (mut orders, mut lost) = (Vec::<Order>::new(), Vec::<Payment>::new());
    let mut sent = Vec::<Payment>::new();
    for _ in 0..STEPS {
        let chain = *[BASE, ETHEREUM].choose(&mut random).unwrap();
        let recent = orders[orders.len().saturating_sub(6)..].choose(&mut random).cloned();
        match (random.random_range(0..100), recent) {
            (0..20, _) | (_, None) => {
                let mut wish = shop.wish(["0.005", "10", "11", "12", "2000"].choose(&mut random).unwrap());
                wish.accepted_assets =
                    pairs(&[(BASE, "USDC"), (ETHEREUM, "USDC"), (BASE, "USDT")][random.random_range(0..3)..]);
                wish.amount_mode = ["exact", "auto"][random.random_range(0..2)].into();
                // A restart may reorder a pool, so name the address.
                wish.address = Some(address(random.random_range(1..=4)).to_string());
                orders.extend(shop.create(wish));
            }
            (20..45, Some(order)) => {
                let mut payment = shop.payment(&order, random.random_range(0..order.instructions.len()));
                match random.random_range(0..8) {
                    0 => payment.amount = payment.amount.saturating_add(Amount::CENT),
                    1 => payment.chain = chain.into(),
                    2 => payment.from = address(1),
                    _ => {}
                }
                sent.push(payment.clone());
                shop.mine_with(&payment.chain.clone(), vec![payment; 1 + usize::from(random.random_ratio(1, 8))]);
            }
            (45..50, Some(order)) => drop(shop.cancel(&order)),
            (50..60, _) => lost.extend(shop.roll_back(chain, random.random_range(1..FINAL_DEPTH))),
            (60..70, _) => {
                let again = lost.extract_if(.., |payment| payment.chain == chain).collect();
                shop.mine_with(chain, again);
            }
            (70..75, _) => shop.wait(Duration::from_secs(*[60, 400, 4000, 90_000].choose(&mut random).unwrap())),
            (75..85, _) if !sent.is_empty() => {
                let payments: Vec<_> = sent[sent.len().saturating_sub(4)..].choose_multiple(&mut random, 2).collect();
                let resolution = *[ResolutionKind::Accept, ResolutionKind::Accept, ResolutionKind::Credit]
                    .choose(&mut random)
                    .unwrap();
                drop(shop.resolve(resolution, &payments[..random.random_range(1..=payments.len())]));
            }
            _ => shop.mine(chain, random.random_range(1..6)),
        }
        if is_disturbed {
            (shop.defers_commits, shop.sheds) = disturbance.random();
            shop.flush = if disturbance.random_ratio(1, 30) { Flush::All } else { Flush::Due };
            if disturbance.random_ratio(1, 4) {
                shop.age_rows();
            }
            match disturbance.random_range(0..24) {
                0..4 => shop.restart(),
                4 => shop.checkpoint(),
                _ => {}
            }
        }
    }
    shop.wait(minutes(60));
    [BASE, ETHEREUM].into_iter().for_each(|chain| shop.mine(chain, 2 * FINAL_DEPTH));
    shop.checkpoint();
    shop
}

fn check(shop: &Shop) {
    let transfers = shop.all::<Transfer>();
    let (settled, rest): (Vec<_>, Vec<_>) = transfers.iter().partition(|it| it.status == TransferStatus::Finalized);
    assert!(rest.iter().all(|transfer| transfer.status == TransferStatus::Reverted));

    let settled: Vec<_> = settled.into_iter().filter(|it| it.outcome != Outcome::Outflow).collect();

    // No lost money: the final transfers are exactly those in the chains.
    let mined = shop.networks.values().flat_map(|network| &network.blocks).flat_map(|(block, payments)| {
        payments
            .iter()
            .zip(0..)
            .map(|(payment, index)| (block.hash.clone(), index, payment.to, payment.amount, payment.asset.clone()))
    });
    let mut recorded: Vec<_> = settled
        .iter()
        .map(|it| (it.block_hash.to_string(), it.log_index, it.address, it.amount, (*it.asset).clone()))
        .collect();
    recorded.sort();
    assert_eq!(recorded, Vec::from_iter(mined.collect::<BTreeSet<_>>()));
    let ids = |outcome| settled.iter().filter(|it| it.outcome == outcome).map(|it| it.id).collect::<BTreeSet<_>>();
    let exceptions = shop.all::<PaymentException>();
    let open = exceptions.iter().filter(|exception| exception.status != ExceptionStatus::Reverted);
    assert_eq!(open.map(|exception| exception.transfer.id).collect::<BTreeSet<_>>(), ids(Outcome::Exception));

    let mut payments = ids(Outcome::Payment);
    for order in shop.all::<Order>() {
        let history = shop.history(&order);
        assert!(
            history[0] == Status::Created && history.windows(2).all(|pair| pair[0].may_become(pair[1])),
            "{history:?}"
        );
        assert_eq!(history, order.timeline.iter().map(|step| step.status).collect::<Vec<_>>());
        let fits = |it: &&&Transfer| {
            let places = |place: &PaymentInstruction| {
                (&place.chain, place.contract, place.address) == (&it.chain, it.contract, it.address)
            };
            it.amount == order.amount
                && order.instructions.iter().any(places)
                && (order.valid_from..=order.valid_until).contains(&it.block_time)
        };
        // An operator's decision on a transfer stands when it is mined again.
        let is_undecided =
            |it: &&&Transfer| !exceptions.iter().any(|known| known.transfer.id == it.id && known.resolution.is_some());
        let mut fitting = settled.iter().filter(fits).filter(is_undecided);
        match order.status {
            Status::Finalized if !order.accepted.is_empty() => {
                let is_accepted =
                    |it: &&PaymentException| it.resolution.as_ref().is_some_and(|it| it.kind == ResolutionKind::Accept);
                let own =
                    exceptions.iter().filter(is_accepted).filter(|it| it.transfer.payment_order_id == Some(order.id));
                assert_eq!(
                    own.map(|it| it.transfer.id).collect::<BTreeSet<_>>(),
                    order.accepted.iter().copied().collect()
                );
                assert!(settled.iter().any(|it| Some(it.id) == order.transfer_id && it.outcome == Outcome::Exception));
            }
            // No false payment, and each transfer pays once.
            Status::Finalized => assert!(fitting.any(|it| Some(it.id) == order.transfer_id && payments.remove(&it.id))),
            Status::Expired if history.contains(&Status::Canceled) => {}
            // No timely payer is passed over. A transfer that was read before the order existed is not its payer's.
            Status::Expired => assert_eq!(fitting.find(|it| it.block_time > order.created_at), None),
            status => assert_eq!(status, Status::Canceled),
        }
    }
    assert_eq!(payments, BTreeSet::new());
    assert!(shop.events.iter().zip(0..).all(|(event, sequence)| event.sequence == sequence));
    assert_eq!(shop.events.iter().map(|event| event.id).collect::<BTreeSet<_>>().len(), shop.events.len());
}

#[test]
fn the_promises_hold_and_restarts_change_nothing() {
    let (mut statuses, mut kinds) = (BTreeSet::new(), BTreeSet::new());
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let (calm, disturbed) = (play(seed, false), play(seed, true));
        check(&calm);
        assert!(calm.events == disturbed.events && calm.rows.0 == disturbed.rows.0, "restarts changed the outcome");
        statuses.extend(calm.events.iter().filter_map(|event| Some(event.change.as_ref()?.to_status)));
        kinds.extend(calm.exceptions().into_iter().map(|(kind, _)| kind));
    }
    assert_eq!(
        (statuses.len(), kinds.len()),
        (Status::ALL.len(), ExceptionKind::ALL.len()),
        "the histories cover every case"
    );
}
