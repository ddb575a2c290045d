//! The public commands. Anyone may write them, so nothing in one can stop the shard, and each gets a reply.

use stablepipe_schemas::{
    Action, Address, AddressMode, AddressStatus, Checkout, Claims, Command, CreateOrder, Name, NewAddress, OrderId,
    Record, Refusal, RefusalCode, Reply, Request, Tenant, Timestamp, Topic,
};

use super::{
    Stages,
    orders::Placed,
    pools::Need,
    turn::{Declined, Turn},
};
use crate::{
    Batch, Fault,
    ports::{Message, Partition},
};

/// Keeps every record that a command causes far below the broker's limit.
const MAX_COMMAND_BYTES: usize = 64 << 10;
const MAX_ECHO_BYTES: usize = 255;

impl Stages {
    pub(super) fn on_command(
        &mut self,
        message: &Message,
        shard: i32,
        shards: i32,
        turn: &mut Turn,
    ) -> Result<(), Fault> {
        let command = match decode(&message.value) {
            Ok(command) => command,
            Err(problem) => {
                let given = serde_json::from_slice::<serde_json::Value>(&message.value).ok();
                let request_id = given.and_then(|json| json["request_id"].as_str().map(String::from));
                let request_id = request_id.unwrap_or_else(|| format!("{shard}/{}", message.offset));
                let nameless =
                    Command { request_id, org: Name::default(), env: Name::default(), create: None, cancel: None };
                reply(nameless, Err(Refusal::invalid("command", problem)), turn.out);
                return Ok(());
            }
        };
        match check(message, &command) {
            Err(refusal) => reply(command, Err(refusal), turn.out),
            // Clients hash keys in different ways.
            Ok(tenant) if tenant.shard(shards) != shard => {
                let home = Partition::new(Topic::EngineRequests, tenant.shard(shards));
                turn.out.send_to(home, "", &Request::unawaited(&tenant, Action::Forward { command, at: turn.now }));
            }
            Ok(tenant) => drop(self.carry_out(&tenant, command, turn)?),
        }
        Ok(())
    }

    /// For a command that came by a detour. It keeps its own time, so that the detour does not eat into its window.
    pub(super) fn carry_out_late(
        &mut self,
        tenant: &Tenant,
        command: Command,
        at: Timestamp,
        turn: &mut Turn,
    ) -> Result<(), Fault> {
        turn.now = at;
        let created = self.carry_out(tenant, command, turn)?.and_then(|id| self.orders.table.held(&id)).cloned();
        created.map_or(Ok(()), |order| self.accept_overtaker(&order, turn))
    }

    /// Returns the order that it created, if it did.
    fn carry_out(&mut self, tenant: &Tenant, command: Command, turn: &mut Turn) -> Result<Option<OrderId>, Fault> {
        let outcome = match (&command.create, &command.cancel) {
            (Some(create), None) => self.create(tenant, create, None, turn),
            (None, Some(cancel)) => self
                .orders
                .cancel(tenant, &cancel.id, &mut self.instructions, turn)
                .map(|order| Placed::Earlier(order.into())),
            _ => Err(Refusal::invalid("command", "set exactly one of create and cancel").into()),
        };
        let created = if let Ok(Placed::New(id)) = outcome { Some(id) } else { None };
        match outcome {
            Err(Declined::Unclaimed(address)) => {
                self.begin_claim(turn.now);
                turn.out.send(
                    Topic::ControlRequests,
                    "",
                    &Request::unawaited(tenant, Action::ClaimFor { command, at: turn.now, address, refusal: None }),
                );
            }
            // Its event has just held it.
            Ok(Placed::New(id)) => {
                debug_assert!(turn.subject == self.orders.just_made(&id).encode());
                reply(command, Ok(&turn.subject), turn.out);
            }
            Ok(Placed::Earlier(order)) => reply(command, Ok(&order.encode()), turn.out),
            Err(declined) => reply(command, Declined::sort(Err(declined))?, turn.out),
        }
        Ok(created)
    }

    /// Whether a command from before `time` still waits for its address, which is not watched until then.
    pub(super) fn has_claim_before(&self, time: Timestamp) -> bool {
        self.claims.held(&()).is_some_and(|claims| claims.count > 0 && claims.since <= time)
    }

