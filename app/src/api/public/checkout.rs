use std::sync::Arc;

use aide::{OperationInput, generate::GenContext, openapi::Operation};
use axum::{extract::FromRequestParts, http::request::Parts};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use schemars::JsonSchema;
use serde::Serialize;
use stablepipe_pipeline::{chains::explorer_url, ports::wall_clock};
use stablepipe_schemas::{
    Action, Amount, CheckoutId, Env, ExceptionKind, ExceptionStatus, Order, OrderId, Outcome, PaymentException,
    Refusal, ResolutionKind, Status, Tenant, Timestamp, Transfer, TransferStatus, json::Text,
};

use super::payment_request::PaymentRequest;
use crate::api::{
    Api, ApiError, State,
    exceptions::ExceptionFilter,
    extract::Id,
    page::Paging,
    reply::{Found, reply},
};

const MOST_TRANSFERS: Paging = Paging { offset: 0, limit: 20 };

/// It names its tenant, without which the order could not be found.
pub fn client_secret(api: &Api, order: &Order) -> String {
    format!("{}_{}", BASE64_URL_SAFE_NO_PAD.encode(order.tenant().to_string()), api.master_key.derive(&order.id.0))
}

/// The order of the session in the path, for a request that has its `X-Client-Secret`.
pub struct Session(pub Order);

impl OperationInput for Session {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        Id::operation_input(context, operation);
    }
}

impl FromRequestParts<Arc<Api>> for Session {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, ApiError> {
        let (Id(id), unknown) = (Id::from_request_parts(parts, api).await?, || Refusal::not_found("checkout session"));
        let open = || {
            let CheckoutId(bytes) = id.parse().ok()?;
            let (tenant, secret) = parts.headers.get("x-client-secret")?.to_str().ok()?.rsplit_once('_')?;
            let tenant = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(tenant).ok()?).ok()?;
            let (org, env) = tenant.split_once('/').filter(|_| api.master_key.has_derived(secret, &bytes))?;
            Some((Tenant::new(org, env.parse().ok()?).ok()?, OrderId(bytes)))
        };
        let (tenant, id) = open().ok_or_else(unknown)?;
        api.limits.session_reads.take(&id)?;
        Ok(Self(api.look_up(&tenant, Action::GetOrder(id.to_string())).await?.ok_or_else(unknown)?))
    }
}

#[derive(JsonSchema, Serialize)]
pub struct PublicCheckout {
    id: CheckoutId,
    status: Status,
    merchant: String,
    env: Env,
    title: Option<String>,
    description: Option<String>,
    success_url: Option<String>,
    cancel_url: Option<String>,
    amount: Amount,
    expires_at: Text<Timestamp>,
    now: Text<Timestamp>,
    is_simulated: bool,
    instructions: Vec<PaymentRequest>,
    transfers: Vec<PublicTransfer>,
}

#[derive(JsonSchema, Serialize)]
struct PublicTransfer {
    chain: String,
    asset: String,
    amount: Amount,
    tx_hash: Box<str>,
    explorer_url: Option<String>,
    status: TransferStatus,
    exception: Option<ExceptionKind>,
    resolution: Option<ResolutionKind>,
}

pub async fn get(api: State, Session(order): Session) -> Found<PublicCheckout> {
    let (tenant, key) = (order.tenant(), order.id.to_string());
    let transfers = api.page::<Transfer>(&tenant, &[Outcome::Payment], Some(&key), MOST_TRANSFERS).await?.items;
    let exceptions = api
        .page::<PaymentException>(&tenant, &ExceptionFilter::default().pairs(), Some(&key), MOST_TRANSFERS)
        .await?
        .items;
    // One that was mined again as a payment is among the transfers.
    let is_current = |it: &PaymentException| {
        it.status != ExceptionStatus::Reverted || transfers.iter().all(|other| other.id != it.transfer.id)
    };
    let exceptions: Vec<_> = exceptions
        .into_iter()
        .filter(is_current)
        .map(|it| (it.transfer, Some(it.kind), it.resolution.map(|it| it.kind)))
        .collect();
    let mut transfers: Vec<_> =
        transfers.into_iter().map(|transfer| (transfer, None, None)).chain(exceptions).collect();
    transfers.sort_by_key(|(transfer, ..)| std::cmp::Reverse(transfer.number));
    let transfer = |(it, exception, resolution): (Transfer, _, _)| PublicTransfer {
        explorer_url: explorer_url(&it.chain, &it.tx_hash).filter(|_| !api.is_simulated),
        chain: it.chain.to_string(),
        asset: it.asset.to_string(),
        amount: it.amount,
        tx_hash: it.tx_hash,
        status: it.status,
        exception,
        resolution,
    };
    let requests = order
        .instructions
        .iter()
        .filter_map(|place| PaymentRequest::new(api.chain(&tenant, &place.chain).ok()?, place, order.amount));
    let checkout = order.checkout.clone().unwrap_or_default();
    reply(PublicCheckout {
        id: CheckoutId(order.id.0),
        status: order.status,
        merchant: order.org.to_string(),
        env: order.env,
        title: checkout.title,
        description: checkout.description,
        success_url: checkout.success_url,
        cancel_url: checkout.cancel_url,
        amount: order.amount,
        expires_at: Text(order.expires_at),
        now: Text(wall_clock()),
        is_simulated: api.is_simulated,
        instructions: requests.collect(),
        transfers: transfers.into_iter().map(transfer).collect(),
    })
}
