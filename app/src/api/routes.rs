//! Every route. The OpenAPI document is made from this table and the handlers' types.

use std::sync::{Arc, LazyLock};

use axum::response::Response;
use metrics::Counter;

use aide::{
    axum::{
        ApiRouter,
        routing::{get_with, patch_with, post_with},
    },
    openapi::{OpenApi, SecurityScheme},
    transform::{TransformOpenApi, TransformOperation},
};
use axum::{
    Json, Router,
    body::Bytes,
    http::{StatusCode, Uri, header::CONTENT_TYPE},
};

use super::{error::ErrorBody, *};

/// A process without the `api` role has none of these routes.
pub fn routes(api: Option<Arc<Api>>) -> Router {
    let routes = api.map_or_else(Router::new, |api| {
        let mut document = OpenApi::default();
        let routes = table().finish_api_with(&mut document, describe).with_state(api);
        let document = Bytes::from(serde_json::to_vec_pretty(&document).expect("the document has only string keys"));
        routes
            .merge(crate::pages::routes())
            .route("/openapi.json", axum::routing::get(async move || ([(CONTENT_TYPE, "application/json")], document)))
    });
    let wrong_method =
        async || ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "wrong_method", "this route does not take this method");
    routes
        .method_not_allowed_fallback(wrong_method)
        .fallback(unknown)
        .layer(axum::middleware::from_fn(async |request, next| count(extract::read_ahead(request, next).await)))
}

fn count(response: Response) -> Response {
    static BY_CLASS: LazyLock<[Counter; 4]> = LazyLock::new(|| {
        ["2xx", "3xx", "4xx", "5xx"].map(|class| metrics::counter!("stablepipe_http_responses_total", "class" => class))
    });
    BY_CLASS[usize::from(response.status().as_u16() / 100).clamp(2, 5) - 2].increment(1);
    response
}

fn does(summary: &'static str) -> impl FnOnce(TransformOperation) -> TransformOperation {
    move |operation| operation.summary(summary)
}

