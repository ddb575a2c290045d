use std::fmt::Display;

use axum::{
    Json,
    http::{StatusCode, header::RETRY_AFTER},
    response::{IntoResponse, Response},
};
use serde_json::json;
use stablepipe_pipeline::Fault;
use stablepipe_schemas::{Refusal, RefusalCode};

#[derive(Debug)]
pub struct ApiError {
    status: StatusCode,
    code: &'static str,
    message: String,
}

impl ApiError {
    pub fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        Self { status, code, message: message.into() }
    }

    pub fn invalid(field: impl Display, problem: impl Display) -> Self {
        Refusal::invalid(&field.to_string(), problem).into()
    }

    pub fn wrong_answer() -> Self {
        Fault::Halt("the engine's answer does not fit the request".into()).into()
    }
}

impl From<Refusal> for ApiError {
    fn from(Refusal { code, message }: Refusal) -> Self {
        use RefusalCode::*;
        let status = match code {
            InvalidRequest => StatusCode::BAD_REQUEST,
            NotFound => StatusCode::NOT_FOUND,
            IdempotencyKeyReused | MerchantOrderIdUsed | NoAvailableAddress | AddressOwned | WrongStatus => {
                StatusCode::CONFLICT
            }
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

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let Self { status, code, message } = self;
        let body = json!({ "statusCode": status.as_u16(), "error": status.canonical_reason(), "code": code, "message": message });
        let retry_after = (status == StatusCode::SERVICE_UNAVAILABLE).then_some([(RETRY_AFTER, "1")]);
        (status, retry_after, Json(body)).into_response()
    }
}
