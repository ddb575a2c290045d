//! The one stage that sees every tenant. It decides who owns an address, and the first claim wins.

use stablepipe_schemas::{
    Action, Address, AddressMode, AddressOwner, Answer, ImportAddresses, NewAddress, Positions, Record, Refusal,
    RefusalCode, Request, Tenant, Topic, XpubSource,
};

use crate::{
    Batch, Fault,
    ports::{Message, Partition},
    stage::{Applied, Archive, Context, Flush, Stage},
    table::Table,
    xpub::Branch,
};

pub struct Control {
    shards: i32,
    owners: Table<AddressOwner>,
}

impl Control {
    pub fn new(shards: i32) -> Self {
        Self { shards, owners: Table::default() }
    }

    fn is_anothers(&mut self, tenant: &Tenant, address: Address, archive: &dyn Archive) -> Result<bool, Fault> {
        Ok(self.owners.fetch(&(tenant.env, address), archive)?.is_some_and(|owner| owner.org != tenant.org))
    }

    /// Claims every address, or none.
    fn claim(
        &mut self,
        tenant: &Tenant,
        addresses: &[Address],
        archive: &dyn Archive,
    ) -> Result<Option<Refusal>, Fault> {
        for &address in addresses {
            if self.is_anothers(tenant, address, archive)? {
                let message = format!("address: {address} belongs to another org, so nothing was changed");
                return Ok(Some(Refusal::new(RefusalCode::AddressOwned, message)));
            }
        }
        for &address in addresses {
            if self.owners.held(&(tenant.env, address)).is_none() {
                self.owners.put(AddressOwner { env: tenant.env, address, org: tenant.org.clone() });
            }
        }
        Ok(None)
    }

    /// It is done here because a derivation takes far longer than an order.
    fn derive(
        &mut self,
        tenant: &Tenant,
        mut source: XpubSource,
        count: u32,
        is_refill: bool,
        archive: &dyn Archive,
    ) -> Result<ImportAddresses, Fault> {
        let branch = Branch::parse(&source.xpub).map_err(|problem| Fault::Halt(format!("a stored xpub: {problem}")))?;
        let mut addresses = Vec::new();
        for index in (source.next_index as u32..).take(count as usize) {
            let Some(address) = branch.address(source.family, index) else { continue };
            // Nobody waits for a refill's answer, so it takes what it can.
            if !(is_refill && self.is_anothers(tenant, address, archive)?) {
                addresses.push(NewAddress {
                    chain: source.chain.clone(),
                    address,
                    label: Some(format!("xpub 0/{index}")),
                });
            }
        }
        source.next_index += i64::from(count);
        Ok(ImportAddresses { mode: AddressMode::Single, addresses, source: Some(source), is_refill })
    }
}

impl Stage for Control {
    const CHANGELOGS: &[Topic] = &[Topic::ControlState];

    fn inputs(&self) -> Vec<Topic> {
        vec![Topic::ControlRequests]
    }

    fn is_open(row: &[u8]) -> Result<bool, Fault> {
        Ok(Positions::is(row))
    }

    fn apply(&mut self, _: &Topic, message: &Message, context: Context) -> Result<Applied, Fault> {
        let mut request = Request::decode(&message.value)?;
        let (tenant, Context { archive, out, .. }) = (request.tenant(), context);
        if let Action::DeriveAddresses { source, count, is_refill } = request.action {
            request.action = Action::ImportAddresses(self.derive(&tenant, source, count, is_refill, archive)?);
        }
        let claimed: Vec<_> = match &request.action {
            Action::ImportAddresses(import) => import.addresses.iter().map(|new| new.address).collect(),
            Action::ClaimFor { address, .. } => vec![*address],
            _ => Vec::new(),
        };
        let shard = tenant.shard(self.shards);
        let mut refused = self.claim(&tenant, &claimed, archive)?;
        if let Action::ClaimFor { refusal, .. } = &mut request.action {
            *refusal = refused.take();
        }
        match refused {
            // The engine answers, so that an order made after the answer finds the addresses.
            None => out.send_to(Partition::new(Topic::EngineRequests, shard), "", &request),
            Some(refusal) => out.send_to(
                Partition::new(Topic::EngineAnswers, shard),
                &request.request_id,
                &Answer::new(Err::<&(), _>(refusal)),
            ),
        }
        Ok(Applied::Fully)
    }

    fn flush(&mut self, out: &mut Batch, flush: Flush) {
        self.owners.flush(out, flush);
    }
}