#[rustfmt::skip]
fn table() -> ApiRouter<Arc<Api>> {
    [
        ("/admin/v1/orgs", post_with(admin::create_org, does("Create an org")).get_with(admin::list_orgs, does("List orgs"))),
        ("/admin/v1/keys", post_with(admin::create_key, does("Create a key")).get_with(admin::list_keys, does("List keys"))),
        ("/admin/v1/keys/{id}/revoke", post_with(admin::revoke_key, does("Revoke a key"))),
        ("/admin/v1/chains", get_with(halts::list, does("List chains, with their heads and halts"))),
        ("/admin/v1/chains/{id}/resume", post_with(halts::resume, does("Accept a reorg below the final mark, and read on"))),
        ("/admin/v1/audit", post_with(maintenance::audit, does("Recompute that no payment or event is false, lost or doubled"))),
        ("/admin/v1/backup", get_with(maintenance::backup, does("Download a backup of an embedded installation"))),
        ("/admin/v1/reseal", post_with(maintenance::reseal, does("Seal every secret again with the first master key"))),
        ("/public/v1/checkouts/{id}", get_with(public::checkout::get, does("Read a checkout session by its X-Client-Secret"))),
        ("/public/v1/links/{org}/{env}/{id}", get_with(public::link::get, does("Read a payment link as a payer"))),
        ("/public/v1/links/{org}/{env}/{id}/checkouts", post_with(public::link::open, does("Open a checkout session as a payer"))),
        ("/v1/account", get_with(overview::account, does("Read whose key this is, and how its chains are doing"))),
        ("/v1/overview", get_with(overview::overview, does("Read the last days in figures"))),
        ("/v1/keys", post_with(admin::create_own_key, does("Create a key of this org and environment")).get_with(admin::list_own_keys, does("List its keys"))),
        ("/v1/keys/{id}/revoke", post_with(admin::revoke_own_key, does("Revoke one of them"))),
        ("/v1/payment-orders", post_with(orders::create, does("Create an order")).get_with(orders::list, does("List orders"))),
        ("/v1/payment-orders/{id}", get_with(orders::get, does("Read an order and its timeline"))),
        ("/v1/payment-orders/{id}/cancel", post_with(orders::cancel, does("Cancel an unpaid order"))),
        ("/v1/payment-orders/{id}/expire", post_with(orders::expire, does("Expire an order that a stalled chain holds"))),
        ("/v1/addresses", get_with(addresses::list, does("List addresses"))),
        ("/v1/addresses/import", post_with(addresses::import, does("Import addresses"))),
        ("/v1/addresses/xpubs", post_with(addresses::add_xpub, does("Keep a pool filled from an xpub"))),
        ("/v1/addresses/pools", get_with(addresses::pools, does("Read the level of each pool"))),
        ("/v1/addresses/{id}", patch_with(addresses::update, does("Change an address")).delete_with(addresses::delete, does("Delete an address"))),
        ("/v1/webhook-endpoints", post_with(endpoints::create, does("Create an endpoint")).get_with(endpoints::list, does("List endpoints"))),
        ("/v1/webhook-endpoints/{id}", get_with(endpoints::get, does("Read an endpoint")).patch_with(endpoints::update, does("Change an endpoint")).delete_with(endpoints::delete, does("Delete an endpoint"))),
        ("/v1/webhook-endpoints/{id}/rotate-secret", post_with(endpoints::rotate, does("Replace an endpoint's secret"))),
        ("/v1/webhook-endpoints/{id}/disable", post_with(endpoints::disable, does("Disable an endpoint"))),
        ("/v1/webhook-endpoints/{id}/enable", post_with(endpoints::enable, does("Enable an endpoint"))),
        ("/v1/webhook-endpoints/{id}/ping", post_with(replays::ping, does("Send a test event"))),
        ("/v1/webhook-endpoints/{id}/replay", post_with(replays::event, does("Replay an event"))),
        ("/v1/webhook-endpoints/{id}/replay-range", post_with(replays::range, does("Replay the events of a period"))),
        ("/v1/webhook-deliveries", get_with(deliveries::list, does("List deliveries"))),
        ("/v1/webhook-deliveries/replay-dead-letters", post_with(replays::dead_letters, does("Replay dead letters"))),
        ("/v1/webhook-deliveries/{id}", get_with(deliveries::get, does("Read a delivery and its attempts"))),
        ("/v1/webhook-deliveries/{id}/replay", post_with(replays::delivery, does("Replay a delivery"))),
        ("/v1/webhook-events", get_with(deliveries::feed, does("Wait for events"))),
        ("/v1/exceptions", get_with(exceptions::list, does("List exceptions"))),
        ("/v1/exceptions/{id}", get_with(exceptions::get, does("Read an exception"))),
        ("/v1/exceptions/{id}/resolve", post_with(exceptions::resolve, does("Resolve an exception"))),
        ("/v1/settings", get_with(exceptions::policy, does("Read what is accepted automatically")).patch_with(exceptions::update_policy, does("Change it"))),
        ("/v1/refunds", post_with(refunds::create, does("Request a refund")).get_with(refunds::list, does("List refunds"))),
        ("/v1/refunds/{id}", get_with(refunds::get, does("Read a refund"))),
        ("/v1/refunds/{id}/submit", post_with(refunds::submit, does("Name the transaction that carries out a refund"))),
        ("/v1/refunds/{id}/cancel", post_with(refunds::cancel, does("Cancel a refund that was not submitted"))),
        ("/v1/events", get_with(chain_events::list, does("List transfers to managed addresses"))),
        ("/v1/events/{id}", get_with(chain_events::get, does("Read a transfer"))),
        ("/v1/checkout-sessions", post_with(checkouts::create, does("Create a checkout session"))),
        ("/v1/checkout-sessions/{id}", get_with(checkouts::get, does("Read a checkout session"))),
        ("/v1/payment-links", post_with(links::create, does("Create a payment link")).get_with(links::list, does("List payment links"))),
        ("/v1/payment-links/{id}", get_with(links::get, does("Read a payment link")).patch_with(links::update, does("Change a payment link"))),
        ("/v1/payment-links/{id}/orders", get_with(links::orders, does("List a link's orders"))),
        ("/v1/payment-links/{id}/checkouts", post_with(links::open, does("Open a checkout session from a link"))),
        ("/v1/explain", get_with(explain::explain, does("Say what was seen, and why it did or did not pay"))),
        ("/v1/rescan", post_with(rescan::rescan, does("Read final blocks again"))),
        ("/v1/reconciliation", get_with(export::export, does("Export the final transfers of a period"))),
        (CHECK_ROUTE, post_with(balances::check, does("Compare the books with the chain's balances"))),
    ]
    .into_iter()
    .fold(ApiRouter::new(), |router, (path, methods)| router.api_route(path, methods))
}

fn describe(document: TransformOpenApi) -> TransformOpenApi {
    let description = Some("An API key, or the admin token under /admin.".into());
    let bearer = SecurityScheme::Http {
        scheme: "bearer".into(),
        bearer_format: None,
        description,
        extensions: Default::default(),
    };
    let document = document.title("stablepipe").version(env!("CARGO_PKG_VERSION"));
    let document = document.security_scheme("bearer", bearer).security_requirement("bearer");
    document
        .default_response_with::<Json<ErrorBody>, _>(|response| response.description("An error that names its cause."))
}

/// Routes that the StableOps SDK has say why they are missing here.
async fn unknown(uri: Uri) -> ApiError {
    if ["/v1/agent/", "/v1/merchant/"].iter().any(|prefix| uri.path().starts_with(prefix)) {
        let why = "subscriptions and agent payments are out of stablepipe's scope";
        return ApiError::new(StatusCode::NOT_IMPLEMENTED, "not_implemented", why);
    }
    ApiError::new(StatusCode::NOT_FOUND, "unknown_route", "there is no such route")
}
