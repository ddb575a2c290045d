//! Reads the parts of a request. A refusal is in the API's own form, and names the field.

use aide::{
    OperationInput,
    generate::GenContext,
    openapi::Operation,
    operation::{ParamLocation, add_parameters, parameters_from_schema},
};
use axum::{
    body::{Bytes, HttpBody},
    extract::{FromRequest, FromRequestParts, Path, Request},
    http::{HeaderValue, StatusCode, header::CONNECTION, request::Parts},
    middleware::Next,
    response::{IntoResponse, Response},
};
use schemars::JsonSchema;
use serde::{Deserialize, de::DeserializeOwned};

use stablepipe_pipeline::{chains::parse_address, xpub::looks_secret};

use stablepipe_schemas::Timestamp;

use super::ApiError;

pub const SECRET_REFUSAL: &str = "this looks like a private key or a seed phrase, which stablepipe never takes";

const USUAL_KIB: usize = 48;

/// A connection whose request was not read to its end is closed without notice, and the client's next call on it
/// fails. So read a body of the usual size before any route can refuse it, and give notice for a larger one.
pub async fn read_ahead(request: Request, next: Next) -> Response {
    let (parts, body) = request.into_parts();
    if body.size_hint().upper().is_some_and(|bytes| bytes <= (USUAL_KIB << 10) as u64) {
        return match axum::body::to_bytes(body, USUAL_KIB << 10).await {
            Ok(bytes) => next.run(Request::from_parts(parts, bytes.into())).await,
            Err(_) => ApiError::invalid("body", "it is cut short").into_response(),
        };
    }
    let mut response = next.run(Request::from_parts(parts, body)).await;
    if !response.status().is_success() {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

/// A JSON body of at most `MAX_KIB`.
pub struct Body<T, const MAX_KIB: usize = USUAL_KIB>(pub T);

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
        // The SDKs send none where every field is optional.
        let bytes = if bytes.is_empty() { Bytes::from_static(b"{}") } else { bytes };
        // serde would also fill a struct from an array, by position.
        if !bytes.trim_ascii_start().starts_with(b"{") {
            return Err(ApiError::invalid("body", "it must be a JSON object"));
        }
        let mut json = serde_json::Deserializer::from_slice(&bytes);
        let not_json =
            |error: &serde_json::Error| ApiError::invalid("body", format_args!("it is not valid JSON: {error}"));
        let value = serde_path_to_error::deserialize(&mut json).map_err(|error| match error.path().iter().next() {
            _ if !error.inner().is_data() => not_json(error.inner()),
            // The error would quote it.
            _ if looks_secret(&error.to_string()) => ApiError::invalid("body", SECRET_REFUSAL),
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

/// The `Idempotency-Key` header.
pub struct IdempotencyKey(pub Option<String>);

impl IdempotencyKey {
    pub fn required(self) -> Result<String, ApiError> {
        self.0.ok_or_else(|| {
            ApiError::invalid("Idempotency-Key", "this header is required; the merchant_order_id will do")
        })
    }
}

impl<S: Sync> FromRequestParts<S> for IdempotencyKey {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let key =
            parts.headers.get("idempotency-key").map(|key| String::from_utf8(key.as_bytes().to_vec())).transpose();
        let key = key.map_err(|_| ApiError::invalid("Idempotency-Key", "it must be UTF-8"))?;
        check_length("Idempotency-Key", key.as_deref(), 1024)?;
        Ok(Self(key))
    }
}

impl<T: JsonSchema, const MAX_KIB: usize> OperationInput for Body<T, MAX_KIB> {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        axum::Json::<T>::operation_input(context, operation);
    }
}

impl<T: JsonSchema> OperationInput for Query<T> {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        document::<T>(ParamLocation::Query, context, operation);
    }
}

impl OperationInput for Id {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        #[derive(Deserialize, JsonSchema)]
        #[expect(dead_code)]
        struct Named {
            id: String,
        }
        document_path::<Named>(context, operation);
    }
}

impl OperationInput for IdempotencyKey {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        #[derive(Deserialize, JsonSchema)]
        #[expect(dead_code)]
        struct Named {
            /// The same key and body give the original answer.
            #[serde(rename = "Idempotency-Key")]
            key: Option<String>,
        }
        document::<Named>(ParamLocation::Header, context, operation);
    }
}

pub fn document_path<T: JsonSchema>(context: &mut GenContext, operation: &mut Operation) {
    document::<T>(ParamLocation::Path, context, operation);
}

fn document<T: JsonSchema>(location: ParamLocation, context: &mut GenContext, operation: &mut Operation) {
    let schema = context.schema.subschema_for::<T>();
    let parameters = parameters_from_schema(context, schema, location);
    add_parameters(context, operation, parameters);
}

/// The engine checks it too, but by then a private key that was pasted in its place would be in a topic.
pub fn check_address(field: &str, text: &str) -> Result<(), ApiError> {
    parse_address(text).map(drop).map_err(|problem| ApiError::invalid(field, problem))
}

pub fn parse_time(field: &str, text: &str) -> Result<Timestamp, ApiError> {
    text.parse().map_err(|problem| ApiError::invalid(field, problem))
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
