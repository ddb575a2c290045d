use stablepipe_schemas::{Order, Reason, Refusal, Status, Tenant};

use super::{Orders, advance};
use crate::engine::{
    instructions::Instructions,
    turn::{Declined, Turn},
};

impl Orders {
    pub fn cancel(
        &mut self,
        tenant: &Tenant,
        id: &str,
        instructions: &mut Instructions,
        turn: &mut Turn,
    ) -> Result<Order, Declined> {
        self.end(tenant, id, (Status::Canceled, Reason::ManualCancel), instructions, turn)
    }

    /// For an order that a stalled chain holds open.
    pub fn force_expiry(
        &mut self,
        tenant: &Tenant,
        id: &str,
        instructions: &mut Instructions,
        turn: &mut Turn,
    ) -> Result<Order, Declined> {
        self.end(tenant, id, (Status::Expired, Reason::OperatorExpired), instructions, turn)
    }

    fn end(
        &mut self,
        tenant: &Tenant,
        id: &str,
        (end, reason): (Status, Reason),
        instructions: &mut Instructions,
        turn: &mut Turn,
    ) -> Result<Order, Declined> {
        let &Order { id, status, .. } = self.find(tenant, id, turn)?;
        if !status.may_become(end) {
            return Err(Refusal::wrong_status(format!("this order is {status}, so it cannot be {end}")).into());
        }
        let order = self.table.edit(&id);
        self.deadlines.disarm(order);
        // A payer may act on the instruction until its window ends, however short the quarantine is set.
        let until = (turn.now + self.settings.timing.quarantine).max(order.valid_until);
        instructions.close(order, |_| true, until, turn.out);
        advance(order, end, reason, None, turn);
        Ok(order.clone())
    }
}
