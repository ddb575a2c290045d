//! Who is calling. A key fixes both the org and the environment.

use std::{sync::Arc, time::Instant};

use axum::{
    extract::FromRequestParts,
    http::{StatusCode, header::AUTHORIZATION, request::Parts},
};
use sha2::{Digest, Sha256};
use stablepipe_schemas::Tenant;
use subtle::ConstantTimeEq;

use super::{Api, ApiError};

pub struct Merchant(pub Tenant);

pub struct Admin;

/// Keys are long and random, so a plain digest is as hard to reverse as a slow one.
pub fn digest(key: &str) -> String {
    const_hex::encode(Sha256::digest(key))
}

impl FromRequestParts<Arc<Api>> for Merchant {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, ApiError> {
        let digest = digest(bearer(parts)?);
        if let Some(tenant) = api.directory.tenant_of_key(&digest) {
            return Ok(Self(tenant));
        }
        // Another process may have made the key a moment ago.
        let now = Instant::now();
        api.in_directory(move |directory| directory.catch_up(now)).await?;
        api.directory
            .tenant_of_key(&digest)
            .map(Self)
            .ok_or_else(|| unauthorized("this is not an API key of this server"))
    }
}

impl FromRequestParts<Arc<Api>> for Admin {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, ApiError> {
        let is_right = digest(bearer(parts)?).as_bytes().ct_eq(digest(&api.admin_token).as_bytes());
        bool::from(is_right).then_some(Self).ok_or_else(|| unauthorized("this route needs the admin token"))
    }
}

fn bearer(parts: &Parts) -> Result<&str, ApiError> {
    let header = parts.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let token = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
    token.ok_or_else(|| unauthorized("send the header `Authorization: Bearer KEY`"))
}

fn unauthorized(problem: &str) -> ApiError {
    ApiError::new(StatusCode::UNAUTHORIZED, "unauthorized", format!("Authorization: {problem}"))
}
