use stablepipe_schemas::{
    Address, Counters, Event, EventId, EventType, OrderId, Record, Refusal, Tenant, Timestamp, Topic, TransferId,
};

use crate::{
    Batch, Fault,
    stage::{Archive, Context},
    table::Table,
};

const USUAL_SUBJECT_BYTES: usize = 1024;

/// What the stages share while they handle one input.
pub struct Turn<'a> {
    pub archive: &'a dyn Archive,
    pub out: &'a mut Batch,
    pub now: Timestamp,
    /// The transfer that its last event about an order told of.
    pub announced: Option<TransferId>,
    /// The order or the transfer that the last such event held, encoded.
    pub subject: Vec<u8>,
    counters: &'a mut Table<Counters>,
}

impl<'a> Turn<'a> {
    pub fn new(Context { archive, out, now }: Context<'a>, counters: &'a mut Table<Counters>) -> Self {
        Self { archive, out, now, announced: None, subject: Vec::new(), counters }
    }

    pub fn counters(&self, tenant: &Tenant) -> Counters {
        self.counters.held(tenant).cloned().unwrap_or_else(|| Counters::new(tenant))
    }

    pub fn edit_counters(&mut self, tenant: &Tenant) -> &mut Counters {
        self.counters.edit_or_put(tenant, || Counters::new(tenant))
    }

    /// Takes the next number from one of the tenant's counters.
    pub fn next(&mut self, tenant: &Tenant, counter: fn(&mut Counters) -> &mut i64) -> i64 {
        let next = counter(self.edit_counters(tenant));
        *next += 1;
        *next - 1
    }

    /// Sends an event, which `fill` completes.
    pub fn emit<'e>(
        &mut self,
        tenant: &Tenant,
        kind: EventType,
        order: Option<OrderId>,
        fill: impl FnOnce(&mut Event<'e>),
    ) {
        let sequence = self.next(tenant, |counters| &mut counters.events);
        let id = EventId::new(tenant, sequence, self.now);
        let mut event = Event { payment_order_id: order, ..Event::new(id, tenant, sequence, kind, self.now) };
        fill(&mut event);
        self.send(&event);
    }

    /// Sends an event about an order, with `subject` in it.
    pub fn send_with(&mut self, order: OrderId, event: &Event, subject: &impl Record) {
        self.subject.clear();
        self.subject.reserve(USUAL_SUBJECT_BYTES);
        subject.encode_into(&mut self.subject);
        order.with_text(|key| self.out.send_around(Topic::Events, key, event, &self.subject));
    }

    pub fn send(&mut self, event: &Event) {
        match event.payment_order_id {
            Some(order) => order.with_text(|key| self.out.send(Topic::Events, key, event)),
            None => self.out.send(Topic::Events, &event.tenant().to_string(), event),
        }
    }
}

/// Why a request was not carried out.
pub enum Declined {
    Refused(Refusal),
    /// It names an address that the tenant does not have.
    Unclaimed(Address),
    Fault(Fault),
}

impl Declined {
    /// Separates the refusal, which is an answer, from the fault, which stops the shard.
    pub fn sort<T>(result: Result<T, Self>) -> Result<Result<T, Refusal>, Fault> {
        match result {
            Ok(value) => Ok(Ok(value)),
            Err(Self::Refused(refusal)) => Ok(Err(refusal)),
            Err(Self::Unclaimed(address)) => {
                Ok(Err(Refusal::invalid("address", format_args!("import {address} first"))))
            }
            Err(Self::Fault(fault)) => Err(fault),
        }
    }
}

impl From<Refusal> for Declined {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<Fault> for Declined {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}
