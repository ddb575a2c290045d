//! Takes commands and requests to the stage that owns them, and answers each one.

use stablepipe_schemas::{
    Action, Answer, Answered, Command, Imported, Name, Order, Record, Refusal, Reply, Request, Tenant, Topic,
};

use super::{
    Stages,
    turn::{Declined, Turn},
};
use crate::{
    Fault,
    ports::{Message, Partition},
};

/// Keeps every record that a command causes far below the broker's limit.
const MAX_COMMAND_BYTES: usize = 64 << 10;
const MAX_ECHO_BYTES: usize = 255;

impl Stages {
    /// Anyone may write commands, so nothing in one can stop the shard.
    pub(super) fn on_command(
        &mut self,
        message: &Message,
        shard: i32,
        shards: i32,
        turn: &mut Turn,
    ) -> Result<(), Fault> {
        let command = match Command::decode(&message.value) {
            Ok(command) => command,
            Err(error) => {
                let (request_id, refusal) =
                    (format!("{shard}/{}", message.offset), Some(Refusal::invalid("command", error)));
                reply(Reply { request_id, org: Name::default(), env: Name::default(), order: None, refusal }, turn);
                return Ok(());
            }
        };
        let outcome = match check(message, &command) {
            Err(refusal) => Err(refusal),
            // Clients hash keys in different ways.
            Ok(tenant) if tenant.shard(shards) != shard => {
                turn.out.forward(Partition::new(Topic::Commands, tenant.shard(shards)), &message.key, &message.value);
                return Ok(());
            }
            Ok(tenant) => Declined::sort(self.carry_out(&tenant, &command, turn))?,
        };
        let (order, refusal) = outcome.map_or_else(|refusal| (None, Some(refusal)), |order| (Some(order), None));
        reply(Reply { request_id: command.request_id, org: command.org, env: command.env, order, refusal }, turn);
        Ok(())
    }

    fn carry_out(&mut self, tenant: &Tenant, command: &Command, turn: &mut Turn) -> Result<Order, Declined> {
        match (&command.create, &command.cancel) {
            (Some(create), None) => {
                let now = turn.now;
                let is_stalled = |chain: &str| self.confirmation.is_stalled(chain, now);
                self.orders.create(tenant, create, is_stalled, &mut self.instructions, turn)
            }
            (None, Some(cancel)) => self.orders.cancel(tenant, &cancel.id, &mut self.instructions, turn),
            _ => Err(Refusal::invalid("command", "set exactly one of create and cancel").into()),
        }
    }

    pub(super) fn on_request(&mut self, message: &Message, turn: &mut Turn) -> Result<(), Fault> {
        let request = Request::decode(&message.value)?;
        let tenant = request.tenant();
        let outcome = match request.action {
            Action::ImportAddresses(import) => Ok(Answered::Imported(Imported {
                addresses: self.instructions.addresses.import(&tenant, import, turn),
            })),
            Action::GetOrder(get) => {
                self.orders.find(&tenant, &get.id, turn).map(|order| Answered::Order(Box::new(order.clone())))
            }
            Action::GetCounters(_) => Ok(Answered::Counters(turn.counters(&tenant))),
        };
        let outcome = Declined::sort(outcome)?.unwrap_or_else(Answered::Refusal);
        turn.out.send(Topic::EngineAnswers, &request.request_id, &Answer { outcome });
        Ok(())
    }
}

fn check(message: &Message, command: &Command) -> Result<Tenant, Refusal> {
    if message.key.len() + message.value.len() > MAX_COMMAND_BYTES {
        return Err(Refusal::invalid("command", format_args!("it is larger than {MAX_COMMAND_BYTES} bytes")));
    }
    if command.request_id.len() > MAX_ECHO_BYTES {
        return Err(Refusal::invalid("request_id", format_args!("it is longer than {MAX_ECHO_BYTES} bytes")));
    }
    let env = command.env.parse().map_err(|error| Refusal::invalid("env", error))?;
    Tenant::new(&command.org, env).map_err(|error| Refusal::invalid("org", error))
}

fn reply(mut reply: Reply, turn: &mut Turn) {
    reply.request_id.truncate(reply.request_id.floor_char_boundary(MAX_ECHO_BYTES));
    for name in [&mut reply.org, &mut reply.env] {
        name.truncate(name.floor_char_boundary(MAX_ECHO_BYTES));
    }
    turn.out.send(Topic::Replies, &reply.request_id, &reply);
}
