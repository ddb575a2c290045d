use std::time::Duration;

use rand::{Rng, SeedableRng, rngs::StdRng};
use stablepipe_pipeline::lane::{Lane, Rules};
use stablepipe_schemas::{DeliveryStatus::*, *};

/// An endpoint whose events belong to these orders.
struct Wire {
    lane: Lane,
    now: Timestamp,
    orders: Vec<u32>,
    ledger: Vec<Option<Delivery>>,
    retry_after_ms: Option<i64>,
}

impl Wire {
    fn new(orders: &[u32], ledger: Vec<Option<Delivery>>) -> Self {
        Self::waiting(Duration::from_secs(5), orders, ledger)
    }

    fn waiting(wait: Duration, orders: &[u32], mut ledger: Vec<Option<Delivery>>) -> Self {
        ledger.resize(orders.len(), None);
        let rules = Rules { retry_schedule: vec![wait; 4], max_in_flight: 32, disable_after: Duration::from_hours(2) };
        Self {
            lane: Lane::new(rules, [0; 2], None),
            now: Timestamp(0),
            orders: orders.into(),
            ledger,
            retry_after_ms: None,
        }
    }

    /// Attempts what is due, then lets five seconds pass.
    fn round(&mut self, mut answer: impl FnMut(i64) -> Option<i32>) -> Vec<i64> {
        while let next = self.lane.next_unread(Stream::Events) as usize
            && next < self.orders.len()
            && self.lane.takes_more(Stream::Events, 256, self.now)
        {
            let order = OrderId(u128::from(self.orders[next]).to_be_bytes());
            self.lane.admit(Stream::Events, Some(order), self.ledger[next].as_ref());
        }
        let due: Vec<_> = (0..).map_while(|in_flight| self.lane.next(self.now, in_flight)).collect();
        for due in &due {
            let (response_status, retry_after_ms) = (answer(due.slot.number), self.retry_after_ms);
            let attempt =
                Attempt { at: self.now, response_status, retry_after_ms, is_extra: due.is_extra, ..Attempt::default() };
            let row = &mut self.ledger[due.slot.number as usize];
            let delivery = self.lane.judge(row.take().unwrap_or_default(), attempt, true, 0.0);
            self.lane.settle(due.slot, row.insert(delivery));
        }
        self.now = self.now + Duration::from_secs(5);
        due.iter().map(|due| due.slot.number).collect()
    }

    fn row(&self, sequence: usize) -> Delivery {
        self.ledger[sequence].clone().unwrap_or_default()
    }
}

#[test]
fn an_outage_keeps_each_orders_events_in_turn() {
    let mut wire = Wire::new(&[1, 1, 2, 2], Vec::new());
    (0..4).for_each(|_| assert_eq!(wire.round(|_| Some(500)), [0, 2]));
    assert_eq!((wire.round(|_| Some(200)), wire.lane.floors()[0]), (vec![0, 2], 1));
    assert_eq!((wire.round(|_| Some(204)), wire.lane.floors()[0]), (vec![1, 3], 4));
}

#[test]
fn an_event_refused_three_times_steps_aside_if_others_are_taken() {
    let mut wire = Wire::new(&[1, 1, 2], Vec::new());
    let answer = |sequence| Some(if sequence == 0 { 400 } else { 200 });
    let rounds: Vec<_> = (0..6).map(|_| wire.round(answer)).collect();
    assert_eq!(rounds, [vec![0, 2], vec![0], vec![0], vec![1, 0], vec![0], vec![]]);
    assert_eq!((wire.row(0).status, wire.row(1).status), (DeadLetter, Succeeded));
}

#[test]
fn a_restart_keeps_successes_attempts_and_waits() {
    let mut before = Wire::new(&[1, 2, 2], Vec::new());
    before.round(|sequence| (sequence == 0).then_some(200));
    let mut after = Wire::new(&[1, 2, 2], before.ledger);
    let rounds: Vec<_> = (0..6).map(|_| after.round(|_| Some(302))).collect();
    assert_eq!(rounds, [vec![], vec![1], vec![1], vec![1], vec![1], vec![2]]);
    assert!(after.row(0).version() > after.row(1).version());
}

