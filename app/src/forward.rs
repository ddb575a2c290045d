use std::time::Duration;

use reqwest::{StatusCode, redirect::Policy};
use stablepipe_receiver::signature;
use url::Url;

/// Posts events to a receiver that the person at this terminal named, so no address is refused.
pub struct Forwarder {
    client: reqwest::Client,
    url: Url,
    pub secret: String,
}

impl Forwarder {
    pub fn new(url: Url, secret: String) -> anyhow::Result<Self> {
        anyhow::ensure!(matches!(url.scheme(), "http" | "https"), "{url}: the URL must start with http:// or https://");
        let client = reqwest::Client::builder().no_proxy().redirect(Policy::none()).timeout(Duration::from_secs(15));
        Ok(Self { client: client.build()?, url, secret })
    }

    pub async fn post(&self, event_id: &str, body: &[u8]) -> anyhow::Result<StatusCode> {
        self.post_with(&signature::headers(&[&self.secret], event_id, signature::now_seconds(), body), body).await
    }

    pub async fn post_with(&self, headers: &[(&str, String)], body: &[u8]) -> anyhow::Result<StatusCode> {
        let request = self.client.post(self.url.clone()).body(body.to_vec());
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, value));
        Ok(request.send().await?.status())
    }
}
