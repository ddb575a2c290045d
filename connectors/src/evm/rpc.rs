//! JSON-RPC to one node. Its URL may carry a key, so errors call the node by its place in the configuration.

use std::{fmt::Display, time::Duration};

use reqwest::StatusCode;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json, value::RawValue};
use stablepipe_pipeline::Fault;
use url::{Host, Url};

use crate::describe;

const CALL_TIMEOUT: Duration = Duration::from_secs(15);
const METHOD_NOT_FOUND: i64 = -32601;
const QUOTED_CHARS: usize = 300;

pub struct Rpc {
    label: String,
    url: Url,
    client: reqwest::Client,
}

pub struct RpcError {
    fault: Fault,
    /// The node does not offer the method.
    pub is_unsupported: bool,
}

impl From<RpcError> for Fault {
    fn from(error: RpcError) -> Self {
        error.fault
    }
}

#[derive(Deserialize)]
struct Reply<'a> {
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    error: Option<Value>,
}

impl Rpc {
    pub fn new(label: String, url: &Url) -> Result<Self, Fault> {
        if !matches!(url.scheme(), "http" | "https") {
            return Err(Fault::Halt(format!("{label}: use an http or https URL")));
        }
        let is_local = match url.host() {
            Some(Host::Ipv4(ip)) => ip.is_loopback(),
            Some(Host::Ipv6(ip)) => ip.is_loopback(),
            host => host == Some(Host::Domain("localhost")),
        };
        let builder = reqwest::Client::builder().timeout(CALL_TIMEOUT).referer(false);
        let client = if is_local { builder.no_proxy() } else { builder }.build();
        let client = client.map_err(|error| Fault::Halt(format!("{label}: {}", describe(error))))?;
        Ok(Self { label, url: url.clone(), client })
    }

    pub async fn call<T: DeserializeOwned>(&self, method: &'static str, params: Value) -> Result<T, RpcError> {
        metrics::counter!("stablepipe_rpc_calls_total", "node" => self.label.clone(), "method" => method).increment(1);
        let failed = |problem: &dyn Display| RpcError {
            fault: self.fault(format_args!("{method} failed: {problem}")),
            is_unsupported: false,
        };
        let unreachable = |error| failed(&format_args!("{}; check the URL and that the node is up", describe(error)));
        let request = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
        let response = self.client.post(self.url.clone()).json(&request).send().await.map_err(unreachable)?;
        let status = response.status();
        let body = response.bytes().await.map_err(unreachable)?;
        match serde_json::from_slice(&body) {
            Ok(Reply { error: Some(error), .. }) => {
                Err(RpcError { is_unsupported: is_unsupported(&error), ..failed(&error) })
            }
            Ok(Reply { result, .. }) if status.is_success() => {
                serde_json::from_str(result.map_or("null", RawValue::get)).map_err(|error| failed(&error))
            }
            _ => Err(RpcError {
                is_unsupported: matches!(status, StatusCode::METHOD_NOT_ALLOWED | StatusCode::NOT_IMPLEMENTED),
                ..failed(&format_args!("HTTP {status}: {}", String::from_utf8_lossy(&body)))
            }),
        }
    }

    /// Providers quote the request back, so the parts of the URL that could be a key are blanked.
    pub fn fault(&self, problem: impl Display) -> Fault {
        let url = &self.url;
        let rest =
            [url.path(), url.query().unwrap_or_default()].into_iter().flat_map(|part| part.split(['/', '&', '=']));
        let secrets = rest.chain([url.username()]).filter(|part| part.len() >= 6).chain(url.password());
        let text = secrets.fold(problem.to_string(), |text, secret| text.replace(secret, "***"));
        Fault::Retry(format!("{}: {}", self.label, text.chars().take(QUOTED_CHARS).collect::<String>()))
    }
}

/// Providers that keep a method off a plan use codes of their own, but they all speak of the method.
fn is_unsupported(error: &Value) -> bool {
    let text = error.to_string().to_lowercase();
    let refusals =
        ["unsupported", "not supported", "not available", "not allowed", "not enabled", "whitelist", "disabled"];
    error["code"] == METHOD_NOT_FOUND
        || (text.contains("method") && refusals.iter().any(|refusal| text.contains(refusal)))
}
