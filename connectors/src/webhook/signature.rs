//! The StableOps signature: an HMAC-SHA256 of the time, a dot and the body, keyed with the whole secret.

use base64::{Engine, prelude::BASE64_STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

pub const HEADER: &str = "X-Product-Signature";

const TOLERANCE_SECONDS: u64 = 300;

pub fn new_secret() -> String {
    format!("whsec_{}", BASE64_STANDARD.encode(rand::random::<[u8; 24]>()))
}

/// The header's value, with one signature per secret.
pub fn sign(secrets: &[&[u8]], seconds: i64, body: &[u8]) -> String {
    let signatures = secrets.iter().map(|secret| const_hex::encode(mac(secret, seconds, body).finalize().into_bytes()));
    signatures.fold(format!("t={seconds}"), |header, signature| header + ",v1=" + &signature)
}

pub fn verify(secret: &[u8], header: &str, body: &[u8], now_seconds: i64) -> bool {
    let values = |name| header.split(',').filter_map(move |part| part.trim().strip_prefix(name));
    let Some(seconds) = values("t=").next().and_then(|text| text.parse::<i64>().ok()) else { return false };
    let mut signatures = values("v1=").filter_map(|hex| const_hex::decode(hex).ok());
    seconds.abs_diff(now_seconds) <= TOLERANCE_SECONDS
        && signatures.any(|signature| mac(secret, seconds, body).verify_slice(&signature).is_ok())
}

fn mac(secret: &[u8], seconds: i64, body: &[u8]) -> Hmac<Sha256> {
    let mac = Hmac::<Sha256>::new_from_slice(secret).expect("HMAC takes a key of any length");
    mac.chain_update(format!("{seconds}.")).chain_update(body)
}
