use std::sync::{LazyLock, Mutex};

use stablepipe_connectors::{
    local::{LocalDisk, LocalStore},
    scylla::{ScyllaConfig, ScyllaStore},
};
use stablepipe_pipeline::ports::{Store, StoreRow, StoreTable};
use tokio::runtime::Runtime;

crate::on_back_ends!([embedded, cql] [the_highest_version_wins, ranges_are_exact_and_ordered, owners_and_tables_are_apart, a_delete_takes_its_range_and_no_more]);

pub static TOKIO: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub fn embedded(test: fn(&dyn Store, &str)) {
    let directory = tempfile::tempdir().unwrap();
    test(&LocalStore::open(&LocalDisk::open(directory.path()).unwrap()).unwrap(), "owner");
}

fn cql(test: fn(&dyn Store, &str)) {
    static CREATING: Mutex<()> = Mutex::new(());
    let config: ScyllaConfig =
        serde_json::from_str(r#"{"nodes": ["127.0.0.1:19042"], "keyspace": "Contract"}"#).unwrap();
    let store = CREATING.lock().map(|_guard| TOKIO.block_on(ScyllaStore::connect(&config))).unwrap();
    test(&store.unwrap(), &crate::unique_name());
}

fn row(number: i64, version: i64, body: &str) -> StoreRow {
    StoreRow { number, version, body: body.into() }
}

fn write(store: &dyn Store, table: StoreTable, owner: &str, rows: &[StoreRow]) {
    TOKIO.block_on(store.write(table, owner, rows.to_vec())).unwrap();
}

fn read(store: &dyn Store, table: StoreTable, owner: &str, numbers: std::ops::Range<i64>) -> Vec<StoreRow> {
    TOKIO.block_on(store.read(table, owner, numbers)).unwrap()
}

fn the_highest_version_wins(store: &dyn Store, owner: &str) {
    for (written, kept) in
        [(row(0, 5, "b"), row(0, 5, "b")), (row(0, 4, "stale"), row(0, 5, "b")), (row(0, 6, ""), row(0, 6, ""))]
    {
        write(store, StoreTable::Deliveries, owner, &[written]);
        assert_eq!(read(store, StoreTable::Deliveries, owner, 0..1), [kept]);
    }
}

fn ranges_are_exact_and_ordered(store: &dyn Store, owner: &str) {
    let body = "x".repeat(300);
    let mut rows: Vec<_> =
        (0..10_000).filter(|number| number % 7 != 0).rev().map(|number| row(number, 1, &body)).collect();
    write(store, StoreTable::Events, owner, &rows);
    write(store, StoreTable::Events, owner, &[]);
    rows.reverse();
    for range in [0..20_000, 4090..4100, 4096..8192, 7..8, 0..0, 10_000..10_001] {
        let expected: Vec<_> = rows.iter().filter(|row| range.contains(&row.number)).cloned().collect();
        assert!(read(store, StoreTable::Events, owner, range.clone()) == expected, "{range:?}");
    }
}

fn owners_and_tables_are_apart(store: &dyn Store, owner: &str) {
    let owners = [owner.to_owned(), format!("{owner}/x"), format!("{owner}'; DROP TABLE orders; --")];
    let places: Vec<_> =
        StoreTable::ALL.iter().flat_map(|table| owners.iter().map(move |owner| (*table, owner))).collect();
    let own_row = |table: StoreTable, owner: &str| [row(1, 1, &format!("{table:?} {owner}"))];
    places.iter().for_each(|&(table, owner)| write(store, table, owner, &own_row(table, owner)));
    places.iter().for_each(|&(table, owner)| assert_eq!(read(store, table, owner, 0..9), own_row(table, owner)));
}

fn a_delete_takes_its_range_and_no_more(store: &dyn Store, owner: &str) {
    // A version is a write time in CQL, so the delete must outrank the largest that is in use.
    let rows: Vec<_> = (0..10_000).map(|number| row(number, 1 << (number % 2 * 44), "x")).collect();
    let neighbour = format!("{owner}/x");
    [owner, &neighbour].into_iter().for_each(|owner| write(store, StoreTable::Events, owner, &rows));
    TOKIO.block_on(store.delete(StoreTable::Events, owner, 5..9000)).unwrap();
    assert!(read(store, StoreTable::Events, owner, 0..10_000) == [&rows[..5], &rows[9000..]].concat());
    assert!(read(store, StoreTable::Events, &neighbour, 0..10_000) == rows);
}
