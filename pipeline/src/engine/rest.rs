//! A restore loses the orders made since the backup, but their payers still hold the instructions. So the addresses
//! that those orders could have had serve no new order until all of them would have left quarantine.

use std::collections::BTreeMap;

use stablepipe_schemas::{Action, AddressStatus, Request, Rest, Row, Timestamp, Topic};

use super::{Stages, turn::Turn};

/// The id of the requests that blocks wait for.
pub const AWAITED_REFILL: &str = "rest";
const LEAST_DERIVED: u32 = 1000;
const MOST_DERIVED: u32 = 10_000;

impl Stages {
    pub(super) fn is_resting(&self) -> bool {
        self.rest.held(&()).is_some_and(|rest| rest.until.is_some())
    }

    pub(super) fn begin_rest(&mut self, until: Timestamp, turn: &mut Turn) {
        let earlier = self.rest.held(&()).and_then(|rest| rest.until);
        self.rest.put(Rest { until: earlier.max(Some(until)) });
        self.move_addresses(AddressStatus::Available, AddressStatus::Resting, turn);
        // The lost instance may have derived more addresses, so blocks wait until those are watched too.
        let sources = self.pool_states.held_rows().filter_map(|pool| Some((pool.id(), pool.source.clone()?)));
        for ((tenant, _), source) in sources.collect::<BTreeMap<_, _>>() {
            self.begin_claim(turn.now);
            let count = (10 * source.keep_available).clamp(LEAST_DERIVED, MOST_DERIVED);
            let action = Action::DeriveAddresses { source, count, is_refill: true };
            turn.out.send(
                Topic::ControlRequests,
                "",
                &Request { request_id: AWAITED_REFILL.into(), ..Request::unawaited(&tenant, action) },
            );
        }
    }

    pub(super) fn end_rest_if_due(&mut self, turn: &mut Turn) {
        if self.rest.held(&()).and_then(|rest| rest.until).is_some_and(|until| until <= turn.now) {
            self.rest.put(Rest { until: None });
            self.move_addresses(AddressStatus::Resting, AddressStatus::Available, turn);
        }
    }

    fn move_addresses(&mut self, from: AddressStatus, to: AddressStatus, turn: &mut Turn) {
        let addresses = &mut self.instructions.addresses;
        for (account, chain) in addresses.with_status(from) {
            addresses.change(account, &chain, |listing| listing.status = to);
            turn.out.put(&addresses.row(account, &chain));
        }
    }
}
