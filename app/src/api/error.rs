use std::{fmt::Display, time::Duration};

use axum::{
    Json,
    http::{StatusCode, header::RETRY_AFTER},
    response::{IntoResponse, Response},
};
use schemars::JsonSchema;
use serde::Serialize;
use stablepipe_pipeline::Fault;
use stablepipe_schemas::{Refusal, RefusalCode};

#[derive(Debug)]
pub struct ApiError {
    status: StatusCode,
    code: &'static str,
    message: String,
    retry_after: Option<Duration>,
}

impl ApiError {
    pub fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        let retry_after = (status == StatusCode::SERVICE_UNAVAILABLE).then_some(Duration::ZERO);
        Self { status, code, message: message.into(), retry_after }
    }

    pub fn too_many(message: &str, wait: Duration) -> Self {
        Self { retry_after: Some(wait), ..Self::new(StatusCode::TOO_MANY_REQUESTS, "too_many_requests", message) }
    }

    pub fn invalid(field: impl Display, problem: impl Display) -> Self {
        Refusal::invalid(&field.to_string(), problem).into()
    }

    pub fn for_operator(fault: Fault) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", fault.to_string())
    }

    /// Unlike other faults, the caller is told of it, as the cure may be theirs: another range, or a later try.
    pub fn node(fault: Fault) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "node_failed", fault.to_string())
    }
}

impl From<Refusal> for ApiError {
    fn from(Refusal { code, message }: Refusal) -> Self {
        use RefusalCode::*;
        let status = match code {
            InvalidRequest => StatusCode::BAD_REQUEST,
            NotFound => StatusCode::NOT_FOUND,
            IdempotencyKeyReused | MerchantOrderIdUsed | NoAvailableAddress | AddressOwned | WrongStatus
            | RefundTooLarge => StatusCode::CONFLICT,
        };
        Self::new(status, code.as_str(), message)
    }
}

/// The cause goes to the operator's log, not to the merchant.
impl From<Fault> for ApiError {
    fn from(fault: Fault) -> Self {
        tracing::warn!("a request failed: {fault}");
        match fault {
            Fault::Retry(_) => {
                let message =
                    "stablepipe could not finish this in time, and it may yet take effect; send the same request again";
                Self::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", message)
            }
            Fault::Halt(_) => {
                Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", "the server's log has the cause")
            }
        }
    }
}

#[derive(JsonSchema, Serialize)]
#[serde(rename = "Error")]
pub struct ErrorBody {
    #[serde(rename = "statusCode")]
    status: u16,
    error: &'static str,
    code: &'static str,
    message: String,
}

/// Every operation gets the error as its default response.
impl aide::OperationOutput for ApiError {
    type Inner = ErrorBody;
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let Self { status, code, message, retry_after } = self;
        let body =
            ErrorBody { status: status.as_u16(), error: status.canonical_reason().unwrap_or_default(), code, message };
        let retry_after = retry_after.map(|wait| [(RETRY_AFTER, wait.as_secs() + 1)]);
        (status, retry_after, Json(body)).into_response()
    }
}
