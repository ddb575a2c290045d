use stablepipe_schemas::{Order, Reason, Refusal, RefusalCode, Status, Tenant};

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
        let &Order { id, status, .. } = self.find(tenant, id, turn)?;
        if !status.may_become(Status::Canceled) {
            let message = format!("only a created order can be canceled, and this one is {status}");
            return Err(Refusal::new(RefusalCode::WrongStatus, message).into());
        }
        let order = self.table.edit(&id);
        self.deadlines.disarm(order);
        // A payer may act on the instruction until its window ends, however short the quarantine is set.
        let until = (turn.now + self.settings.timing.quarantine).max(order.valid_until);
        instructions.close(order, |_| true, until, turn);
        advance(order, Status::Canceled, Reason::ManualCancel, None, turn);
        Ok(order.clone())
    }
}
