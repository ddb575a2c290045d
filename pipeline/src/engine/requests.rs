//! Takes each of stablepipe's own requests to the part that owns it, and answers it.

use serde::Serialize;
use std::collections::BTreeSet;

use stablepipe_schemas::{Action, Answer, Claims, Policy, Record, Refusal, Request, Row, Tenant, Topic, Transfer};

use super::{
    Stages,
    rest::AWAITED_REFILL,
    turn::{Declined, Turn},
};
use crate::{Fault, ports::Message, table::Table};

impl Stages {
    pub(super) fn on_request(&mut self, message: &Message, turn: &mut Turn) -> Result<(), Fault> {
        let request = Request::decode(&message.value)?;
        let tenant = &request.tenant();
        let answer = match request.action {
            Action::Forward { command, at } => return self.carry_out_late(tenant, command, at, turn),
            Action::ClaimFor { command, at, address, refusal } => {
                return self.on_claim(tenant, command, at, refusal.map_or(Ok(address), Err), turn);
            }
            Action::DeriveAddresses { .. } => {
                return Err(Fault::Halt("a request for control reached the engine".into()));
            }
            Action::ImportAddresses(import) => {
                if request.request_id == AWAITED_REFILL {
                    self.end_claim();
                }
                answer(Ok(self.import(tenant, import, turn)))
            }
            Action::UpdateAddress(id, patch) => answer(self.update_address(tenant, &id, patch, turn)),
            Action::ListAddresses { chain, statuses, offset, limit } => {
                answer(Ok(self.instructions.addresses.list(tenant, chain.as_deref(), &statuses, offset, limit)))
            }
            Action::GetPools => {
                let mut levels: Vec<_> = self.instructions.addresses.levels(tenant).collect();
                levels.sort_by(|left, right| left.0.chain.cmp(&right.0.chain));
                answer(Ok(levels))
            }
            Action::GetCounters => answer(Ok(turn.counters(tenant))),
            Action::GetProgress(chain) => answer(Ok(self.confirmation.progress(&chain))),
            Action::GetOrder(id) => answer(self.orders.find(tenant, &id, turn)),
            Action::GetTransfer(id) => {
                answer(find(&mut self.confirmation.transfers, "event", &id, turn, |it: &Transfer| {
                    it.tenant() == *tenant
                }))
            }
            Action::GetException(id) => answer(self.exceptions.find(tenant, &id, turn)),
            Action::GetRefund(id) => answer(self.refunds.find(tenant, &id, turn)),
            Action::GetLink(id) => answer(self.find_link(tenant, &id, turn)),
            Action::ExpireOrder(id) => answer(self.orders.force_expiry(tenant, &id, &mut self.instructions, turn)),
            Action::Resolve(id, resolve) => answer(self.resolve(tenant, &id, resolve, turn)),
            Action::UpdatePolicy(patch) => {
                let mut policy = self.policy(tenant);
                policy.accept_late = patch.accept_late.unwrap_or(policy.accept_late);
                policy.accept_overpaid = patch.accept_overpaid.unwrap_or(policy.accept_overpaid);
                if policy != self.policy(tenant) {
                    self.policies.put(policy.clone());
                }
                answer(Ok(policy))
            }
            Action::CreateRefund(id, new) => answer(self.create_refund(tenant, id, new, turn)),
            Action::SubmitRefund { id, tx_hash } => answer(self.refunds.submit(tenant, &id, tx_hash, turn)),
            Action::CancelRefund(id) => answer(self.cancel_refund(tenant, &id, turn)),
            Action::JudgeRefund(id, evidence) => return self.judge_refund(id, evidence, turn),
            Action::Rescan { chain, block, movements } => answer(self.rescan(tenant, &chain, &block, movements, turn)),
            Action::CreateCheckout(create, checkout) => answer(self.create_checkout(tenant, &create, checkout, turn)),
            Action::CreateLink(id, new) => answer(self.create_link(tenant, id, new, turn)),
            Action::UpdateLink(id, patch) => answer(self.update_link(tenant, &id, patch, turn)),
            Action::OpenLink { id, idempotency_key, payer, is_public } => {
                answer(self.open_link(tenant, &id, &idempotency_key, payer, is_public, turn))
            }
            Action::CreateEndpoint(endpoint) => answer(Ok(self.endpoints.create(endpoint, turn))),
            Action::ChangeEndpoint(id, change) => answer(self.endpoints.change(tenant, &id, change, turn)),
            Action::Replay { endpoint, subjects, after } => {
                answer(self.endpoints.replay(tenant, &endpoint.to_string(), subjects, after, turn))
            }
            Action::RestAddresses { until } => {
                self.begin_rest(until, turn);
                return Ok(());
            }
            Action::GiveUpOnControl => {
                self.claims.put(Claims { count: 0, since: turn.now });
                let pools: BTreeSet<_> = self.pool_states.held_rows().map(Row::id).collect();
                pools.iter().for_each(|pool| self.pool_states.edit(pool).is_refilling = false);
                return Ok(());
            }
            Action::ReportDeadLetter(report) => return self.endpoints.report_death(tenant, report, turn),
        };
        turn.out.send(Topic::EngineAnswers, &request.request_id, &answer?);
        Ok(())
    }

    pub(super) fn policy(&self, tenant: &Tenant) -> Policy {
        let nothing =
            || Policy { org: tenant.org.clone(), env: tenant.env, accept_late: false, accept_overpaid: false };
        self.policies.held(tenant).cloned().unwrap_or_else(nothing)
    }
}

fn answer(outcome: Result<impl Serialize, Declined>) -> Result<Answer, Fault> {
    Ok(Answer::new(Declined::sort(outcome)?.as_ref().map_err(Refusal::clone)))
}

/// Another tenant's row is as unknown as one that does not exist.
pub fn find<'a, R: Row<Id: std::str::FromStr>>(
    table: &'a mut Table<R>,
    what: &str,
    id: &str,
    turn: &Turn,
    is_own: impl FnOnce(&R) -> bool,
) -> Result<&'a R, Declined> {
    let row = table.fetch(&id.parse().map_err(|_| Refusal::not_found(what))?, turn.archive)?;
    Ok(row.filter(|row| is_own(row)).ok_or_else(|| Refusal::not_found(what))?)
}

/// Bounds text that is stored.
pub fn check_length(field: &str, text: Option<&str>, most_chars: usize) -> Result<(), Refusal> {
    match text.map(|text| text.chars().count()) {
        Some(length) if !(1..=most_chars).contains(&length) => {
            Err(Refusal::invalid(field, format_args!("it must have 1 to {most_chars} characters, not {length}")))
        }
        _ => Ok(()),
    }
}
