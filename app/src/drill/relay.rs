//! Stands between the sender and the receiver, and plays the network.

use std::sync::{Arc, OnceLock};

use axum::{
    Router,
    body::Bytes,
    http::{HeaderMap, StatusCode},
    routing::post,
};
use parking_lot::Mutex;
use serde_json::Value;
use stablepipe_receiver::signature;

use crate::forward::Forwarder;

pub const ROUTE: &str = "/drill/relay";

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Mode {
    Pass,
    Twice,
    /// Accepts events and passes none on.
    Hold,
    /// Passes the next event on, and tells the sender that it timed out.
    LoseAnswer,
    Down,
}

/// One request of the sender.
#[derive(Clone)]
pub struct Heard {
    pub id: String,
    pub kind: String,
    pub order: String,
    pub delivery: String,
    pub body: Bytes,
    /// The receiver's, one for each time that it was passed on.
    pub answers: Vec<Result<StatusCode, String>>,
}

pub struct Relay {
    pub forwarder: Forwarder,
    pub heard: Mutex<Vec<Heard>>,
    mode: Mutex<Mode>,
    senders_secret: OnceLock<String>,
}

impl Relay {
    pub fn new(forwarder: Forwarder) -> Self {
        Self { forwarder, heard: Mutex::default(), mode: Mutex::new(Mode::Pass), senders_secret: OnceLock::new() }
    }

    pub fn trust(&self, secret: String) {
        self.senders_secret.get_or_init(|| secret);
    }

    pub fn set(&self, mode: Mode) {
        *self.mode.lock() = mode;
    }

    pub fn routes(self: &Arc<Self>) -> Router {
        let relay = self.clone();
        Router::new()
            .route(ROUTE, post(async move |headers: HeaderMap, body: Bytes| relay.receive(&headers, body).await))
    }

    pub async fn pass_on(&self, event: &Heard) -> Result<StatusCode, String> {
        self.forwarder.post(&event.id, &event.body).await.map_err(|error| format!("{error:#}"))
    }

    async fn receive(&self, headers: &HeaderMap, body: Bytes) -> StatusCode {
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let is_signed =
            |secret: &String| signature::verify(secret, header(signature::HEADER), &body, signature::now_seconds());
        if !self.senders_secret.get().is_some_and(is_signed) {
            return StatusCode::UNAUTHORIZED;
        }
        let event: Value = serde_json::from_slice(&body).unwrap_or_default();
        let [id, kind, order] = ["/id", "/type", "/data/payment_order_id"]
            .map(|field| event.pointer(field).and_then(Value::as_str).unwrap_or_default().to_owned());
        let mut heard = Heard { id, kind, order, delivery: header("X-Delivery-Id").into(), body, answers: Vec::new() };
        let mode = *self.mode.lock();
        let (times, answer) = match mode {
            Mode::Pass => (1, None),
            Mode::Twice => (2, None),
            Mode::Hold => (0, Some(StatusCode::OK)),
            Mode::Down => (0, Some(StatusCode::SERVICE_UNAVAILABLE)),
            Mode::LoseAnswer => {
                self.set(Mode::Pass);
                (1, Some(StatusCode::GATEWAY_TIMEOUT))
            }
        };
        for _ in 0..times {
            heard.answers.push(self.pass_on(&heard).await);
        }
        let answer = answer.or(heard.answers.last().and_then(|last| last.clone().ok()));
        self.heard.lock().push(heard);
        answer.unwrap_or(StatusCode::BAD_GATEWAY)
    }
}
