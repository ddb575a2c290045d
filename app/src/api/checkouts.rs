use schemars::JsonSchema;
use serde::Serialize;
use stablepipe_schemas::{
    Action, Checkout, CheckoutId, Order, OrderId, Refusal, Status, Timestamp,
    json::{OrderView, Text},
};

use super::{
    Api, Body, State,
    auth::Merchant,
    extract::{Id, IdempotencyKey},
    orders::NewOrder,
    public::checkout::client_secret,
    reply::{Created, Found, reply},
};

#[derive(JsonSchema, Serialize)]
#[schemars(rename = "CheckoutSession")]
pub struct SessionView<'a> {
    id: CheckoutId,
    /// Opens this one session. A read does not show it.
    #[serde(skip_serializing_if = "Option::is_none")]
    client_secret: Option<String>,
    #[schemars(extend("enum" = ["open", "completed", "expired", "canceled"]))]
    status: &'static str,
    #[serde(flatten)]
    checkout: Checkout,
    expires_at: Text<Timestamp>,
    created_at: Text<Timestamp>,
    payment_order: OrderView<'a>,
}

fn view(order: &Order) -> SessionView<'_> {
    SessionView {
        id: CheckoutId(order.id.0),
        client_secret: None,
        status: match order.status {
            Status::Created | Status::Detected | Status::Confirmed | Status::Reverted => "open",
            Status::Finalized => "completed",
            Status::Expired => "expired",
            Status::Canceled => "canceled",
        },
        checkout: order.checkout.as_deref().cloned().unwrap_or_default(),
        expires_at: Text(order.expires_at),
        created_at: Text(order.created_at),
        payment_order: OrderView::new(order),
    }
}

pub fn created(api: &Api, order: &Order) -> Created<SessionView<'static>> {
    reply(SessionView { client_secret: Some(client_secret(api, order)), ..view(order) })
}

pub async fn create(
    api: State,
    Merchant(tenant): Merchant,
    key: IdempotencyKey,
    Body(new): Body<NewOrder>,
) -> Created<SessionView<'static>> {
    let create = new.command(key)?;
    let NewOrder { title, description, success_url, cancel_url, walletconnect_project_id, .. } = new;
    let checkout =
        Checkout { title, description, success_url, cancel_url, walletconnect_project_id, link_id: None, payer: None };
    created(&api, &api.ask(&tenant, Action::CreateCheckout(create, checkout)).await?)
}

pub async fn get(api: State, Merchant(tenant): Merchant, Id(id): Id) -> Found<SessionView<'static>> {
    let unknown = || Refusal::not_found("checkout session");
    let CheckoutId(bytes) = id.parse().map_err(|_| unknown())?;
    let order: Option<Order> = api.look_up(&tenant, Action::GetOrder(OrderId(bytes).to_string())).await?;
    reply(view(&order.filter(|order| order.checkout.is_some()).ok_or_else(unknown)?))
}
