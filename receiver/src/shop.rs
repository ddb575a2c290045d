//! An example shop: a route that records events, and a worker that ships.

use std::{env, sync::Arc, time::Duration};

use anyhow::Context;
use axum::{
    Router,
    body::Bytes,
    extract::State,
    http::{HeaderMap, StatusCode},
    routing::post,
};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Client, redirect::Policy};
use serde_json::json;
use tokio::{net::TcpListener, task::block_in_place};

use crate::{Error, Inbox, signature};

/// Reads `SHOP_SECRET`, and optionally `SHOP_LISTEN`, `SHOP_DATABASE` and `SHOP_WAREHOUSE`.
pub async fn run() -> anyhow::Result<()> {
    let secret = env::var("SHOP_SECRET")
        .ok()
        .filter(|secret| !secret.is_empty())
        .context("SHOP_SECRET: set it to the endpoint's secret")?;
    let inbox = Arc::new(Inbox::open(env::var("SHOP_DATABASE").unwrap_or("shop.db".into()), secret)?);
    let listener = TcpListener::bind(env::var("SHOP_LISTEN").unwrap_or("127.0.0.1:8000".into())).await?;
    println!("listening on http://{}/webhooks", listener.local_addr()?);
    let routes = Router::new().route("/webhooks", post(receive)).with_state(inbox.clone());
    tokio::select! {
        served = axum::serve(listener, routes) => Ok(served?),
        worked = keep_shipping(&inbox, env::var("SHOP_WAREHOUSE").ok()) => worked,
    }
}

async fn receive(inbox: State<Arc<Inbox>>, headers: HeaderMap, body: Bytes) -> (StatusCode, String) {
    let header = headers.get(signature::HEADER).and_then(|value| value.to_str().ok()).unwrap_or_default();
    match block_in_place(|| inbox.receive(header, &body)) {
        Ok(receipt) => (StatusCode::OK, format!("{receipt:?}")),
        Err(error @ Error::Unsigned) => (StatusCode::UNAUTHORIZED, error.to_string()),
        Err(error @ Error::Malformed(_)) => (StatusCode::BAD_REQUEST, error.to_string()),
        Err(error @ Error::Database(_)) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
    }
}

async fn keep_shipping(inbox: &Inbox, warehouse: Option<String>) -> anyhow::Result<()> {
    // A redirect to a login page would pass for a shipment.
    let client = Client::builder().no_proxy().redirect(Policy::none()).timeout(Duration::from_secs(10)).build()?;
    loop {
        for order in block_in_place(|| inbox.unshipped())? {
            match ship(&client, warehouse.as_deref(), &order).await {
                Ok(()) => block_in_place(|| inbox.mark_shipped(&order))?,
                Err(error) => eprintln!("{order:?} is not shipped yet: {error}"),
            }
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

async fn ship(client: &Client, warehouse: Option<&str>, order: &str) -> anyhow::Result<()> {
    if let Some(url) = warehouse {
        let key = utf8_percent_encode(order, NON_ALPHANUMERIC).to_string();
        let request = client.post(url).header("Idempotency-Key", key).json(&json!({ "merchant_order_id": order }));
        let status = request.send().await?.status();
        anyhow::ensure!(status.is_success(), "the warehouse answered {status}");
    }
    println!("shipped {order:?}");
    Ok(())
}
