use std::marker::PhantomData;

use aide::{OperationOutput, generate::GenContext, openapi};
use axum::{
    Json,
    http::{HeaderValue, StatusCode, header::CACHE_CONTROL},
    response::{IntoResponse, Response},
};
use schemars::JsonSchema;
use serde::Serialize;

use super::ApiError;

pub type Found<T> = Result<Reply<T, 200>, ApiError>;
pub type Created<T> = Result<Reply<T, 201>, ApiError>;

/// JSON that is already written, so that it could borrow. `T` tells the OpenAPI document its shape.
pub struct Reply<T, const STATUS: u16>(Response, PhantomData<fn() -> T>);

pub fn reply<T, const STATUS: u16>(view: impl Serialize) -> Result<Reply<T, STATUS>, ApiError> {
    let status = StatusCode::from_u16(STATUS).expect("it is 200 or 201");
    // A proxy does not know that a checkout's secret is a credential.
    Ok(Reply(
        (status, [(CACHE_CONTROL, HeaderValue::from_static("no-store"))], Json(view)).into_response(),
        PhantomData,
    ))
}

impl<T, const STATUS: u16> IntoResponse for Reply<T, STATUS> {
    fn into_response(self) -> Response {
        self.0
    }
}

impl<T: JsonSchema, const STATUS: u16> OperationOutput for Reply<T, STATUS> {
    type Inner = T;

    fn inferred_responses(
        context: &mut GenContext,
        operation: &mut openapi::Operation,
    ) -> Vec<(Option<u16>, openapi::Response)> {
        Json::<T>::operation_response(context, operation).map(|response| (Some(STATUS), response)).into_iter().collect()
    }
}

/// For an answer that is not JSON.
pub fn documented_as(description: &str, content_types: &[&str]) -> Vec<(Option<u16>, openapi::Response)> {
    let content = content_types.iter().map(|kind| (kind.to_string(), Default::default())).collect();
    vec![(Some(200), openapi::Response { description: description.into(), content, ..Default::default() })]
}
