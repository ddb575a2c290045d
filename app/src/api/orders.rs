use std::collections::BTreeMap;

use axum::{
    Json,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
};
use serde::Deserialize;
use serde_json::value::RawValue;
use stablepipe_pipeline::runtime;
use stablepipe_schemas::{
    AcceptedAsset, Action, AmountMode, Answered, CreateOrder, GetOrder, Name, Order, Status, Tenant, json::OrderView,
};

use super::{
    Api, ApiError, Body, State,
    auth::Merchant,
    extract::{Id, Query},
    page::{Paging, one_or_all},
};

#[derive(Deserialize)]
pub struct NewOrder {
    merchant_order_id: String,
    amount: Name,
    amount_mode: Option<Name>,
    accepted_assets: Vec<AcceptedAsset>,
    expires_at: String,
    /// Sorted by key, so that a retry that lists them in another order is the same request.
    metadata: Option<BTreeMap<String, Box<RawValue>>>,
    address: Option<String>,
}

pub async fn create(
    api: State,
    Merchant(tenant): Merchant,
    headers: HeaderMap,
    Body(new): Body<NewOrder>,
) -> Result<Response, ApiError> {
    let key = headers.get("idempotency-key").ok_or_else(|| {
        ApiError::invalid("Idempotency-Key", "this header is required; the merchant_order_id will do")
    })?;
    let key = str::from_utf8(key.as_bytes()).map_err(|_| ApiError::invalid("Idempotency-Key", "it must be UTF-8"))?;
    let create = CreateOrder {
        merchant_order_id: new.merchant_order_id,
        idempotency_key: Some(key.into()),
        amount: new.amount,
        amount_mode: new.amount_mode.unwrap_or(AmountMode::Exact.as_str().into()),
        accepted_assets: new.accepted_assets,
        expires_at: new.expires_at.parse().map_err(|problem| ApiError::invalid("expires_at", problem))?,
        metadata: new.metadata.map(|object| serde_json::to_string(&object).expect("its keys are strings")),
        address: new.address,
    };
    let order = api.client.create(&tenant, create).await??;
    Ok((StatusCode::CREATED, Json(OrderView::new(&order))).into_response())
}

pub async fn cancel(api: State, Merchant(tenant): Merchant, Id(id): Id) -> Result<Response, ApiError> {
    Ok(Json(OrderView::new(&api.client.cancel(&tenant, id).await??)).into_response())
}

pub async fn get(api: State, Merchant(tenant): Merchant, Id(id): Id) -> Result<Response, ApiError> {
    Ok(Json(OrderView::with_timeline(&find(&api, &tenant, id).await?)).into_response())
}

/// Asks the engine and not the store, so that the answer is never older than a webhook or an earlier answer.
pub async fn find(api: &Api, tenant: &Tenant, id: String) -> Result<Order, ApiError> {
    match api.ask(tenant, Action::GetOrder(GetOrder { id })).await? {
        Answered::Order(order) => Ok(*order),
        _ => Err(ApiError::wrong_answer()),
    }
}

#[derive(Deserialize)]
pub struct Filter {
    status: Option<Status>,
}

pub async fn list(
    api: State,
    Merchant(tenant): Merchant,
    paging: Paging,
    Query(filter): Query<Filter>,
) -> Result<Response, ApiError> {
    let statuses = one_or_all(filter.status, Status::ALL);
    let page = runtime::list::<Order>(&*api.store, &tenant, &statuses, paging.offset, paging.limit).await?;
    Ok(paging.answer(page.items.iter().map(OrderView::new), page.total))
}
