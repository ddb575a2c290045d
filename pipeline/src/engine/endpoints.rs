//! Webhook endpoints and their replays. They are decided here so that each change has an exact place among the events,
//! and so that two changes at once cannot undo each other.

use stablepipe_schemas::{
    DeathNotice, DeliveryReport, Endpoint, EndpointChange, EndpointSecret, EventType, Refusal, Replay, ReplaySubject,
    Subscription, Tenant, Topic,
};

use super::{
    requests::find,
    turn::{Declined, Turn},
};
use crate::{Batch, Fault, stage::Flush, table::Table};

const MOST_SECRETS: usize = 10;
const MOST_FILTER_CHANGES: usize = 1000;

#[derive(Default)]
pub struct Endpoints {
    table: Table<Endpoint>,
    notices: Table<DeathNotice>,
}

impl Endpoints {
    pub fn create(&mut self, mut endpoint: Endpoint, turn: &mut Turn) -> Endpoint {
        endpoint.subscriptions[0].from_sequence = turn.counters(&endpoint.tenant()).events;
        self.publish(endpoint, turn)
    }

    pub fn change(
        &mut self,
        tenant: &Tenant,
        id: &str,
        change: EndpointChange,
        turn: &mut Turn,
    ) -> Result<Endpoint, Declined> {
        let (mut endpoint, next_event) = (self.find(tenant, id, turn)?, turn.counters(tenant).events);
        match change {
            EndpointChange::Describe { description, types, redact_metadata } => {
                endpoint.description = description.unwrap_or(endpoint.description);
                endpoint.redact_metadata = redact_metadata.unwrap_or(endpoint.redact_metadata);
                if let Some(types) = types.filter(|types| *types != endpoint.subscription().types) {
                    endpoint.subscriptions.retain(|earlier| earlier.from_sequence < next_event);
                    endpoint.subscriptions.push(Subscription { from_sequence: next_event, types });
                }
                if endpoint.subscriptions.len() > MOST_FILTER_CHANGES {
                    let problem = format!("they were changed {MOST_FILTER_CHANGES} times; create a new endpoint");
                    return Err(Refusal::invalid("enabled_events", problem).into());
                }
            }
            EndpointChange::Rotate { sealed, overlap } => {
                endpoint.secrets[0].until = Some(turn.now + overlap);
                endpoint.secrets.retain(|secret| secret.until > Some(turn.now));
                endpoint.secrets.insert(0, EndpointSecret { sealed, until: None });
                endpoint.secrets.truncate(MOST_SECRETS);
            }
            EndpointChange::Disable { reason, since } => {
                if endpoint.is_enabled() && since.is_none_or(|since| since == endpoint.enabled_at) {
                    (endpoint.disabled_at, endpoint.disabled_reason) = (Some(turn.now), Some(reason));
                }
            }
            EndpointChange::Reseal(pairs) => {
                for (old, new) in pairs {
                    endpoint.secrets.iter_mut().filter(|it| it.sealed == old).for_each(|it| it.sealed = new.clone());
                }
            }
            EndpointChange::Enable if endpoint.is_enabled() => {}
            EndpointChange::Enable => {
                (endpoint.disabled_at, endpoint.disabled_reason, endpoint.enabled_at) = (None, None, turn.now);
            }
            EndpointChange::Delete => (endpoint.deleted_before, endpoint.secrets) = (Some(next_event), Vec::new()),
        }
        Ok(self.publish(endpoint, turn))
    }

    /// Returns the number of the first, or `None` if other replays came since `after`.
    pub fn replay(
        &mut self,
        tenant: &Tenant,
        id: &str,
        subjects: Vec<ReplaySubject>,
        after: Option<i64>,
        turn: &mut Turn,
    ) -> Result<Option<i64>, Declined> {
        let (mut endpoint, events_before) = (self.find(tenant, id, turn)?, turn.counters(tenant).events);
        let first = endpoint.replays;
        if after.is_some_and(|after| after != first) {
            return Ok(None);
        }
        for subject in subjects {
            let (org, env, number) = (tenant.org.clone(), tenant.env, endpoint.replays);
            let replay = Replay { org, env, endpoint_id: endpoint.id, number, at: turn.now, events_before, subject };
            turn.out.send(Topic::Replays, id, &replay);
            endpoint.replays += 1;
        }
        self.publish(endpoint, turn);
        Ok(Some(first))
    }

    /// A sender that crashes reports again.
    pub fn report_death(&mut self, tenant: &Tenant, report: DeliveryReport, turn: &mut Turn) -> Result<(), Fault> {
        if self.notices.fetch(&report.id, turn.archive)?.is_none() {
            self.notices.put(DeathNotice { id: report.id });
            turn.emit(tenant, EventType::DeliveryFailed, None, |event| event.delivery = Some(Box::new(report)));
        }
        Ok(())
    }

    pub fn flush(&mut self, out: &mut Batch) {
        self.table.flush(out, Flush::All);
        self.notices.flush(out, Flush::All);
    }

    fn find(&mut self, tenant: &Tenant, id: &str, turn: &Turn) -> Result<Endpoint, Declined> {
        find(&mut self.table, "webhook endpoint", id, turn, |it| it.tenant() == *tenant && !it.is_deleted()).cloned()
    }

    fn publish(&mut self, endpoint: Endpoint, turn: &mut Turn) -> Endpoint {
        turn.out.send(Topic::Directory, &endpoint.id.to_string(), &endpoint);
        self.table.put(endpoint.clone());
        endpoint
    }
}
