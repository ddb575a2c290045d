use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    time::Duration,
};

use anyhow::{Context, anyhow};
use reqwest::{Method, Response};
use serde::Serialize;
use serde_json::Value;
use url::Url;

/// Calls a running stablepipe over HTTP.
pub struct Remote {
    pub url: String,
    client: reqwest::Client,
}

impl Remote {
    pub fn new(url: &str) -> anyhow::Result<Self> {
        let client = reqwest::Client::builder()
            .no_proxy()
            .connect_timeout(Duration::from_secs(10))
            .read_timeout(Duration::from_hours(1));
        Ok(Self { url: url.trim_end_matches('/').into(), client: client.build()? })
    }

    pub fn at(mut address: SocketAddr) -> anyhow::Result<Self> {
        if address.ip().is_unspecified() {
            address.set_ip(IpAddr::V4(Ipv4Addr::LOCALHOST));
        }
        Self::new(&format!("http://{address}"))
    }

    pub async fn post(&self, path: &str, key: &str, body: &impl Serialize) -> anyhow::Result<Value> {
        self.json(Method::POST, path, key, &serde_json::to_value(body)?).await
    }

    pub async fn json(&self, method: Method, path: &str, key: &str, fields: &Value) -> anyhow::Result<Value> {
        let response = self.call(method, path, key, fields).await?;
        response.json().await.with_context(|| format!("--url: {} is not stablepipe", self.url))
    }

    /// The `fields` of a GET go in its query, less those that are null.
    pub async fn call(&self, method: Method, path: &str, key: &str, fields: &Value) -> anyhow::Result<Response> {
        let mut url = Url::parse(&format!("{}{path}", self.url)).context("--url")?;
        let request = if method == Method::GET {
            for (name, value) in fields.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
                url.query_pairs_mut()
                    .append_pair(name, &value.as_str().map_or_else(|| value.to_string(), String::from));
            }
            self.client.get(url)
        } else {
            self.client.request(method, url).header("Idempotency-Key", rand::random::<u64>()).json(fields)
        };
        let sent = request.bearer_auth(key).send().await.map_err(reqwest::Error::without_url);
        let response = sent.with_context(|| {
            format!("--url: nothing answers at {}; start `stablepipe serve` or `stablepipe sandbox`", self.url)
        })?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let error: Value = response.json().await.unwrap_or_default();
        Err(anyhow!("{}", error["message"].as_str().map_or_else(|| format!("HTTP {status}"), String::from)))
    }
}

pub fn text(answer: &Value, field: &str) -> anyhow::Result<String> {
    answer[field].as_str().map(String::from).with_context(|| format!("an answer lacks its {field}"))
}
