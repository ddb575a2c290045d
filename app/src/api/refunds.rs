use schemars::JsonSchema;
use serde::Deserialize;
use stablepipe_schemas::{Action, NewRefund, Refund, RefundId, RefundStatus, json::RefundView};

use super::{
    Body, State,
    auth::Merchant,
    extract::{Id, IdempotencyKey, Query, check_address},
    page::{Page, Paging, one_or_all},
    reply::{Created, Found, reply},
};

pub async fn create(
    api: State,
    Merchant(tenant): Merchant,
    key: IdempotencyKey,
    Body(new): Body<NewRefund>,
) -> Created<RefundView<'static>> {
    check_address("destination_address", &new.destination_address)?;
    let id = key.0.map_or_else(|| RefundId(rand::random()), |key| RefundId::of(&tenant.scope(&key)));
    reply(RefundView::new(&api.ask(&tenant, Action::CreateRefund(id, new)).await?))
}

pub async fn get(api: State, Merchant(tenant): Merchant, Id(id): Id) -> Found<RefundView<'static>> {
    reply(RefundView::new(&api.ask(&tenant, Action::GetRefund(id)).await?))
}

#[derive(Deserialize, JsonSchema)]
pub struct Submission {
    tx_hash: String,
}

pub async fn submit(
    api: State,
    Merchant(tenant): Merchant,
    Id(id): Id,
    Body(Submission { tx_hash }): Body<Submission>,
) -> Found<RefundView<'static>> {
    reply(RefundView::new(&api.ask(&tenant, Action::SubmitRefund { id, tx_hash }).await?))
}

pub async fn cancel(api: State, Merchant(tenant): Merchant, Id(id): Id) -> Found<RefundView<'static>> {
    reply(RefundView::new(&api.ask(&tenant, Action::CancelRefund(id)).await?))
}

#[derive(Deserialize, JsonSchema)]
pub struct RefundFilter {
    status: Option<RefundStatus>,
    payment_order_id: Option<String>,
}

pub async fn list(
    api: State,
    Merchant(tenant): Merchant,
    paging: Paging,
    Query(filter): Query<RefundFilter>,
) -> Found<Page<RefundView<'static>>> {
    let page = api
        .page::<Refund>(
            &tenant,
            &one_or_all(filter.status, RefundStatus::ALL),
            filter.payment_order_id.as_deref(),
            paging,
        )
        .await?;
    reply(paging.of(page.items.iter().map(RefundView::new), page.total))
}
