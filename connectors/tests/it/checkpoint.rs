use stablepipe_connectors::local::LocalDisk;
use stablepipe_pipeline::ports::{Checkpoint, Disk, Reads};

fn write(checkpoint: &dyn Checkpoint, changes: &[(&str, Option<&str>)]) {
    checkpoint
        .write(&mut changes.iter().map(|(key, value)| (key.as_bytes().to_vec(), value.map(str::as_bytes))))
        .unwrap();
}

fn scan(checkpoint: &dyn Checkpoint, prefix: &str) -> String {
    let mut values = Vec::new();
    let mut visit = |value: &[u8]| {
        values.extend_from_slice(value);
        Ok(())
    };
    checkpoint.scan(prefix.as_bytes(), &mut visit).unwrap();
    String::from_utf8(values).unwrap()
}

#[test]
fn a_checkpoint_survives_reopening_until_it_is_discarded() {
    let directory = tempfile::tempdir().unwrap();
    let open = |name| LocalDisk::open(directory.path()).unwrap().checkpoint(name, Reads::ByKey).unwrap();
    write(&*open("one"), &[("a1", Some("p")), ("a2", Some("q")), ("a3", Some("r")), ("b", Some("s"))]);
    write(&*open("one"), &[("a1", Some("P")), ("a2", None)]);
    assert_eq!(scan(&*open("one"), "a"), "Pr");
    assert_eq!(scan(&*open("two"), ""), "");

    let checkpoint = open("one");
    assert_eq!([&b"a2"[..], b"b"].map(|key| checkpoint.get(key).unwrap()), [None, Some(b"s".to_vec())]);
    drop(checkpoint);
    let disk = LocalDisk::open(directory.path()).unwrap();
    disk.discard("one").unwrap();
    write(&*disk.checkpoint("one", Reads::ByScan).unwrap(), &[("c", Some("t"))]);
    drop(disk);
    assert_eq!(scan(&*open("one"), ""), "t");
}

#[test]
fn a_directory_serves_one_process() {
    let directory = tempfile::tempdir().unwrap();
    let _first = LocalDisk::open(directory.path()).unwrap();
    assert!(LocalDisk::open(directory.path()).err().unwrap().to_string().contains("another process"));
}
