//! Checkout sessions, and the payment links that open them.

use std::time::Duration;

use stablepipe_schemas::{
    AmountMode, Checkout, CreateOrder, Fingerprint, LinkId, LinkPatch, LinkStatus, NewLink, Order, OrderId, Payer,
    PayerField, PaymentLink, Refusal, RefusalCode, Tenant, Timestamp,
};

use super::{
    Stages,
    orders::{Placed, validate},
    requests::{check_length, find},
    turn::{Declined, Turn},
};

const DEFAULT_MINUTES: u16 = 30;

impl Stages {
    pub(super) fn create_checkout(
        &mut self,
        tenant: &Tenant,
        create: &CreateOrder,
        checkout: Checkout,
        turn: &mut Turn,
    ) -> Result<Order, Declined> {
        check_checkout(&checkout)?;
        let placed = self.create(tenant, create, Some(checkout), turn)?;
        Ok(match placed {
            Placed::New(id) => self.orders.just_made(&id).clone(),
            Placed::Earlier(order) => *order,
        })
    }

    pub(super) fn find_link(&mut self, tenant: &Tenant, id: &str, turn: &Turn) -> Result<&PaymentLink, Declined> {
        find(&mut self.links, "payment link", id, turn, |link| link.tenant() == *tenant)
    }

    pub(super) fn create_link(
        &mut self,
        tenant: &Tenant,
        id: LinkId,
        new: NewLink,
        turn: &mut Turn,
    ) -> Result<PaymentLink, Declined> {
        let NewLink { title, description, success_url, cancel_url, walletconnect_project_id, .. } = new;
        let mut link = PaymentLink {
            id,
            org: tenant.org.clone(),
            env: tenant.env,
            number: 0,
            slug: const_hex::encode(&id.0[..8]),
            status: LinkStatus::Active,
            checkout_count: 0,
            amount: new.amount,
            amount_mode: new.amount_mode.unwrap_or(AmountMode::Exact),
            accepted_assets: new.accepted_assets,
            settlement_asset: new.settlement_asset,
            expires_in_minutes: new.expires_in_minutes.unwrap_or(DEFAULT_MINUTES),
            payer_fields: new.payer_fields,
            checkout: Checkout {
                title: Some(title),
                description,
                success_url,
                cancel_url,
                walletconnect_project_id,
                link_id: Some(id),
                payer: None,
            },
            created_at: turn.now,
            updated_at: turn.now,
        };
        self.check_link(&link, turn.now)?;
        link.number = turn.next(tenant, |counters| &mut counters.links);
        self.links.put(link.clone());
        Ok(link)
    }

    pub(super) fn update_link(
        &mut self,
        tenant: &Tenant,
        id: &str,
        patch: LinkPatch,
        turn: &mut Turn,
    ) -> Result<PaymentLink, Declined> {
        let mut link = self.find_link(tenant, id, turn)?.clone();
        let checkout = &mut link.checkout;
        checkout.title = patch.title.or(checkout.title.take());
        checkout.description = patch.description.unwrap_or(checkout.description.take());
        checkout.success_url = patch.success_url.unwrap_or(checkout.success_url.take());
        checkout.cancel_url = patch.cancel_url.unwrap_or(checkout.cancel_url.take());
        link.payer_fields = patch.payer_fields.unwrap_or(link.payer_fields);
        link.expires_in_minutes = patch.expires_in_minutes.unwrap_or(link.expires_in_minutes);
        (link.status, link.updated_at) = (patch.status.unwrap_or(link.status), turn.now);
        self.check_link(&link, turn.now)?;
        self.links.put(link.clone());
        Ok(link)
    }

