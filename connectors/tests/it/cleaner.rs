//! The embedded log does its own retention and compaction.

use std::{collections::BTreeMap, path::Path, time::Duration};

use rand::{Rng, SeedableRng, rngs::StdRng};
use stablepipe_connectors::local::{LocalDisk, LocalLog};
use stablepipe_pipeline::{
    Batch, Fault,
    ports::{End, Log, Partition, wall_clock},
};
use stablepipe_schemas::Topic;

use crate::log::read_to_end;

const TIMED: Partition = Partition { topic: Topic::Replies, index: 0 };
const COMPACTED: Partition = Partition { topic: Topic::Orders, index: 0 };
const DAY: Duration = Duration::from_hours(24);

fn open(directory: &Path) -> LocalLog {
    let log = LocalLog::open(&LocalDisk::open(directory).unwrap()).unwrap();
    log.create_topics(&[TIMED.topic, COMPACTED.topic]).unwrap();
    log
}

fn append(log: &LocalLog, partition: Partition, key: u8, value: &[u8]) {
    let mut batch = Batch::default();
    batch.forward(partition, &[key], value);
    log.append(&batch).unwrap();
}

#[test]
fn retention_moves_the_start_for_good_and_halts_a_reader_behind_it() {
    let directory = tempfile::tempdir().unwrap();
    let log = open(directory.path());
    (0..5).for_each(|key| append(&log, TIMED, key, b"reply"));
    log.clean(wall_clock() + 6 * DAY, || true).unwrap();
    assert_eq!(log.offsets(&TIMED, End::Stable).unwrap(), 0..5);

    log.clean(wall_clock() + 8 * DAY, || true).unwrap();
    drop(log);
    let log = open(directory.path());
    assert_eq!(log.offsets(&TIMED, End::Stable).unwrap(), 4..5);
    assert!(matches!(read_to_end(&log, &[(TIMED, 3)]), Err(Fault::Halt(why)) if why.contains("stablepipe recover")));
    assert_eq!(read_to_end(&log, &[(TIMED, 4)]).unwrap().len(), 1);
}

#[test]
fn compaction_keeps_each_last_value_at_its_offset_even_when_it_is_cut_short() {
    let (directory, mut random) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(1));
    let (log, mut last) = (open(directory.path()), BTreeMap::new());
    for offset in 0..400 {
        let key = random.random_range(0..20);
        let value = vec![offset as u8; [0, 10, 40_000][random.random_range(0..3)]];
        append(&log, COMPACTED, key, &value);
        last.insert(vec![key], (offset, value));
        if offset % 20 < 19 {
            continue;
        }
        let patience = std::cell::Cell::new(if offset % 40 == 19 { random.random_range(0..60) } else { i32::MAX });
        log.clean(wall_clock() + DAY * random.random_range(0..14), || patience.replace(patience.get() - 1) > 0)
            .unwrap();
        let messages = read_to_end(&log, &[(COMPACTED, 0)]).unwrap();
        let mut found: BTreeMap<_, _> = messages.into_iter().map(|it| (it.key, (it.offset, it.value))).collect();
        [&mut found, &mut last].into_iter().for_each(|rows| rows.retain(|_, (_, value)| !value.is_empty()));
        assert!(found == last, "after offset {offset}");
    }
    assert!(read_to_end(&log, &[(COMPACTED, 0)]).unwrap().len() < 60);
}
