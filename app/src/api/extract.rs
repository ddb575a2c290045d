//! Reads the parts of a request. A refusal is in the API's own form, and names the field.

use axum::{
    body::Bytes,
    extract::{FromRequest, FromRequestParts, Path, Request},
    http::{StatusCode, request::Parts},
};
use serde::de::DeserializeOwned;

use super::ApiError;

/// A JSON body of at most `MAX_KIB`.
pub struct Body<T, const MAX_KIB: usize = 48>(pub T);

impl<T: DeserializeOwned, S: Sync, const MAX_KIB: usize> FromRequest<S> for Body<T, MAX_KIB> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self, ApiError> {
        let bytes: Bytes = axum::body::to_bytes(request.into_body(), MAX_KIB << 10).await.map_err(|_| {
            ApiError::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                "too_large",
                format!("body: it is cut short or larger than {MAX_KIB} KiB"),
            )
        })?;
        // serde would also fill a struct from an array, by position.
        if !bytes.trim_ascii_start().starts_with(b"{") {
            return Err(ApiError::invalid("body", "it must be a JSON object"));
        }
        let mut json = serde_json::Deserializer::from_slice(&bytes);
        let not_json =
            |error: &serde_json::Error| ApiError::invalid("body", format_args!("it is not valid JSON: {error}"));
        let value = serde_path_to_error::deserialize(&mut json).map_err(|error| match error.path().iter().next() {
            _ if !error.inner().is_data() => not_json(error.inner()),
            Some(_) => ApiError::invalid(error.path(), error.inner()),
            None => ApiError::invalid("body", error.inner()),
        })?;
        json.end().map_err(|error| not_json(&error))?;
        Ok(Self(value))
    }
}

pub struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        query.map(|query| Self(query.0)).map_err(|error| ApiError::invalid("query", error.body_text()))
    }
}

/// The `{id}` in the path.
pub struct Id(pub String);

impl<S: Send + Sync> FromRequestParts<S> for Id {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let id = Path::from_request_parts(parts, state).await;
        id.map(|id| Self(id.0)).map_err(|error| ApiError::invalid("id", error.body_text()))
    }
}

/// Bounds text that we store.
pub fn check_length(field: impl std::fmt::Display, text: Option<&str>, most_bytes: usize) -> Result<(), ApiError> {
    match text {
        Some(text) if text.len() > most_bytes => {
            Err(ApiError::invalid(field, format_args!("it is longer than {most_bytes} bytes")))
        }
        _ => Ok(()),
    }
}
