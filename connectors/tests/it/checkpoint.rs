use std::collections::HashMap;

use rand::{Rng, SeedableRng, rngs::StdRng};
use stablepipe_connectors::local::LocalDisk;
use stablepipe_pipeline::ports::{Checkpoint, Disk};

fn write(checkpoint: &Checkpoint, changes: &[(&str, Option<&str>)]) {
    checkpoint
        .open
        .write(&mut changes.iter().map(|(key, value)| (key.as_bytes().to_vec(), value.map(str::as_bytes))))
        .unwrap();
}

fn scan(checkpoint: &Checkpoint, prefix: &str) -> String {
    let mut values = Vec::new();
    let mut visit = |value: &[u8]| {
        values.extend_from_slice(value);
        Ok(())
    };
    checkpoint.open.scan(prefix.as_bytes(), &mut visit).unwrap();
    String::from_utf8(values).unwrap()
}

fn close(checkpoint: &Checkpoint, key: u8, value: &str) {
    checkpoint.closed.write(&mut [([key; 16], Some(value.as_bytes()))].into_iter()).unwrap();
    checkpoint.closed.sync().unwrap();
}

#[test]
fn a_checkpoint_survives_reopening_until_it_is_discarded() {
    let directory = tempfile::tempdir().unwrap();
    let open = |name| LocalDisk::open(directory.path()).unwrap().checkpoint(name).unwrap();
    write(&open("one"), &[("a1", Some("p")), ("a2", Some("q")), ("a3", Some("r")), ("b", Some("s"))]);
    write(&open("one"), &[("a1", Some("P")), ("a2", None)]);
    close(&open("one"), 1, "closed");
    assert_eq!(scan(&open("one"), "a"), "Pr");
    assert_eq!(scan(&open("two"), ""), "");

    let checkpoint = open("one");
    assert_eq!([&b"a2"[..], b"b"].map(|key| checkpoint.open.get(key).unwrap()), [None, Some(b"s".to_vec())]);
    assert_eq!(checkpoint.closed.get(&[1; 16]).unwrap().unwrap(), b"closed");
    drop(checkpoint);
    let disk = LocalDisk::open(directory.path()).unwrap();
    disk.discard("one").unwrap();
    write(&disk.checkpoint("one").unwrap(), &[("c", Some("t"))]);
    drop(disk);
    assert_eq!(scan(&open("one"), ""), "t");
    assert_eq!(open("one").closed.get(&[1; 16]).unwrap(), None);
}

#[test]
fn closed_rows_act_as_a_map_before_and_after_their_index_goes_to_disk() {
    let directory = tempfile::tempdir().unwrap();
    let open = || LocalDisk::open(directory.path()).unwrap().checkpoint("one").unwrap().closed;
    let (mut random, mut rows, mut model) = (StdRng::seed_from_u64(1), open(), HashMap::new());
    let keys: Vec<[u8; 16]> = (0..300_000).map(|_| random.random()).collect();
    // The first round is more than memory holds, and the others replace and delete some of it.
    for (round, step) in [1, 7, 11].into_iter().enumerate() {
        let mut value = |key: &[u8; 16]| random.random_bool(0.8).then(|| key.repeat(round + 1));
        let changes: Vec<_> = keys.iter().step_by(step).map(|key| (*key, value(key))).collect();
        rows.write(&mut changes.iter().map(|(key, value)| (*key, value.as_deref()))).unwrap();
        model.extend(changes);
        assert!(keys.iter().step_by(37).all(|key| rows.get(key).unwrap() == model[key]));
        if round > 0 {
            rows.sync().unwrap();
            drop(rows);
            rows = open();
            assert!(keys.iter().step_by(41).all(|key| rows.get(key).unwrap() == model[key]));
        }
    }
}

#[test]
fn a_torn_write_costs_neither_a_closed_row_nor_space_and_a_damaged_one_is_an_error() {
    let directory = tempfile::tempdir().unwrap();
    let open = || LocalDisk::open(directory.path()).unwrap().checkpoint("one").unwrap();
    let path = directory.path().join("checkpoint.one.rows");
    close(&open(), 1, "first");
    std::fs::write(&path, [&std::fs::read(&path).unwrap()[..], b"\0\0\0\x09torn"].concat()).unwrap();
    close(&open(), 2, "second");
    let read = |key| open().closed.get(&[key; 16]).map(|row| String::from_utf8(row.unwrap()).unwrap());
    assert_eq!([read(1).unwrap(), read(2).unwrap()], ["first", "second"]);
    assert_eq!(std::fs::read(&path).unwrap().len(), 8 + "first".len() + 8 + "second".len());

    let mut bytes = std::fs::read(&path).unwrap();
    bytes[9] ^= 1;
    std::fs::write(&path, &bytes[..bytes.len() - 1]).unwrap();
    assert!(read(1).unwrap_err().to_string().contains("damaged"));
    assert!(read(2).unwrap_err().to_string().contains("damaged"));

    write(&open(), &[("manifest", Some("m"))]);
    std::fs::remove_file(&path).unwrap();
    assert_eq!(scan(&open(), ""), "");
    assert_eq!(open().closed.get(&[1; 16]).unwrap(), None);
}

#[test]
fn a_directory_serves_one_process() {
    let directory = tempfile::tempdir().unwrap();
    let _first = LocalDisk::open(directory.path()).unwrap();
    assert!(LocalDisk::open(directory.path()).err().unwrap().to_string().contains("another process"));
}