    pub(super) fn begin_claim(&mut self, now: Timestamp) {
        let claims = self.claims.edit_or_put(&(), || Claims { count: 0, since: now });
        claims.since = if claims.count == 0 { now } else { claims.since.min(now) };
        claims.count += 1;
    }

    pub(super) fn end_claim(&mut self) -> &mut Claims {
        // An import brings the requests that were under way, and not their count.
        let claims = self.claims.edit_or_put(&(), || Claims { count: 0, since: Timestamp::default() });
        claims.count = (claims.count - 1).max(0);
        claims
    }

    pub(super) fn on_claim(
        &mut self,
        tenant: &Tenant,
        command: Command,
        at: Timestamp,
        claimed: Result<Address, Refusal>,
        turn: &mut Turn,
    ) -> Result<(), Fault> {
        // Control answers in the order in which it was asked.
        self.end_claim().since = at;
        match claimed {
            Ok(address) => {
                turn.now = at;
                self.adopt(tenant, &command, address, turn);
                self.carry_out_late(tenant, command, at, turn)?;
            }
            Err(refusal) => reply(command, Err(refusal), turn.out),
        }
        Ok(())
    }

    /// The address joins no pool, as only the orders that name it should use it.
    fn adopt(&mut self, tenant: &Tenant, command: &Command, address: Address, turn: &mut Turn) {
        let settings = self.settings.clone();
        let accepts = |name: &Name| {
            command.create.iter().flat_map(|create| &create.accepted_assets).any(|pair| pair.chain == name)
        };
        for chain in settings
            .chains
            .iter()
            .filter(|chain| (chain.env, chain.family) == (tenant.env, address.family()) && accepts(&chain.name))
        {
            let new = NewAddress { chain: chain.name.clone(), address, label: None };
            self.add_address(tenant, new, AddressMode::Shared, AddressStatus::Reserved, turn);
        }
    }

    pub(super) fn create(
        &mut self,
        tenant: &Tenant,
        create: &CreateOrder,
        checkout: Option<Checkout>,
        turn: &mut Turn,
    ) -> Result<Placed, Declined> {
        let now = turn.now;
        let is_stalled = |chain: &str| self.confirmation.is_stalled(chain, now);
        let outcome = self.orders.create(tenant, create, checkout, is_stalled, &mut self.instructions, turn);
        match &outcome {
            _ if create.address.is_some() => {}
            Ok(Placed::New(id)) => {
                for place in self.orders.just_made(id).instructions.clone() {
                    self.check_pool(tenant, &place.chain, Need::Allocated, turn);
                }
            }
            Err(Declined::Refused(Refusal { code: RefusalCode::NoAvailableAddress, .. })) => {
                create
                    .accepted_assets
                    .iter()
                    .for_each(|pair| self.check_pool(tenant, &pair.chain, Need::Refused, turn));
            }
            _ => {}
        }
        outcome
    }
}

fn decode(value: &[u8]) -> Result<Command, String> {
    match value.trim_ascii_start().first() {
        Some(b'{') => Command::from_json(value),
        _ => Command::decode(value).map_err(|error| format!("it is no JSON object, and {error}")),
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

/// An order is given encoded.
fn reply(command: Command, outcome: Result<&[u8], Refusal>, out: &mut Batch) {
    let Command { mut request_id, mut org, mut env, .. } = command;
    request_id.truncate(request_id.floor_char_boundary(MAX_ECHO_BYTES));
    for name in [&mut org, &mut env] {
        name.truncate(name.floor_char_boundary(MAX_ECHO_BYTES));
    }
    let (order, mut refusal) = outcome.map_or_else(|refusal| (None, Some(refusal)), |order| (Some(order), None));
    if let Some(Refusal { message, .. }) = &mut refusal {
        message.truncate(message.floor_char_boundary(4 * MAX_ECHO_BYTES));
    }
    let reply = Reply { request_id, org, env, order: None, refusal };
    match order {
        Some(order) => out.send_around(Topic::Replies, &reply.request_id, &reply, order),
        None => out.send(Topic::Replies, &reply.request_id, &reply),
    }
}
