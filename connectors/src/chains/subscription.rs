//! A WebSocket that only wakes the poll. Nothing that it says is believed, so losing it loses nothing.

use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::{sync::Notify, time::timeout};
use tokio_tungstenite::{connect_async, tungstenite::Message};
use url::Url;

use super::transport::Transport;

const LONGEST_SILENCE: Duration = Duration::from_mins(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub async fn ring(transport: &Transport, method: &str, params: Value, bell: &Notify) {
    let Some(url) = &transport.config.ws else { return };
    let request = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }).to_string();
    let mut pause = Duration::ZERO;
    loop {
        let heard = || {
            pause = Duration::ZERO;
            bell.notify_one();
        };
        let Err(error) = listen(url, &request, transport.config.timeout, heard).await;
        if pause.is_zero() {
            tracing::warn!("polling until the WebSocket is back: {}", transport.fault(error));
        }
        pause = (2 * pause).clamp(Duration::from_secs(1), LONGEST_PAUSE);
        tokio::time::sleep(pause).await;
    }
}

async fn listen(
    url: &Url,
    request: &str,
    patience: Duration,
    mut heard: impl FnMut(),
) -> anyhow::Result<std::convert::Infallible> {
    let (mut socket, _) = timeout(patience, connect_async(url.as_str())).await??;
    socket.send(Message::text(request)).await?;
    while let Some(message) = timeout(LONGEST_SILENCE, socket.next()).await? {
        if let Message::Text(_) | Message::Binary(_) = message? {
            heard();
        }
    }
    anyhow::bail!("the node closed it")
}
