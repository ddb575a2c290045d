use std::time::Duration;

use stablepipe_schemas::{
    Checkout, Counters, CreateOrder, Fingerprint, Order, OrderId, Reason, Refusal, RefusalCode, RequestKey,
    RequestKeyId, Status, Step, Tenant,
};
use thin_vec::ThinVec;

use super::{Orders, allocate::allocate, announce, validate::validate};
use crate::{
    Fault,
    engine::{
        instructions::Instructions,
        turn::{Declined, Turn},
    },
};

/// Those of an open order: created, detected and confirmed.
const USUAL_STEPS: usize = 3;
const KEY_LIFE: Duration = Duration::from_hours(30 * 24);

/// The order that a command is answered with.
pub enum Placed {
    New(OrderId),
    Earlier(Box<Order>),
}

impl Orders {
    pub fn just_made(&self, id: &OrderId) -> &Order {
        self.table.held(id).expect("a new order is open")
    }

    pub fn create(
        &mut self,
        tenant: &Tenant,
        request: &CreateOrder,
        checkout: Option<Checkout>,
        is_stalled: impl Fn(&str) -> bool,
        instructions: &mut Instructions,
        turn: &mut Turn,
    ) -> Result<Placed, Declined> {
        let id = OrderId::for_merchant(tenant, &request.merchant_order_id);
        let own_key = request.idempotency_key.as_deref().filter(|key| *key != request.merchant_order_id);
        let request_digest = digest(request);

        // Before validation, so that a retry after the deadline still gets its answer.
        let is_taken = self.table.fetch(&id, turn.archive)?.is_some();
        let key = own_key.unwrap_or(&request.merchant_order_id);
        let namesake =
            if own_key.is_some() { Some(OrderId::for_merchant(tenant, key)) } else { is_taken.then_some(id) };
        let counters = turn.counters(tenant);
        let stored_key = counters.newest_key.is_some().then(|| RequestKeyId::of(&tenant.scope(key)));
        if let Some(original) = self.created_with(stored_key, namesake, turn)? {
            if original.request_digest != request_digest || original.checkout.as_deref() != checkout.as_ref() {
                return Err(Refusal::key_reused().into());
            }
            return Ok(Placed::Earlier(original.as_created().into()));
        }
        if is_taken {
            return Err(Refusal::new(RefusalCode::MerchantOrderIdUsed, "merchant_order_id already used").into());
        }

        let wish = validate(tenant, request, &self.settings, turn.now)?;
        let (amount, places) = allocate(tenant, &wish, self.settings.auto, counters.orders, is_stalled, instructions)?;
        let timing = self.settings.timing;
        if *self.last_accepted_assets != request.accepted_assets {
            self.last_accepted_assets = request.accepted_assets.clone().into();
        }
        let mut order = Order {
            id,
            org: tenant.org.clone().into(),
            env: tenant.env,
            number: turn.next(tenant, |counters| &mut counters.orders),
            merchant_order_id: request.merchant_order_id.as_str().into(),
            idempotency_key: own_key.map(|key| Box::new(key.into())),
            request_digest,
            status: Status::Created,
            version: 1,
            amount,
            requested_amount: wish.amount,
            accepted_assets: self.last_accepted_assets.clone(),
            instructions: places.into(),
            metadata: request.metadata.as_deref().map(Box::from),
            created_at: turn.now,
            expires_at: request.expires_at,
            valid_from: turn.now - timing.clock_skew,
            valid_until: request.expires_at + timing.grace,
            transfer_id: None,
            paid_asset: None,
            timeline: ThinVec::with_capacity(USUAL_STEPS),
            accepted: Default::default(),
            checkout: checkout.map(Box::new),
        };
        let sequence = turn.next(tenant, |counters| &mut counters.events);
        order.timeline.push(Step { status: Status::Created, reason: Reason::OrderCreated, at: turn.now, sequence });
        if let Some(key) = own_key {
            let key =
                RequestKey { id: RequestKeyId::of(&tenant.scope(key)), payment_order_id: id, at: turn.now, next: None };
            self.keep_key(tenant, key, turn)?;
        }
        instructions.open(&order);
        self.deadlines.arm(&order, |_| true);
        announce(&order, None, None, turn);
        self.table.put_announced(order);
        Ok(Placed::New(id))
    }

    /// Keys form a queue, and each new one clears old ones from its front.
    fn keep_key(&mut self, tenant: &Tenant, key: RequestKey, turn: &mut Turn) -> Result<(), Fault> {
        let Counters { mut oldest_key, newest_key, .. } = turn.counters(tenant);
        for _ in 0..2 {
            let oldest = oldest_key.map(|id| self.request_keys.fetch(&id, turn.archive)).transpose()?.flatten();
            let Some(&RequestKey { id, next: Some(next), .. }) = oldest.filter(|it| it.at + KEY_LIFE < turn.now) else {
                break;
            };
            self.request_keys.remove(&id, turn.out);
            oldest_key = Some(next);
        }
        if let Some(id) = newest_key {
            self.request_keys.fetch(&id, turn.archive)?;
            self.request_keys.edit(&id).next = Some(key.id);
        }
        let counters = turn.edit_counters(tenant);
        (counters.oldest_key, counters.newest_key) = (oldest_key.or(Some(key.id)), Some(key.id));
        self.request_keys.put(key);
        Ok(())
    }

    /// The order that an idempotency key made. Most clients use the merchant's order id as the key, and then the
    /// order itself, the key's `namesake`, is the only record of it.
    fn created_with(
        &mut self,
        key: Option<RequestKeyId>,
        namesake: Option<OrderId>,
        turn: &Turn,
    ) -> Result<Option<&Order>, Fault> {
        let stored = key.map(|key| self.request_keys.fetch(&key, turn.archive)).transpose()?.flatten();
        match (stored, namesake) {
            (Some(known), _) => self.table.fetch(&known.payment_order_id, turn.archive),
            (None, Some(id)) => {
                Ok(self.table.fetch(&id, turn.archive)?.filter(|order| order.idempotency_key.is_none()))
            }
            (None, None) => Ok(None),
        }
    }
}

fn digest(request: &CreateOrder) -> Fingerprint {
    let expires_at = request.expires_at.0.to_be_bytes();
    let optional = [&request.metadata, &request.address].map(|field| field.as_deref().unwrap_or_default());
    let fields = [&*request.merchant_order_id, &request.amount, &request.amount_mode].into_iter().chain(optional);
    let pairs = request.accepted_assets.iter().flat_map(|pair| [&*pair.chain, &pair.asset]);
    Fingerprint::of(&fields.chain(pairs).map(str::as_bytes).chain([&expires_at[..]]).collect::<Vec<_>>())
}
