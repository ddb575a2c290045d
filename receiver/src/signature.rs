//! One secret signs each request twice: in StableOps' scheme, and in that of Standard Webhooks.

use std::time::UNIX_EPOCH;

use base64::{Engine, prelude::BASE64_STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

pub const HEADER: &str = "X-Product-Signature";
pub const TOLERANCE_SECONDS: u64 = 300;

const PREFIX: &str = "whsec_";

pub fn secret_from(random: &[u8]) -> String {
    format!("{PREFIX}{}", BASE64_STANDARD.encode(random))
}

pub fn now_seconds() -> i64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as i64
}

/// Every header that a signed request carries, with one signature per secret in each scheme.
pub fn headers(secrets: &[&str], event_id: &str, seconds: i64, body: &[u8]) -> [(&'static str, String); 6] {
    let (mut stableops, mut standard) = (format!("t={seconds}"), Vec::new());
    for secret in secrets {
        stableops += ",v1=";
        stableops += &const_hex::encode(stableops_mac(secret, seconds, body).finalize().into_bytes());
        // Here the key is the decoded secret, where StableOps takes the whole text.
        if let Ok(key) = BASE64_STANDARD.decode(secret.trim_start_matches(PREFIX)) {
            let mac = mac(&key, &format!("{event_id}.{seconds}."), body);
            standard.push(format!("v1,{}", BASE64_STANDARD.encode(mac.finalize().into_bytes())));
        }
    }
    [
        ("Content-Type", "application/json".into()),
        (HEADER, stableops),
        ("X-Event-Id", event_id.into()),
        ("webhook-id", event_id.into()),
        ("webhook-timestamp", seconds.to_string()),
        ("webhook-signature", standard.join(" ")),
    ]
}

/// Checks the value of [`HEADER`].
pub fn verify(secret: &str, header: &str, body: &[u8], now_seconds: i64) -> bool {
    let values = |name| header.split(',').filter_map(move |part| part.trim().strip_prefix(name));
    let Some(seconds) = values("t=").next().and_then(|text| text.parse::<i64>().ok()) else { return false };
    let expected = stableops_mac(secret, seconds, body);
    let mut signatures = values("v1=").filter_map(|hex| const_hex::decode(hex).ok());
    !secret.is_empty()
        && seconds.abs_diff(now_seconds) <= TOLERANCE_SECONDS
        && signatures.any(|signature| expected.clone().verify_slice(&signature).is_ok())
}

fn stableops_mac(secret: &str, seconds: i64, body: &[u8]) -> Hmac<Sha256> {
    mac(secret.as_bytes(), &format!("{seconds}."), body)
}

fn mac(key: &[u8], prefix: &str, body: &[u8]) -> Hmac<Sha256> {
    Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length").chain_update(prefix).chain_update(body)
}
