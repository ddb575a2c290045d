use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    time::Duration,
};

use anyhow::{Context, ensure};
use serde::Serialize;
use serde_json::Value;

/// Calls a sandbox over HTTP, as a merchant would.
pub struct Remote {
    pub url: String,
    client: reqwest::Client,
}

impl Remote {
    pub fn new(url: &str) -> anyhow::Result<Self> {
        let client = reqwest::Client::builder().no_proxy().timeout(Duration::from_secs(30)).build()?;
        Ok(Self { url: url.trim_end_matches('/').into(), client })
    }

    pub fn at(mut address: SocketAddr) -> anyhow::Result<Self> {
        if address.ip().is_unspecified() {
            address.set_ip(IpAddr::V4(Ipv4Addr::LOCALHOST));
        }
        Self::new(&format!("http://{address}"))
    }

    pub async fn post(&self, path: &str, key: &str, body: &impl Serialize) -> anyhow::Result<Value> {
        let request = self.client.post(format!("{}{path}", self.url)).bearer_auth(key).json(body);
        let sent = request.header("Idempotency-Key", rand::random::<u64>()).send().await;
        let response = sent.with_context(|| {
            format!("--url: no sandbox answers at {}; start one with `stablepipe sandbox`", self.url)
        })?;
        let status = response.status();
        let answer: Value = response.json().await.with_context(|| format!("--url: {} is not a sandbox", self.url))?;
        ensure!(status.is_success(), "{}", answer["message"].as_str().unwrap_or(status.as_str()));
        Ok(answer)
    }
}
