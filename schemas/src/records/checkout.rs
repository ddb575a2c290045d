//! Checkout sessions, which are part of their orders, and the payment links that open them.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    AcceptedAsset, Amount, AmountMode, Env, LinkId, Name, Timestamp, codec::keyed_by_id, tenant::has_tenant,
    text::text_enum,
};

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct Checkout {
    pub title: Option<String>,
    pub description: Option<String>,
    pub success_url: Option<String>,
    pub cancel_url: Option<String>,
    pub walletconnect_project_id: Option<String>,
    pub link_id: Option<LinkId>,
    pub payer: Option<Payer>,
}

pub type Payer = BTreeMap<PayerField, String>;

text_enum! {
    PayerField { Name = "name", Email = "email", Reference = "reference", Note = "note" }
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct PaymentLink {
    pub id: LinkId,
    pub org: Name,
    pub env: Env,
    pub number: i64,
    pub slug: String,
    pub status: LinkStatus,
    pub checkout_count: i64,
    pub amount: Amount,
    pub amount_mode: AmountMode,
    pub accepted_assets: Vec<AcceptedAsset>,
    pub settlement_asset: Option<String>,
    pub expires_in_minutes: u16,
    pub payer_fields: Option<Vec<PayerField>>,
    pub checkout: Checkout,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

has_tenant!(PaymentLink);
keyed_by_id!(PaymentLink, LinkId, Links, |_| false);

text_enum! {
    LinkStatus { Active = "active", Inactive = "inactive" }
}
