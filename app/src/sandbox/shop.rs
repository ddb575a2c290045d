//! The sandbox's merchant: an org with a key, some addresses, and an endpoint that verifies and prints webhooks.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    io::ErrorKind,
    path::PathBuf,
    sync::Arc,
};

use anyhow::Context;
use axum::{
    Router,
    body::Bytes,
    http::{HeaderMap, StatusCode},
    routing::post,
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stablepipe_receiver::signature;
use tokio::sync::watch;

use super::Sandbox;
use crate::{remote::text, secrets::write_private};

const ROUTE: &str = "/sandbox/webhook";

pub struct Shop {
    path: PathBuf,
    saved: Mutex<Saved>,
    /// Per order, the type of each verified event.
    pub heard: watch::Sender<BTreeMap<String, Vec<String>>>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
struct Saved {
    key: Option<String>,
    secrets_by_url: BTreeMap<String, String>,
}

impl Shop {
    pub fn open(path: PathBuf) -> anyhow::Result<Self> {
        let saved = match std::fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Saved::default(),
            read => {
                serde_json::from_slice(&read?).with_context(|| format!("--data-dir: cannot use {}", path.display()))?
            }
        };
        Ok(Self { path, saved: Mutex::new(saved), heard: watch::Sender::default() })
    }

    /// Does through the API what earlier runs have not done, and returns the key.
    pub async fn set_up(&self, sandbox: &Sandbox) -> anyhow::Result<String> {
        let (remote, mut saved) = (&sandbox.remote, self.saved.lock().clone());
        let key = match saved.key {
            Some(key) => key,
            None => sandbox.open_account().await?,
        };
        let url = format!("{}{ROUTE}", remote.url);
        if let Entry::Vacant(entry) = saved.secrets_by_url.entry(url.clone()) {
            let secret = text(&remote.post("/v1/webhook-endpoints", &key, &json!({ "url": url })).await?, "secret")?;
            entry.insert(secret);
        }
        saved.key = Some(key.clone());
        write_private(&self.path, &serde_json::to_vec(&saved)?)?;
        *self.saved.lock() = saved;
        Ok(key)
    }

    pub fn routes(self: &Arc<Self>) -> Router {
        let shop = self.clone();
        Router::new().route(ROUTE, post(async move |headers: HeaderMap, body: Bytes| shop.receive(&headers, &body)))
    }

    fn receive(&self, headers: &HeaderMap, body: &[u8]) -> StatusCode {
        let header = headers.get(signature::HEADER).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let signed = |secret: &String| signature::verify(secret, header, body, signature::now_seconds());
        if !self.saved.lock().secrets_by_url.values().any(signed) {
            return StatusCode::UNAUTHORIZED;
        }
        let event: Value = serde_json::from_slice(body).unwrap_or_default();
        let field = |pointer| event.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let (kind, order) = (field("/type"), field("/data/payment_order_id"));
        println!("    <- {kind:<22} {order}  {}  signature verified", field("/data/amount"));
        self.heard.send_modify(|heard| heard.entry(order.into()).or_default().push(kind.into()));
        StatusCode::OK
    }
}
