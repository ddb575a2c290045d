//! The records that a tenant can list, and what each is filtered and looked up by.

use stablepipe_schemas::{
    ExceptionKind, ExceptionStatus, Order, Outcome, PaymentException, PaymentLink, Refund, RefundStatus, Row, Status,
    Tenant, Transfer,
};

use super::labels::Label;

pub trait Listed: Row + Send {
    /// What lists filter by.
    type Filter: Copy + Sync;

    fn owner(&self) -> Tenant;

    fn number(&self) -> i64;

    fn filter(&self) -> Self::Filter;

    /// Below 255. It is stored, so an enum behind it may only grow at its end.
    fn code(filter: Self::Filter) -> u8;

    /// Ids, hashes and addresses that lead to it. A key that it once had is never taken back.
    fn keys(&self) -> Vec<String>;

    fn label(&self) -> Label {
        Label::MIN.saturating_add(Self::code(self.filter()))
    }
}

macro_rules! listed {
    ($($type:ty, $row:ident: owner $owner:expr, filter $filter:expr => $filter_type:ty, code $code:expr, keys $keys:expr;)+) => {$(
        impl Listed for $type {
            type Filter = $filter_type;

            fn owner(&self) -> Tenant {
                let $row = self;
                $owner
            }

            fn number(&self) -> i64 {
                self.number
            }

            fn filter(&self) -> $filter_type {
                let $row = self;
                $filter
            }

            fn code(filter: $filter_type) -> u8 {
                ($code)(filter)
            }

            #[allow(unused_variables, reason = "a link has no keys")]
            fn keys(&self) -> Vec<String> {
                let $row = self;
                $keys.into_iter().flatten().collect()
            }
        }
    )+};
}

fn key(value: Option<impl ToString>) -> Option<String> {
    value.map(|value| value.to_string())
}

listed! {
    Order, it: owner it.tenant(), filter it.status => Status, code |status| status as u8,
        keys [key(it.checkout.as_ref().and_then(|checkout| checkout.link_id))];
    Transfer, it: owner it.tenant(), filter it.outcome => Outcome, code |outcome| outcome as u8,
        keys [key(Some(&it.tx_hash)), key(Some(it.managed_address())), key(it.payment_order_id)];
    PaymentException, it: owner it.transfer.tenant(), filter (it.status, it.kind) => (ExceptionStatus, ExceptionKind),
        code |(status, kind)| 16 * status as u8 + kind as u8, keys [key(it.transfer.payment_order_id)];
    Refund, it: owner it.tenant(), filter it.status => RefundStatus, code |status| status as u8, keys [key(it.payment_order_id)];
    PaymentLink, it: owner it.tenant(), filter it.status => stablepipe_schemas::LinkStatus, code |status| status as u8,
        keys [None];
}
