//! Who is calling. A key fixes both the org and the environment.

use std::sync::Arc;

use axum::{
    extract::FromRequestParts,
    http::{StatusCode, header::AUTHORIZATION, request::Parts},
};
use sha2::{Digest, Sha256};
use stablepipe_schemas::{ApiKey, Tenant};
use subtle::ConstantTimeEq;

use super::{Api, ApiError};

pub struct Merchant(pub Tenant);

/// The key itself.
pub struct Caller(pub Arc<ApiKey>);

pub struct Admin;

impl aide::OperationInput for Merchant {}

impl aide::OperationInput for Caller {}

impl aide::OperationInput for Admin {}

/// Keys are long and random, so a plain digest is as hard to reverse as a slow one.
pub fn digest(key: &str) -> String {
    const_hex::encode(Sha256::digest(key))
}

impl FromRequestParts<Arc<Api>> for Merchant {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, ApiError> {
        Ok(Self(Caller::from_request_parts(parts, api).await?.0.tenant()))
    }
}

impl FromRequestParts<Arc<Api>> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, ApiError> {
        let digest = digest(bearer(parts)?);
        if api.directory.key(&digest).is_none() {
            // Another process may have made the key a moment ago.
            api.refresh_directory().await?;
        }
        match api.directory.key(&digest) {
            None => Err(unauthorized("this is not an API key of this server")),
            Some(key) if key.revoked_at.is_some() => Err(unauthorized("this key was revoked")),
            // The balance check is a POST that only reads.
            Some(key) if key.read_only && !parts.method.is_safe() && parts.uri.path() != super::CHECK_ROUTE => {
                Err(ApiError::new(StatusCode::FORBIDDEN, "read_only", "Authorization: this key may only read"))
            }
            Some(key) => Ok(Self(key)),
        }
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
