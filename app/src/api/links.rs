use futures_util::future::try_join_all;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stablepipe_schemas::{
    AcceptedAsset, Action, Amount, AmountMode, Checkout, LinkId, LinkPatch, LinkStatus, NewLink, Order, OrderId, Payer,
    PayerField, PaymentLink, Status, Tenant, Timestamp, Transfer, json::Text,
};

use super::{
    Api, ApiError, Body, State,
    auth::Merchant,
    checkouts::{SessionView, created},
    extract::{Id, IdempotencyKey, Query},
    orders::OrderFilter,
    page::{Page, Paging, one_or_all},
    reply::{Created, Found, reply},
};

#[derive(JsonSchema, Serialize)]
#[schemars(rename = "PaymentLink")]
pub struct LinkView {
    id: LinkId,
    slug: String,
    /// Of its public page.
    path: String,
    status: LinkStatus,
    checkout_count: i64,
    amount: Amount,
    amount_mode: AmountMode,
    accepted_assets: Vec<AcceptedAsset>,
    settlement_asset: Option<String>,
    expires_in_minutes: u16,
    payer_fields: Option<Vec<PayerField>>,
    #[serde(flatten)]
    checkout: Checkout,
    created_at: Text<Timestamp>,
    updated_at: Text<Timestamp>,
}

fn view(link: PaymentLink) -> LinkView {
    let PaymentLink {
        id, slug, status, checkout_count, amount, amount_mode, accepted_assets, settlement_asset, ..
    } = link;
    let PaymentLink { expires_in_minutes, payer_fields, checkout, created_at, updated_at, .. } = link;
    let (created_at, updated_at) = (Text(created_at), Text(updated_at));
    LinkView {
        path: format!("/l/{}/{}/{id}", link.org, link.env),
        id,
        slug,
        status,
        checkout_count,
        amount,
        amount_mode,
        accepted_assets,
        settlement_asset,
        expires_in_minutes,
        payer_fields,
        checkout,
        created_at,
        updated_at,
    }
}

pub async fn create(api: State, Merchant(tenant): Merchant, Body(new): Body<NewLink>) -> Created<LinkView> {
    reply(view(api.ask(&tenant, Action::CreateLink(LinkId(rand::random()), new)).await?))
}

pub async fn get(api: State, Merchant(tenant): Merchant, Id(id): Id) -> Found<LinkView> {
    reply(view(api.ask(&tenant, Action::GetLink(id)).await?))
}

pub async fn update(
    api: State,
    Merchant(tenant): Merchant,
    Id(id): Id,
    Body(patch): Body<LinkPatch>,
) -> Found<LinkView> {
    reply(view(api.ask(&tenant, Action::UpdateLink(id, patch)).await?))
}

pub async fn list(api: State, Merchant(tenant): Merchant, paging: Paging) -> Found<Page<LinkView>> {
    let page = api.page::<PaymentLink>(&tenant, LinkStatus::ALL, None, paging).await?;
    reply(paging.of(page.items.into_iter().map(view), page.total))
}

#[derive(Deserialize, JsonSchema)]
pub struct NewLinkCheckout {
    pub payer: Option<Payer>,
}

pub async fn open(
    api: State,
    Merchant(tenant): Merchant,
    Id(id): Id,
    key: IdempotencyKey,
    Body(new): Body<NewLinkCheckout>,
) -> Created<SessionView<'static>> {
    created(
        &api,
        &api.ask(
            &tenant,
            Action::OpenLink { id, idempotency_key: key.required()?, payer: new.payer, is_public: false },
        )
        .await?,
    )
}

#[derive(JsonSchema, Serialize)]
pub struct LinkOrders {
    link: LinkView,
    /// How many of all its orders are finalized.
    completed: usize,
    #[serde(flatten)]
    page: Page<LinkOrder>,
}

#[derive(JsonSchema, Serialize)]
struct LinkOrder {
    id: OrderId,
    merchant_order_id: String,
    amount: Amount,
    status: Status,
    created_at: Text<Timestamp>,
    payer: Option<Payer>,
    payments: Vec<LinkPayment>,
}

#[derive(JsonSchema, Serialize)]
struct LinkPayment {
    chain: String,
    asset: String,
    amount: Amount,
    tx_hash: Box<str>,
}

pub async fn orders(
    api: State,
    Merchant(tenant): Merchant,
    Id(id): Id,
    paging: Paging,
    Query(filter): Query<OrderFilter>,
) -> Found<LinkOrders> {
    let link: PaymentLink = api.ask(&tenant, Action::GetLink(id)).await?;
    let key = link.id.to_string();
    let page = api.page::<Order>(&tenant, &one_or_all(filter.status, Status::ALL), Some(&key), paging).await?;
    let completed =
        api.page::<Order>(&tenant, &[Status::Finalized], Some(&key), Paging { offset: 0, limit: 0 }).await?.total;
    let items = try_join_all(page.items.into_iter().map(|order| link_order(&api, &tenant, order))).await?;
    reply(LinkOrders { link: view(link), completed, page: paging.of(items.into_iter(), page.total) })
}

async fn link_order(api: &Api, tenant: &Tenant, order: Order) -> Result<LinkOrder, ApiError> {
    let mut payments = Vec::new();
    for id in if order.accepted.is_empty() { order.transfer_id.as_slice() } else { &order.accepted } {
        let Transfer { chain, asset, amount, tx_hash, .. } =
            api.ask(tenant, Action::GetTransfer(id.to_string())).await?;
        // The SDK fails on the name of a look-alike token that an operator accepted.
        if stablepipe_schemas::ASSETS.contains(&asset.as_str()) {
            payments.push(LinkPayment { chain: chain.to_string(), asset: asset.to_string(), amount, tx_hash });
        }
    }
    let (merchant_order_id, payer) =
        (order.merchant_order_id.into(), order.checkout.and_then(|checkout| checkout.payer));
    Ok(LinkOrder {
        id: order.id,
        merchant_order_id,
        amount: order.amount,
        status: order.status,
        created_at: Text(order.created_at),
        payer,
        payments,
    })
}
