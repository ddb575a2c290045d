use stablepipe_pipeline::{Batch, follower::Follower};
use stablepipe_schemas::*;

fn header(number: i64, fork: &str, parent_fork: &str) -> BlockHeader {
    BlockHeader {
        number,
        hash: format!("{fork}{number}"),
        parent_hash: format!("{parent_fork}{}", number - 1),
        time: Timestamp(0),
    }
}

fn following(blocks: i64, out: &mut Batch) -> Follower {
    let mut follower = Follower::starting_at("base".into(), 0);
    (0..blocks).for_each(|number| follower.extend(header(number, "a", "a"), Contents::default(), out));
    follower
}

#[test]
fn only_another_hash_at_a_known_height_is_a_reorg() {
    let follower = following(5, &mut Batch::new(0));
    assert!(!follower.contradicts(&header(2, "a", "a")) && !follower.contradicts(&header(9, "b", "b")));
    assert!(
        follower.contradicts(&header(2, "b", "a"))
            && !follower.links(&header(5, "b", "b"))
            && follower.links(&header(5, "b", "a"))
    );
}

#[test]
fn a_mark_counts_only_by_hash_and_never_moves_back() {
    let out = &mut Batch::new(0);
    let mut follower = following(5, out);
    for (mark, expected) in
        [(header(3, "b", "b"), None), (header(3, "a", "a"), Some(3)), (header(2, "a", "a"), Some(3))]
    {
        follower.mark_final(Some(mark), out);
        assert_eq!(follower.cursor().finalized, expected);
    }
}

#[test]
fn a_final_mark_that_always_runs_ahead_still_lands() {
    let out = &mut Batch::new(0);
    let mut follower = following(1, out);
    for number in 1..10 {
        follower.extend(header(number, "a", "a"), Contents::default(), out);
        follower.mark_final(Some(header(number + 2, "a", "a")), out);
    }
    assert_eq!(follower.cursor().finalized, Some(9));
}

#[test]
fn a_restored_follower_knows_its_unfinalized_blocks() {
    let out = &mut Batch::new(0);
    let mut follower = following(6, out);
    follower.mark_final(Some(header(2, "a", "a")), out);
    follower.roll_back(4, out);
    follower.flush(out);
    let rows: std::collections::BTreeMap<_, _> =
        out.iter().filter(|it| it.keep.is_some()).map(|it| (it.key, it.value)).collect();
    let rows: Vec<_> = rows.into_values().flatten().map(<[u8]>::to_vec).collect();
    let restored = Follower::restore("base".into(), &rows).unwrap().unwrap();
    assert_eq!(restored.cursor(), follower.cursor());
    assert_eq!([1, 2, 4, 5].map(|number| restored.hash_at(number)), [Some("a1"), Some("a2"), Some("a4"), None]);
}

#[test]
fn a_long_backlog_becomes_final_in_steps() {
    let out = &mut Batch::new(0);
    let mut follower = following(1300, out);
    follower.mark_final(Some(header(1200, "a", "a")), out);
    let mut steps = vec![follower.cursor().finalized];
    while follower.has_final_blocks_left() {
        follower.mark_final(None, out);
        steps.push(follower.cursor().finalized);
    }
    assert_eq!(steps, [511, 1023, 1200].map(Some));
}

#[test]
fn final_blocks_are_thinned_and_then_forgotten() {
    let mut follower = following(1, &mut Batch::new(0));
    for number in 1..150_000 {
        let out = &mut Batch::new(0);
        follower.extend(header(number, "a", "a"), Contents::default(), out);
        follower.mark_final(Some(header(number, "a", "a")), out);
    }
    let held: Vec<_> = follower.held(..).map(|block| block.header.number).collect();
    assert!((2300..2310).contains(&held.len()), "{}", held.len());
    assert!(held.windows(2).all(|pair| pair[1] - pair[0] <= 64) && held[held.len() - 256] == 150_000 - 256);
}

#[test]
fn a_mark_on_a_skipped_slot_or_ahead_of_us_vouches_for_nothing() {
    let out = &mut Batch::new(0);
    let mut follower = following(2, out);
    let after_a_gap = BlockHeader { number: 4, hash: "a4".into(), ..header(2, "a", "a") };
    follower.extend(after_a_gap.clone(), Contents::default(), out);
    assert_eq!(follower.reached(Some(header(3, "b", "b"))), None);
    assert_eq!(follower.reached(Some(header(5, "a", "a"))), None);
    follower.extend(header(5, "a", "a"), Contents::default(), out);
    assert_eq!(follower.reached(Some(after_a_gap)), Some(header(5, "a", "a")));
    // It stands until the blocks below it are final, however far the node's mark runs ahead.
    assert_eq!(follower.reached(Some(header(99, "a", "a"))), Some(header(5, "a", "a")));
}
