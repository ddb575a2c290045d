//! HTTP to one node, within its budget. Its URL may carry a key, so errors call it by its place in the configuration.

use std::{
    fmt::Display,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use parking_lot::Mutex;
use reqwest::{StatusCode, header::HeaderValue, redirect::Policy};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json, value::RawValue};
use stablepipe_pipeline::Fault;
use tokio::time::{Instant, sleep_until};
use url::{Host, Url};

use super::NodeConfig;
use crate::{describe, retry_after};

const METHOD_NOT_FOUND: i64 = -32601;
const QUOTED_CHARS: usize = 300;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_OWN_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_mins(1);
/// A call fails rather than wait longer than this for a pause to end, so that another node can be asked.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
const TRIES: u32 = 4;
const LAG_PAUSE: Duration = Duration::from_millis(40);
const SOLANA_LAG_CODES: [i64; 4] = [-32004, -32014, -32016, -32020];

pub struct Transport {
    pub label: String,
    pub config: NodeConfig,
    client: reqwest::Client,
    pace: Mutex<Pace>,
    next_id: AtomicU64,
}

struct Pace {
    next_call_at: Instant,
    paused_until: Instant,
    next_pause: Duration,
}

pub struct CallError {
    pub kind: Kind,
    fault: Fault,
}

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Kind {
    /// The node does not offer the method.
    Unsupported,
    Throttled,
    /// It, or the node that a balancer chose, has not got that far.
    Lagging,
    /// Nothing came back in time.
    Silent,
    /// The connection or a proxy failed.
    Broken,
    /// The node answered with an error, or with nonsense.
    Refused,
}

impl From<CallError> for Fault {
    fn from(error: CallError) -> Self {
        error.fault
    }
}

/// Any family's answer, read only for its error.
#[derive(Deserialize)]
struct Envelope<'a> {
    id: Option<Value>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    #[serde(alias = "Error")]
    error: Option<Value>,
}

impl Transport {
    pub fn new(label: String, config: &NodeConfig) -> Result<Self, Fault> {
        let wrong = |problem: &dyn Display| Fault::Halt(format!("{label}: {problem}"));
        if ![Some(&config.url), config.solidity_url.as_ref()]
            .iter()
            .flatten()
            .all(|url| matches!(url.scheme(), "http" | "https"))
        {
            return Err(wrong(&"use an http or https URL"));
        }
        let is_local = match config.url.host() {
            Some(Host::Ipv4(ip)) => ip.is_loopback(),
            Some(Host::Ipv6(ip)) => ip.is_loopback(),
            host => host == Some(Host::Domain("localhost")),
        };
        let mut headers = reqwest::header::HeaderMap::new();
        if let Some(key) = &config.api_key {
            headers.insert(
                "TRON-PRO-API-KEY",
                HeaderValue::from_str(key).map_err(|_| wrong(&"api_key must be plain text"))?,
            );
        }
        // A redirect would carry the key to another host.
        let builder =
            reqwest::Client::builder().timeout(config.timeout).redirect(Policy::none()).default_headers(headers);
        let client =
            if is_local { builder.no_proxy() } else { builder }.build().map_err(|error| wrong(&describe(error)))?;
        let pace = Pace { next_call_at: Instant::now(), paused_until: Instant::now(), next_pause: FIRST_PAUSE };
        Ok(Self { label, config: config.clone(), client, pace: Mutex::new(pace), next_id: 1.into() })
    }

    pub async fn call<T: DeserializeOwned>(&self, method: &'static str, params: Value) -> Result<T, CallError> {
        self.call_with(method, params, |json| serde_json::from_str(json).map_err(|error| error.to_string())).await
    }

