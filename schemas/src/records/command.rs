//! The public way in and out of the engine. Fields stay text here: the engine checks them, for HTTP and Kafka alike.

use serde::{Deserialize, Serialize};

use crate::{AcceptedAsset, Name, Order, Timestamp, text::text_enum};

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Command {
    pub request_id: String,
    pub org: Name,
    pub env: Name,
    pub create: Option<CreateOrder>,
    pub cancel: Option<CancelOrder>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct CreateOrder {
    pub merchant_order_id: String,
    pub idempotency_key: Option<String>,
    pub amount: Name,
    pub amount_mode: Name,
    pub accepted_assets: Vec<AcceptedAsset>,
    pub expires_at: Timestamp,
    pub metadata: Option<String>,
    pub address: Option<String>,
}

text_enum! {
    AmountMode {
        Exact = "exact",
        /// May add less than a cent, to be unique on a shared address.
        Auto = "auto",
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct CancelOrder {
    pub id: String,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Reply {
    pub request_id: String,
    pub org: Name,
    pub env: Name,
    pub order: Option<Order>,
    pub refusal: Option<Refusal>,
}

/// Why a request changed nothing.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Refusal {
    pub code: RefusalCode,
    pub message: String,
}

text_enum! {
    RefusalCode {
        InvalidRequest = "invalid_request",
        NotFound = "not_found",
        IdempotencyKeyReused = "idempotency_key_reused",
        MerchantOrderIdUsed = "merchant_order_id_used",
        NoAvailableAddress = "no_available_address",
        AddressOwned = "address_owned",
        WrongStatus = "wrong_status",
    }
}

impl Refusal {
    pub fn new(code: RefusalCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    pub fn invalid(field: &str, problem: impl std::fmt::Display) -> Self {
        Self::new(RefusalCode::InvalidRequest, format!("{field}: {problem}"))
    }
}