#[test]
fn an_unreachable_endpoint_is_probed_singly_holds_little_and_drains_when_it_returns() {
    let orders: Vec<_> = (0..5000).collect();
    let mut wire = Wire::waiting(Duration::from_hours(24), &orders, Vec::new());
    let sizes: Vec<_> = (0..3000).map(|_| wire.round(|_| None).len()).collect();
    assert!(sizes[0] == 16 && sizes[1..].iter().all(|size| *size <= 1));
    assert!((1024..1100).contains(&wire.lane.next_unread(Stream::Events)));
    assert!(sizes[2900..].iter().sum::<usize>() >= 8, "a probe a minute");

    let sizes: Vec<_> = (0..200).map(|_| wire.round(|_| Some(200)).len()).collect();
    assert_eq!((wire.lane.floors()[0], sizes.iter().max()), (5000, Some(&32)));
}

#[test]
fn probes_use_up_no_step_of_the_schedule_and_their_log_is_bounded() {
    let mut wire = Wire::waiting(Duration::from_hours(1), &[1, 2, 3, 4, 5], Vec::new());
    (0..4 * 720).for_each(|_| drop(wire.round(|_| Some(500))));
    assert_eq!(wire.row(0).status, Failed);
    (0..10).for_each(|_| drop(wire.round(|_| Some(500))));
    let row = wire.row(0);
    assert_eq!((row.status, row.attempts.len()), (DeadLetter, 5 + 10));
    assert!(row.attempt_count > 40);
    assert_eq!(wire.lane.reason_to_disable(&row.attempts[14]), Some(DisabledReason::Failing));
}

#[test]
fn retry_after_delays_the_delivery_up_to_a_cap_and_pauses_the_endpoint() {
    let mut wire = Wire::new(&[1], Vec::new());
    wire.retry_after_ms = Some(86_400_000);
    wire.round(|_| Some(429));
    assert_eq!(wire.row(0).next_retry_at, Some(Timestamp(3_600_000)));
    wire.orders.push(2);
    wire.ledger.push(None);
    assert_eq!((0..20).position(|_| wire.round(|_| Some(200)) == [1]), Some(11));
}

#[test]
fn a_410_ends_the_delivery_and_asks_to_disable() {
    let mut wire = Wire::new(&[1], Vec::new());
    wire.round(|_| Some(410));
    let row = wire.row(0);
    assert_eq!((row.status, wire.lane.reason_to_disable(&row.attempts[0])), (DeadLetter, Some(DisabledReason::Gone)));
}

#[test]
fn whatever_fails_restarts_or_is_replayed_all_ends_and_no_success_is_sent_again() {
    for seed in 0..200 {
        let mut random = StdRng::seed_from_u64(seed);
        let orders: Vec<_> = (0..60).map(|_| random.random_range(0..20)).collect();
        let wait = Duration::from_secs(random.random_range(1..60));
        let mut wire = Wire::waiting(wait, &orders, Vec::new());
        for _ in 0..2000 {
            let (before, is_up) = (wire.ledger.clone(), random.random_bool(0.3));
            let answers = [None, Some(400), Some(503), Some(200), Some(200)];
            for sequence in wire.round(|_| answers[random.random_range(0..if is_up { 5 } else { 3 })]) {
                let row = |number: usize| before[number].clone().unwrap_or_default();
                let (own, mut earlier) = (sequence as usize, 0..sequence as usize);
                assert!(!row(own).has_ended(), "seed {seed}");
                let is_out_of_the_way =
                    |other| orders[other] != orders[own] || row(other).has_ended() || row(other).stepped_aside;
                assert!(earlier.all(is_out_of_the_way), "seed {seed}");
            }
            match (random.random_range(0..20), random.random_range(0..60)) {
                (0, _) => wire = Wire { now: wire.now, ..Wire::waiting(wait, &orders, wire.ledger) },
                (1, number) if !wire.row(number).has_ended() => {
                    let replaced = wire.row(number).end(Succeeded, String::new(), wire.now);
                    wire.lane.settle(Stream::Events.at(number as i64), wire.ledger[number].insert(replaced));
                }
                _ if wire.lane.floors()[0] == 60 => break,
                _ => {}
            }
        }
        assert!((0..60).all(|number| wire.row(number).has_ended()), "seed {seed}");
    }
}

#[test]
fn thousands_of_bad_events_hold_up_no_good_one_and_keep_to_their_schedule() {
    let orders: Vec<_> = (0..4000).collect();
    let mut wire = Wire::waiting(Duration::from_hours(24), &orders, Vec::new());
    let is_bad = |sequence| sequence < 3000 && sequence % 100 != 99;
    (0..8000).for_each(|_| drop(wire.round(|sequence| Some(if is_bad(sequence) { 502 } else { 200 }))));
    assert!((3000..4000).all(|sequence| wire.row(sequence).status == Succeeded));
    assert!((0..3000).all(|sequence| wire.row(sequence).attempt_count <= 3));
}
