//! The projector and the lists, against a plain sorted map.

use std::{collections::BTreeMap, time::Duration};

use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::json;
use stablepipe_connectors::local::{LocalDisk, LocalLog};
use stablepipe_pipeline::{
    Batch,
    ports::{Log, Store, StoreTable},
    runtime::{Job, Shelf, run_projector},
};
use stablepipe_schemas::{Fingerprint, Order, OrderId, Status, Topic};

use crate::store::{TOKIO, embedded};

crate::on_back_ends!([embedded][every_page_and_total_is_right]);

fn order(org: &str, number: i64, status: Status) -> Order {
    serde_json::from_value(json!({
        "id": OrderId::of(&[&number.to_be_bytes()]), "org": org, "env": "live", "number": number, "status": status,
        "merchant_order_id": "", "request_digest": Fingerprint::of(&[]), "version": 1, "amount": "1", "requested_amount": "1",
        "accepted_assets": [], "instructions": [], "timeline": [], "accepted": [],
        "created_at": 0, "expires_at": 0, "valid_from": 0, "valid_until": 0,
    }))
    .unwrap()
}

fn every_page_and_total_is_right(store: &dyn Store, org: &str) {
    let directory = tempfile::tempdir().unwrap();
    let log = LocalLog::open(&LocalDisk::open(directory.path()).unwrap()).unwrap();
    log.create_topics(&Topic::FIXED).unwrap();
    let (mut random, mut model) = (StdRng::seed_from_u64(1), BTreeMap::new());
    let tenant = order(org, 0, Status::Created).tenant();
    let shelf = || TOKIO.block_on(Shelf::<Order>::open(store, &tenant)).unwrap();

    for round in 1..=3 {
        // Rows change their status and come with gaps. The last of each round tells that the round has arrived.
        let scattered: Vec<_> = (0..1500).map(|_| 70 * random.random_range(100..3000)).collect();
        let mut batch = Batch::new(0);
        for number in (0..2100).chain(scattered).chain([300_000 + round]) {
            let status = *Status::ALL.choose(&mut random).unwrap();
            model.insert(number, status);
            batch.put(&order(org, number, status));
        }
        log.append(&batch).unwrap();
        let job = Job::new("projector", TOKIO.handle().clone());
        std::thread::scope(|threads| {
            let projector = threads.spawn(|| TOKIO.block_on(run_projector(0, &log, store, &job)).unwrap());
            let total = || TOKIO.block_on(shelf().page(Status::ALL, None, 0, 0)).unwrap().total;
            let has_arrived = (0..3000).any(|_| {
                std::thread::sleep(Duration::from_millis(20));
                total() == model.len() || projector.is_finished()
            });
            job.stop();
            assert!(has_arrived);
        });

        let shelf = shelf();
        for _ in 0..60 {
            let count = random.random_range(1..=Status::ALL.len());
            let filters: Vec<_> = Status::ALL.choose_multiple(&mut random, count).copied().collect();
            let fitting: Vec<_> =
                model.iter().rev().filter(|(_, status)| filters.contains(status)).map(|(number, _)| *number).collect();
            let (offset, limit) = (random.random_range(0..fitting.len() + 20), random.random_range(1..200));
            let page = TOKIO.block_on(shelf.page(&filters, None, offset, limit)).unwrap();
            let numbers: Vec<_> = page.items.iter().map(|order| order.number).collect();
            assert_eq!(numbers, fitting.iter().skip(offset).take(limit).copied().collect::<Vec<_>>());
            assert_eq!(page.total, fitting.len());
            assert_eq!(TOKIO.block_on(shelf.select(&filters, None)).unwrap(), fitting);
        }
        for count in [0, 1, 1024, 2048, 2100, 2101, 3072, 7001] {
            assert_eq!(TOKIO.block_on(shelf.has_all(count)).unwrap(), count <= 2100, "{count}");
        }
    }

    TOKIO.block_on(store.delete(StoreTable::Records, &format!("payment.orders/{tenant}/labels"), 1..2)).unwrap();
    assert!(TOKIO.block_on(shelf().select(Status::ALL, None)).is_err(), "an export must not pass over a lost sheet");
}
