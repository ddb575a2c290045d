use stablepipe_schemas::{Counters, Refusal, Tenant, Timestamp};

use crate::{
    Batch, Fault,
    stage::{Archive, Context},
    table::Table,
};

/// What the stages share while they handle one input.
pub struct Turn<'a> {
    pub archive: &'a dyn Archive,
    pub out: &'a mut Batch,
    pub now: Timestamp,
    /// How many events about orders it has caused so far.
    pub events: usize,
    counters: &'a mut Table<Counters>,
}

impl<'a> Turn<'a> {
    pub fn new(Context { archive, out, now }: Context<'a>, counters: &'a mut Table<Counters>) -> Self {
        Self { archive, out, now, events: 0, counters }
    }

    pub fn counters(&self, tenant: &Tenant) -> Counters {
        self.counters.held(tenant).cloned().unwrap_or_else(|| Counters::new(tenant))
    }

    /// Takes the next number from one of the tenant's counters.
    pub fn next(&mut self, tenant: &Tenant, counter: fn(&mut Counters) -> &mut i64) -> i64 {
        if self.counters.held(tenant).is_none() {
            self.counters.put(Counters::new(tenant));
        }
        let next = counter(self.counters.edit(tenant));
        *next += 1;
        *next - 1
    }
}

/// Why a request was not carried out.
pub enum Declined {
    Refused(Refusal),
    Fault(Fault),
}

impl Declined {
    /// Separates the refusal, which is an answer, from the fault, which stops the shard.
    pub fn sort<T>(result: Result<T, Self>) -> Result<Result<T, Refusal>, Fault> {
        match result {
            Ok(value) => Ok(Ok(value)),
            Err(Self::Refused(refusal)) => Ok(Err(refusal)),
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