    pub(super) fn open_link(
        &mut self,
        tenant: &Tenant,
        id: &str,
        key: &str,
        payer: Option<Payer>,
        is_public: bool,
        turn: &mut Turn,
    ) -> Result<Order, Declined> {
        let link = self.find_link(tenant, id, turn)?.clone();
        let merchant_order_id = format!("link-{}-{}", link.slug, Fingerprint::of(&[key.as_bytes()]));
        // The deadline is ours, so a retry could not repeat it.
        if let Some(earlier) =
            self.orders.table.fetch(&OrderId::for_merchant(tenant, &merchant_order_id), turn.archive)?
        {
            let is_same = earlier.checkout.as_ref().is_some_and(|checkout| checkout.payer == payer);
            return if is_same { Ok(earlier.as_created()) } else { Err(Refusal::key_reused().into()) };
        }
        if link.status == LinkStatus::Inactive {
            return Err(Refusal::wrong_status("this payment link is inactive").into());
        }
        if is_public && !self.has_room_for_strangers(&link) {
            return Err(Refusal::new(RefusalCode::NoAvailableAddress, "half of a pool is taken").into());
        }
        let is_asked = |field: &&PayerField| link.payer_fields.iter().flatten().any(|asked| asked == *field);
        if let Some(field) = payer.iter().flat_map(Payer::keys).find(|field| !is_asked(field)) {
            return Err(Refusal::invalid(&format!("payer.{field}"), "it is not among the link's payer_fields").into());
        }
        let create = CreateOrder { merchant_order_id, ..order_for(&link, turn.now) };
        let order = self.create_checkout(tenant, &create, Checkout { payer, ..link.checkout }, turn)?;
        self.links.edit(&link.id).checkout_count += 1;
        Ok(order)
    }

    /// Whether more than half of each pool that the link draws on is free, and not in quarantine for its amount.
    fn has_room_for_strangers(&self, link: &PaymentLink) -> bool {
        let (tenant, table) = (link.tenant(), &self.instructions);
        table.addresses.levels(&tenant).all(|(level, has_shared)| {
            let grows =
                self.pool_states.held(&(tenant.clone(), level.chain.clone())).is_some_and(|it| it.source.is_some());
            let is_clear = |account| {
                grows || table.holds.on(account, link.amount..=link.amount).all(|near| *near.chain != level.chain)
            };
            has_shared
                || link.accepted_assets.iter().all(|pair| pair.chain != level.chain)
                || 2.0 * level.available as f64 * table.addresses.share_of_pool(&tenant, &level.chain, is_clear)
                    > (level.available + level.allocated) as f64
        })
    }

    /// A link is refused now if its orders would be refused later.
    fn check_link(&self, link: &PaymentLink, now: Timestamp) -> Result<(), Refusal> {
        check_length("title", link.checkout.title.as_deref(), 255)?;
        check_checkout(&link.checkout)?;
        if link
            .settlement_asset
            .as_ref()
            .is_some_and(|asset| link.accepted_assets.iter().all(|pair| pair.asset != asset))
        {
            return Err(Refusal::invalid("settlement_asset", "it must be one of the accepted assets"));
        }
        if link
            .payer_fields
            .as_ref()
            .is_some_and(|fields| (1..fields.len()).any(|index| fields[..index].contains(&fields[index])))
        {
            return Err(Refusal::invalid("payer_fields", "name each field once"));
        }
        validate(&link.tenant(), &order_for(link, now), &self.settings, now).map(drop).map_err(|mut refusal| {
            refusal.message = refusal.message.replacen("expires_at", "expires_in_minutes", 1);
            refusal
        })
    }
}

fn order_for(link: &PaymentLink, now: Timestamp) -> CreateOrder {
    CreateOrder {
        merchant_order_id: link.slug.clone(),
        idempotency_key: None,
        amount: link.amount.to_string().into(),
        amount_mode: link.amount_mode.as_str().into(),
        accepted_assets: link.accepted_assets.clone(),
        expires_at: now + Duration::from_mins(link.expires_in_minutes.into()),
        metadata: None,
        address: None,
    }
}

fn check_checkout(checkout: &Checkout) -> Result<(), Refusal> {
    let texts = [
        ("title", &checkout.title, 255),
        ("description", &checkout.description, 2000),
        ("walletconnect_project_id", &checkout.walletconnect_project_id, 255),
        ("success_url", &checkout.success_url, 2048),
        ("cancel_url", &checkout.cancel_url, 2048),
    ];
    for (field, text, most_chars) in texts {
        let Some(text) = text.as_deref().filter(|text| !text.is_empty()) else { continue };
        check_length(field, Some(text), most_chars)?;
        // A payer's browser is sent there, so it must not be a script.
        if field.ends_with("_url") && !["https://", "http://"].iter().any(|scheme| text.starts_with(scheme)) {
            return Err(Refusal::invalid(field, "it must start with https:// or http://"));
        }
    }
    checkout
        .payer
        .iter()
        .flatten()
        .try_for_each(|(field, text)| check_length(&format!("payer.{field}"), Some(text), 500))
}
