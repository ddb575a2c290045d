use std::time::Duration;

use stablepipe_pipeline::lane::Lane;
use stablepipe_schemas::{DeliveryStatus::*, *};

/// An endpoint whose events belong to these orders.
struct Wire {
    lane: Lane,
    now: Timestamp,
    ledger: Vec<Option<Delivery>>,
}

impl Wire {
    fn new(orders: &[u8], mut ledger: Vec<Option<Delivery>>) -> Self {
        ledger.resize(orders.len(), None);
        let mut lane = Lane::new(0, vec![Duration::from_secs(5); 4]);
        orders
            .iter()
            .zip(&ledger)
            .for_each(|(order, recorded)| lane.admit(Some(OrderId([*order; 16])), recorded.as_ref()));
        Self { lane, now: Timestamp(0), ledger }
    }

    /// Attempts what is due, then lets a retry's wait pass.
    fn round(&mut self, answer: impl Fn(i64) -> Option<i32>) -> Vec<i64> {
        let due: Vec<_> = std::iter::from_fn(|| self.lane.next(self.now)).collect();
        for &sequence in &due {
            let attempt =
                Attempt { at: self.now, duration_ms: 0, response_status: answer(sequence), detail: String::new() };
            let row = &mut self.ledger[sequence as usize];
            let delivery = self.lane.judge(EventId([0; 16]), row.take(), attempt, 0.0);
            self.lane.settle(sequence, row.insert(delivery));
        }
        self.now = self.now + Duration::from_secs(5);
        due
    }

    fn status(&self, sequence: usize) -> Option<DeliveryStatus> {
        self.ledger[sequence].as_ref().map(|delivery| delivery.status)
    }
}

#[test]
fn an_outage_keeps_each_orders_events_in_turn() {
    let mut wire = Wire::new(&[1, 1, 2, 2], Vec::new());
    (0..4).for_each(|_| assert_eq!(wire.round(|_| Some(503)), [0, 2]));
    assert_eq!((wire.round(|_| Some(200)), wire.lane.floor()), (vec![0, 2], 1));
    assert_eq!((wire.round(|_| Some(204)), wire.lane.floor()), (vec![1, 3], 4));
}

#[test]
fn an_event_refused_three_times_steps_aside_if_others_are_taken() {
    let mut wire = Wire::new(&[1, 1, 2], Vec::new());
    let answer = |sequence| Some(if sequence == 0 { 400 } else { 200 });
    let rounds: Vec<_> = (0..6).map(|_| wire.round(answer)).collect();
    assert_eq!(rounds, [vec![0, 2], vec![0], vec![0], vec![0, 1], vec![0], vec![]]);
    assert_eq!((wire.status(0), wire.status(1)), (Some(DeadLetter), Some(Succeeded)));
}

#[test]
fn a_restart_keeps_successes_attempts_and_waits() {
    let mut before = Wire::new(&[1, 2, 2], Vec::new());
    before.round(|sequence| (sequence == 0).then_some(200));
    let mut after = Wire::new(&[1, 2, 2], before.ledger);
    let rounds: Vec<_> = (0..6).map(|_| after.round(|_| Some(302))).collect();
    assert_eq!(rounds, [vec![], vec![1], vec![1], vec![1], vec![1], vec![2]]);
    assert!(after.ledger[0].as_ref().unwrap().version() > after.ledger[1].as_ref().unwrap().version());
}
