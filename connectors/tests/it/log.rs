use std::{
    num::NonZeroU8,
    time::{Duration, Instant},
};

use stablepipe_connectors::{
    kafka::{KafkaConfig, KafkaLog},
    local::{LocalDisk, LocalLog},
};
use stablepipe_pipeline::{
    Batch, Fault,
    ports::{End, Log, Membership, Message, Partition, wall_clock},
};
use stablepipe_schemas::Topic;

crate::on_back_ends!([embedded, kafka] [
    records_come_back_in_order_from_any_offset,
    a_commit_shows_records_and_offsets_together,
    a_transaction_sent_behind_a_commit_shares_its_fate,
    a_new_writer_fences_the_old_and_discards_its_work,
    a_quiet_writer_whose_offsets_stand_still_is_fenced_too,
    a_transaction_larger_than_any_queue_keeps_its_order,
    an_unread_input_holds_up_no_other,
    a_batch_may_be_larger_than_any_queue,
    a_reader_past_the_end_halts,
    a_lone_member_holds_every_partition,
]);

const A: Partition = Partition { topic: Topic::Events, index: 0 };
const B: Partition = Partition { topic: Topic::Directory, index: 0 };
const PATIENCE: Duration = Duration::from_mins(1);

/// Each call opens the same log again, as a restarted process would.
type Open<'a> = &'a dyn Fn() -> Box<dyn Log>;

fn ready(log: impl Log + 'static) -> Box<dyn Log> {
    log.create_topics(&[A.topic, B.topic]).unwrap();
    Box::new(log)
}

fn embedded(test: fn(Open)) {
    let directory = tempfile::tempdir().unwrap();
    test(&|| ready(LocalLog::open(&LocalDisk::open(directory.path()).unwrap()).unwrap()));
}

fn kafka_config() -> KafkaConfig {
    let (brokers, topic_prefix) = ("127.0.0.1:19092".into(), crate::unique_name());
    KafkaConfig {
        brokers,
        topic_prefix,
        partitions: NonZeroU8::new(2),
        replication_factor: None,
        properties: Default::default(),
        schema_registry: None,
    }
}

fn kafka(test: fn(Open)) {
    let config = kafka_config();
    test(&|| ready(KafkaLog::connect(&config, Default::default()).unwrap()));
}

fn batch(records: &[(Partition, &str)]) -> Batch {
    let mut batch = Batch::default();
    records.iter().for_each(|(partition, value)| batch.forward(partition.clone(), b"key", value.as_bytes()));
    batch
}

/// Reads input 0 as a restore does: until its position, which passes over gaps, reaches the end.
pub fn read_to_end(log: &dyn Log, starts: &[(Partition, i64)]) -> Result<Vec<Message>, Fault> {
    let (mut reader, end) = (log.reader(starts)?, log.end(&starts[0].0, End::Written)?);
    let (mut found, started) = (Vec::new(), Instant::now());
    while reader.position(0)? != end {
        assert!(started.elapsed() < PATIENCE, "the position never reached {end}");
        match reader.next(0)? {
            Some(message) => found.push(message),
            None => reader.wait(Duration::from_millis(100))?,
        }
    }
    Ok(found)
}

fn values(log: &dyn Log, partition: Partition, start: i64) -> Vec<String> {
    read_to_end(log, &[(partition, start)])
        .unwrap()
        .into_iter()
        .map(|message| String::from_utf8(message.value).unwrap())
        .collect()
}

fn records_come_back_in_order_from_any_offset(open: Open) {
    let (before, large) = (wall_clock(), "x".repeat(3 << 20));
    open().append(&batch(&[(A, "1"), (B, "other"), (A, ""), (A, &large)])).unwrap();
    let log = open();
    log.append(&batch(&[(A, "4")])).unwrap();
    assert_eq!(log.offsets(&A, End::Stable).unwrap(), 0..4);
    assert!(values(&*log, A, 1) == ["", &large, "4"]);
    let all = read_to_end(&*log, &[(A, 0)]).unwrap();
    assert!(all.is_sorted_by_key(|message| message.at) && (before..=wall_clock()).contains(&all[0].at));
    assert_eq!((all[3].offset, &all[3].key[..]), (3, &b"key"[..]));
}

