//! The one stage that sees every tenant. It decides who owns an address, and the first claim wins.

use stablepipe_schemas::{
    Action, AddressOwner, Answer, Answered, ImportAddresses, Positions, Record, Refusal, RefusalCode, Request, Topic,
};

use crate::{
    Batch, Fault,
    ports::{Message, Partition},
    stage::{Applied, Archive, Context, Flush, Stage},
    table::Table,
};

pub struct Control {
    shards: i32,
    owners: Table<AddressOwner>,
}

impl Control {
    pub fn new(shards: i32) -> Self {
        Self { shards, owners: Table::default() }
    }

    /// Claims every address of the import, or none.
    fn claim(
        &mut self,
        request: &Request,
        import: &ImportAddresses,
        archive: &dyn Archive,
    ) -> Result<Option<Refusal>, Fault> {
        let mut unowned = Vec::new();
        for (index, new) in import.addresses.iter().enumerate() {
            match self.owners.fetch(&(request.env, new.address), archive)? {
                None => unowned.push(new.address),
                Some(owner) if owner.org == request.org => {}
                Some(_) => {
                    let message = format!(
                        "addresses[{index}].address: {} belongs to another org, so nothing was imported",
                        new.address
                    );
                    return Ok(Some(Refusal::new(RefusalCode::AddressOwned, message)));
                }
            }
        }
        for address in unowned {
            self.owners.put(AddressOwner { env: request.env, address, org: request.org.clone() });
        }
        Ok(None)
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
        let request = Request::decode(&message.value)?;
        let refusal = match &request.action {
            Action::ImportAddresses(import) => self.claim(&request, import, context.archive)?,
            _ => None,
        };
        let shard = request.tenant().shard(self.shards);
        match refusal {
            // The engine answers, so that an order made after the answer finds the addresses.
            None => context.out.forward(Partition::new(Topic::EngineRequests, shard), &message.key, &message.value),
            Some(refusal) => {
                let answer = Answer { outcome: Answered::Refusal(refusal) };
                context.out.send_to(Partition::new(Topic::EngineAnswers, shard), &request.request_id, &answer);
            }
        }
        Ok(Applied::Fully)
    }

    fn flush(&mut self, out: &mut Batch, flush: Flush) {
        self.owners.flush(out, flush);
    }
}
