use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::value::RawValue;
use stablepipe_schemas::{AcceptedAsset, Action, Amount, AmountMode, CreateOrder, Order, Status, json::OrderView};

use super::{
    ApiError, Body, State,
    auth::Merchant,
    extract::{Id, IdempotencyKey, Query, check_address, parse_time},
    page::{Page, Paging, one_or_all},
    reply::{Created, Found, reply},
};

/// An order, or a checkout session, which takes five fields more.
#[derive(Deserialize, JsonSchema)]
pub struct NewOrder {
    merchant_order_id: String,
    #[schemars(with = "Amount")]
    amount: String,
    amount_mode: Option<AmountMode>,
    accepted_assets: Vec<AcceptedAsset>,
    #[schemars(extend("format" = "date-time"))]
    expires_at: String,
    // Sorted by key, so that a retry that lists them in another order is the same request.
    #[schemars(with = "Option<serde_json::Map<String, serde_json::Value>>")]
    metadata: Option<BTreeMap<String, Box<RawValue>>>,
    /// The address to use, in place of the pool's choice.
    address: Option<String>,
    pub title: Option<String>,
    pub description: Option<String>,
    pub success_url: Option<String>,
    pub cancel_url: Option<String>,
    pub walletconnect_project_id: Option<String>,
}

impl NewOrder {
    pub fn command(&self, key: IdempotencyKey) -> Result<CreateOrder, ApiError> {
        self.address.iter().try_for_each(|address| check_address("address", address))?;
        Ok(CreateOrder {
            merchant_order_id: self.merchant_order_id.clone(),
            idempotency_key: Some(key.required()?),
            amount: self.amount.as_str().into(),
            amount_mode: self.amount_mode.unwrap_or(AmountMode::Exact).as_str().into(),
            accepted_assets: self.accepted_assets.clone(),
            expires_at: parse_time("expires_at", &self.expires_at)?,
            metadata: self.metadata.as_ref().map(|object| serde_json::to_string(object).expect("its keys are strings")),
            address: self.address.clone(),
        })
    }
}

pub async fn create(
    api: State,
    Merchant(tenant): Merchant,
    key: IdempotencyKey,
    Body(new): Body<NewOrder>,
) -> Created<OrderView<'static>> {
    reply(OrderView::new(&api.client.create(&tenant, new.command(key)?).await??))
}

pub async fn cancel(api: State, Merchant(tenant): Merchant, Id(id): Id) -> Found<OrderView<'static>> {
    reply(OrderView::new(&api.client.cancel(&tenant, id).await??))
}

pub async fn expire(api: State, Merchant(tenant): Merchant, Id(id): Id) -> Found<OrderView<'static>> {
    reply(OrderView::new(&api.ask(&tenant, Action::ExpireOrder(id)).await?))
}

pub async fn get(api: State, Merchant(tenant): Merchant, Id(id): Id) -> Found<OrderView<'static>> {
    reply(OrderView::with_timeline(&api.ask(&tenant, Action::GetOrder(id)).await?))
}

#[derive(Deserialize, JsonSchema)]
pub struct OrderFilter {
    pub status: Option<Status>,
}

pub async fn list(
    api: State,
    Merchant(tenant): Merchant,
    paging: Paging,
    Query(filter): Query<OrderFilter>,
) -> Found<Page<OrderView<'static>>> {
    let page = api.page::<Order>(&tenant, &one_or_all(filter.status, Status::ALL), None, paging).await?;
    reply(paging.of(page.items.iter().map(OrderView::new), page.total))
}