fn a_commit_shows_records_and_offsets_together(open: Open) {
    let log = open();
    assert_eq!(log.committed("group", &B).unwrap(), None);
    let mut writer = log.writer("group", "slot").unwrap();
    writer.send(batch(&[(A, "1"), (B, "2")])).unwrap();
    let mut early = log.reader(&[(A, 0)]).unwrap();
    early.wait(Duration::from_millis(500)).unwrap();
    assert!(early.next(0).unwrap().is_none() && log.offsets(&A, End::Stable).unwrap().is_empty());
    assert_eq!(log.end(&A, End::Stable).unwrap(), 0);
    assert_eq!(log.end(&A, End::Written).unwrap(), log.offsets(&A, End::Written).unwrap().end);
    writer.commit(batch(&[(A, "3")]), &[(B, 7)]).unwrap();
    writer.commit(Batch::default(), &[(A, 1)]).unwrap();
    drop((writer, early, log));

    let log = open();
    log.writer("group", "slot").unwrap();
    assert_eq!((values(&*log, A, 0), values(&*log, B, 0)), (vec!["1".into(), "3".into()], vec!["2".into()]));
    assert_eq!([B, A].map(|partition| log.committed("group", &partition).unwrap()), [Some(7), Some(1)]);
    assert_eq!(log.committed("another", &B).unwrap(), None);
}

fn a_new_writer_fences_the_old_and_discards_its_work(open: Open) {
    let log = open();
    let (mut old, mut neighbour) = (log.writer("group", "slot").unwrap(), log.writer("group", "other").unwrap());
    old.commit(batch(&[(A, "kept")]), &[(B, 1)]).unwrap();
    old.send(batch(&[(A, "discarded")])).unwrap();
    // Lets the record reach the broker, so that the fence has something to abort.
    std::thread::sleep(Duration::from_millis(300));
    let mut new = log.writer("group", "slot").unwrap();
    assert!(matches!(old.commit(batch(&[(A, "fenced")]), &[(B, 99)]), Err(Fault::Retry(_))));
    assert!(old.commit(Batch::default(), &[(B, 99)]).is_err());
    new.commit(batch(&[(A, "new")]), &[]).unwrap();
    neighbour.commit(batch(&[(A, "neighbour")]), &[]).unwrap();
    assert_eq!(values(&*log, A, 0), ["kept", "new", "neighbour"]);
    assert_eq!(log.committed("group", &B).unwrap(), Some(1));
}

fn a_transaction_sent_behind_a_commit_shares_its_fate(open: Open) {
    let log = open();
    let mut old = log.writer("group", "slot").unwrap();
    old.begin_commit(batch(&[(A, "1")]), &[(B, 1)]).unwrap();
    // More pieces than the writer queues.
    (0..100).for_each(|_| old.send(batch(&[(B, "behind")])).unwrap());
    old.commit(batch(&[(A, "2")]), &[(B, 2)]).unwrap();
    log.writer("group", "slot").unwrap();
    let lost = old.begin_commit(batch(&[(A, "3")]), &[(B, 3)]).and_then(|()| old.send(batch(&[(B, "lost")])));
    assert!(lost.and_then(|()| old.commit(batch(&[(A, "4")]), &[(B, 4)])).is_err());
    assert_eq!((values(&*log, A, 0), values(&*log, B, 0)), (vec!["1".into(), "2".into()], vec!["behind".into(); 100]));
    assert_eq!(log.committed("group", &B).unwrap(), Some(2));
}