    /// JSON-RPC. `read` gets the result's text.
    pub async fn call_with<T>(
        &self,
        method: &'static str,
        params: Value,
        read: impl Fn(&str) -> Result<T, String>,
    ) -> Result<T, CallError> {
        let id = self.next_id.fetch_add(1, Relaxed);
        let request = json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params });
        let read = |_: &[u8], envelope: Option<Envelope>| match envelope {
            Some(Envelope { id: theirs, result, .. }) if theirs.as_ref().is_none_or(|theirs| *theirs == id) => {
                read(result.map_or("null", RawValue::get))
            }
            _ => Err("the answer is not one to this call".into()),
        };
        self.exchange(&self.config.url, method, &request, read).await
    }

    /// Plain JSON to a path under `base`.
    pub async fn post<T: DeserializeOwned>(
        &self,
        base: &Url,
        path: &'static str,
        request: Value,
    ) -> Result<T, CallError> {
        let mut url = base.clone();
        url.set_path(&format!("{}{path}", base.path().trim_end_matches('/')));
        self.exchange(&url, path, &request, |body, _| serde_json::from_slice(body).map_err(|error| error.to_string()))
            .await
    }

    async fn exchange<T>(
        &self,
        url: &Url,
        method: &'static str,
        request: &Value,
        read: impl Fn(&[u8], Option<Envelope>) -> Result<T, String>,
    ) -> Result<T, CallError> {
        let mut tries = 1;
        loop {
            match self.try_once(url, method, request, &read).await {
                Err((Kind::Throttled | Kind::Broken, _)) if tries < TRIES && !self.is_paused_for_long() => tries += 1,
                Err((Kind::Lagging, _)) if tries < TRIES => {
                    tokio::time::sleep(LAG_PAUSE * tries * tries).await;
                    tries += 1;
                }
                Err((kind, problem)) => {
                    return Err(CallError { kind, fault: self.fault(format_args!("{method} failed: {problem}")) });
                }
                Ok(value) => return Ok(value),
            }
        }
    }

    async fn try_once<T>(
        &self,
        url: &Url,
        method: &'static str,
        request: &Value,
        read: &impl Fn(&[u8], Option<Envelope>) -> Result<T, String>,
    ) -> Result<T, (Kind, String)> {
        if self.is_paused_for_long() {
            return Err((
                Kind::Throttled,
                "the node asked us to slow down; set requests_per_second, or use a larger plan".into(),
            ));
        }
        sleep_until(self.take_turn()).await;
        metrics::counter!("stablepipe_rpc_calls_total", "node" => self.label.clone(), "method" => method).increment(1);
        let unreachable = |error: reqwest::Error| {
            let kind = if error.is_timeout() { Kind::Silent } else { Kind::Broken };
            (kind, format!("{}; check the URL and that the node is up", describe(error)))
        };
        let response = self.client.post(url.clone()).json(request).send().await.map_err(unreachable)?;
        let (status, asked_pause) = (response.status(), retry_after(&response));
        let body = response.bytes().await.map_err(unreachable)?;
        // serde would also fill a struct from an array.
        let envelope =
            serde_json::from_slice::<Envelope>(&body).ok().filter(|_| body.trim_ascii_start().starts_with(b"{"));
        let (code, problem) = match envelope.as_ref().and_then(|envelope| envelope.error.as_ref()) {
            Some(error) => (error["code"].as_i64(), error.to_string()),
            None if status.is_success() => match read(&body, envelope) {
                Ok(value) => {
                    self.pace.lock().next_pause = FIRST_PAUSE;
                    return Ok(value);
                }
                Err(problem) => (None, format!("{problem}: {}", start_of(&body))),
            },
            None => (None, format!("HTTP {status}: {}", start_of(&body))),
        };
        let kind = classify(status, code, &problem.to_lowercase());
        if kind == Kind::Throttled {
            self.pause(asked_pause.or_else(|| suspension(&problem)));
        }
        Err((kind, problem))
    }

    fn take_turn(&self) -> Instant {
        let mut pace = self.pace.lock();
        let turn = pace.next_call_at.max(pace.paused_until).max(Instant::now());
        pace.next_call_at =
            turn + self.config.requests_per_second.map_or(Duration::ZERO, |rate| Duration::from_secs_f64(rate.recip()));
        turn
    }

    fn pause(&self, asked: Option<Duration>) {
        let (mut pace, now) = (self.pace.lock(), Instant::now());
        let own = pace.next_pause;
        // Calls that were in flight together count as one refusal.
        if pace.paused_until <= now {
            pace.next_pause = (2 * own).min(LONGEST_OWN_PAUSE);
        }
        pace.paused_until = pace.paused_until.max(now + asked.unwrap_or(own).min(LONGEST_PAUSE));
    }

    fn is_paused_for_long(&self) -> bool {
        self.pace.lock().paused_until > Instant::now() + LONGEST_WAIT
    }

    /// Providers quote the request back, so the parts of the URLs that could be a key are blanked.
    pub fn fault(&self, problem: impl Display) -> Fault {
        let NodeConfig { url, solidity_url, ws, api_key, .. } = &self.config;
        let secrets = [Some(url), solidity_url.as_ref(), ws.as_ref()].into_iter().flatten().flat_map(|url| {
            let rest =
                [url.path(), url.query().unwrap_or_default()].into_iter().flat_map(|part| part.split(['/', '&', '=']));
            rest.chain([url.username()]).filter(|part| part.len() >= 6).chain(url.password())
        });
        let text =
            secrets.chain(api_key.as_deref()).fold(problem.to_string(), |text, secret| text.replace(secret, "***"));
        Fault::Retry(format!("{}: {}", self.label, text.chars().take(QUOTED_CHARS).collect::<String>()))
    }
}

/// Longer than what is quoted, so that a key is blanked before it could be cut in two.
fn start_of(body: &[u8]) -> String {
    String::from_utf8_lossy(&body[..body.len().min(8 * QUOTED_CHARS)]).into()
}

/// TronGrid names its pause in words.
fn suspension(text: &str) -> Option<Duration> {
    let digits = text.split_once("suspended for ")?.1.split(|symbol: char| !symbol.is_ascii_digit()).next()?;
    digits.parse().ok().map(Duration::from_secs)
}

/// Codes differ between providers, and do not tell a limit on range from one on rate.
fn classify(status: StatusCode, code: Option<i64>, text: &str) -> Kind {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
    let refusals = [
        "unsupported",
        "not supported",
        "not available",
        "not allowed",
        "not enabled",
        "whitelist",
        "disabled",
        "unavailable",
    ];
    if matches!(status.as_u16(), 402 | 429)
        || says(&[
            "rate limit",
            "too many requests",
            "capacity limit",
            "frequency limit",
            "lack of computing resources",
        ])
    {
        Kind::Throttled
    } else if code.is_some_and(|code| SOLANA_LAG_CODES.contains(&code)) && says(&["slot", "transaction"])
        || says(&["header not found", "unknown block", "beyond current head"])
    {
        Kind::Lagging
    } else if code == Some(METHOD_NOT_FOUND)
        || matches!(status.as_u16(), 405 | 501)
        || (text.contains("method") && says(&refusals))
        // BNB's public nodes say no more than this of a method that is off.
        || text.contains("\"limit exceeded\"")
    {
        Kind::Unsupported
    } else if code.is_none() && status.is_server_error() {
        Kind::Broken
    } else {
        Kind::Refused
    }
}
