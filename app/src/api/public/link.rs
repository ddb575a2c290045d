use std::{sync::Arc, time::Duration};

use aide::{OperationInput, generate::GenContext, openapi::Operation};
use axum::{
    extract::{FromRequestParts, Path},
    http::request::Parts,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stablepipe_schemas::{
    AcceptedAsset, Action, Amount, CheckoutId, Env, LinkStatus, Order, PayerField, PaymentLink, Refusal, RefusalCode,
    Tenant,
};

use super::{checkout::client_secret, limits::Visitor};
use crate::api::{
    Api, ApiError, Body, State,
    extract::{IdempotencyKey, document_path},
    links::NewLinkCheckout,
    reply::{Created, Found, reply},
};

#[derive(Deserialize, JsonSchema)]
struct Place {
    org: String,
    env: String,
    id: String,
}

/// The link in the path, and who asks for it.
pub struct Visit(PaymentLink, Visitor);

impl OperationInput for Visit {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        document_path::<Place>(context, operation);
    }
}

impl FromRequestParts<Arc<Api>> for Visit {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, ApiError> {
        let (visitor, unknown) =
            (Visitor::from_request_parts(parts, api).await?, || Refusal::not_found("payment link"));
        api.limits.visitor_reads.take(&visitor.0)?;
        let Path(Place { org, env, id }) = Path::from_request_parts(parts, api).await.map_err(|_| unknown())?;
        let tenant = env.parse().and_then(|env| Tenant::new(&org, env)).map_err(|_| unknown())?;
        Ok(Self(api.ask(&tenant, Action::GetLink(id)).await?, visitor))
    }
}

#[derive(JsonSchema, Serialize)]
pub struct PublicLink {
    merchant: String,
    env: Env,
    title: Option<String>,
    description: Option<String>,
    amount: Amount,
    accepted_assets: Vec<AcceptedAsset>,
    payer_fields: Vec<PayerField>,
    is_active: bool,
}

pub async fn get(Visit(link, _): Visit) -> Found<PublicLink> {
    reply(PublicLink {
        merchant: link.org.into(),
        env: link.env,
        title: link.checkout.title,
        description: link.checkout.description,
        amount: link.amount,
        accepted_assets: link.accepted_assets,
        payer_fields: link.payer_fields.unwrap_or_default(),
        is_active: link.status == LinkStatus::Active,
    })
}

#[derive(JsonSchema, Serialize)]
pub struct Opened {
    /// Of the checkout page.
    path: String,
}

pub async fn open(
    api: State,
    Visit(link, Visitor(visitor)): Visit,
    key: IdempotencyKey,
    Body(new): Body<NewLinkCheckout>,
) -> Created<Opened> {
    // A visitor's key must not find a session that the merchant opened.
    let idempotency_key = format!("visitor/{}", key.required()?);
    api.limits.visitor_checkouts.take(&(visitor, link.id))?;
    api.limits.link_checkouts.take(&link.id)?;
    let action = Action::OpenLink { id: link.id.to_string(), idempotency_key, payer: new.payer, is_public: true };
    let order: Order = match api.client.request(&link.tenant(), action).await? {
        Err(Refusal { code: RefusalCode::NoAvailableAddress, .. }) => {
            Err(ApiError::too_many("this link has too many checkouts open; try again later", Duration::from_mins(1)))
        }
        answer => answer.map_err(ApiError::from),
    }?;
    reply(Opened { path: format!("/c/{}?client_secret={}", CheckoutId(order.id.0), client_secret(&api, &order)) })
}