fn a_quiet_writer_whose_offsets_stand_still_is_fenced_too(open: Open) {
    let log = open();
    // After an odd and an even number, as a writer may take turns with two ids.
    for (commits, last) in [2, 3].into_iter().flat_map(|n| [(n, Batch::default()), (n, batch(&[(A, "fenced")]))]) {
        let mut old = log.writer("group", "slot").unwrap();
        for _ in 0..commits {
            old.commit(batch(&[(A, "kept")]), &[(B, 1)]).unwrap();
            std::thread::sleep(Duration::from_millis(100));
        }
        log.writer("group", "slot").unwrap();
        assert!(old.commit(last, &[(B, 1)]).is_err());
    }
    assert_eq!(values(&*log, A, 0), ["kept"; 10]);
    assert_eq!(log.committed("group", &B).unwrap(), Some(1));
}

fn a_transaction_larger_than_any_queue_keeps_its_order(open: Open) {
    let value = |number: usize| if number.is_multiple_of(7) { String::new() } else { format!("{number:>1000}") };
    let (log, mut large) = (open(), Batch::default());
    (0..40_000).for_each(|number| large.forward([A, B][number % 2].clone(), b"key", value(number).as_bytes()));
    log.writer("group", "slot").unwrap().commit(large, &[]).unwrap();
    for (first, partition) in [A, B].into_iter().enumerate() {
        assert!(values(&*log, partition, 0).into_iter().eq((first..40_000).step_by(2).map(value)));
    }
}

fn an_unread_input_holds_up_no_other(open: Open) {
    let (log, large) = (open(), "x".repeat(1 << 20));
    (0..20).for_each(|_| log.append(&batch(&[(A, &large), (B, &large)])).unwrap());
    assert_eq!(read_to_end(&*log, &[(A, 0), (B, 0)]).unwrap().len(), 20);
}

fn a_batch_may_be_larger_than_any_queue(open: Open) {
    let (log, large) = (open(), "x".repeat(1 << 20));
    log.append(&batch(&vec![(A, &*large); 40])).unwrap();
    assert_eq!(values(&*log, A, 0).len(), 40);
}

fn a_reader_past_the_end_halts(open: Open) {
    assert!(matches!(read_to_end(&*open(), &[(A, 5)]), Err(Fault::Halt(_))));
}

/// Polls until the members hold these numbers of partitions.
fn settle(members: &mut [Box<dyn Membership>], counts: &[usize]) -> Vec<Partition> {
    let started = Instant::now();
    loop {
        let held: Vec<_> = members.iter_mut().map(|member| member.poll(Duration::from_millis(50)).unwrap()).collect();
        if held.iter().map(Vec::len).eq(counts.iter().copied()) {
            return std::collections::BTreeSet::from_iter(held.concat()).into_iter().collect();
        }
        assert!(started.elapsed() < PATIENCE, "they hold {held:?}");
    }
}

fn a_lone_member_holds_every_partition(open: Open) {
    let log = open();
    let all: Vec<_> = (0..log.shards()).map(|shard| Partition::new(A.topic, shard)).chain([B]).collect();
    assert_eq!(settle(&mut [log.join("group", &[A.topic, B.topic]).unwrap()], &[all.len()]), all);
}

#[test]
fn kafka_members_share_partitions_and_take_over() {
    let log = ready(KafkaLog::connect(&kafka_config(), Default::default()).unwrap());
    let mut members: Vec<_> = (0..2).map(|_| log.join("group", &[A.topic]).unwrap()).collect();
    assert_eq!(settle(&mut members, &[1, 1]).len(), 2);
    members.pop();
    assert_eq!(settle(&mut members, &[2]).len(), 2);
}

#[test]
fn kafka_keeps_the_number_of_partitions() {
    let config = kafka_config();
    ready(KafkaLog::connect(&config, Default::default()).unwrap());
    let changed =
        KafkaLog::connect(&KafkaConfig { partitions: NonZeroU8::new(3), ..config }, Default::default()).unwrap();
    assert!(changed.create_topics(&[A.topic]).unwrap_err().to_string().contains("has 2 partitions, not 3"));
}
