//! The public way in and out of the engine. Fields stay text here: the engine checks them, for HTTP and Kafka alike.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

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
        RefundTooLarge = "refund_too_large",
    }
}

impl Refusal {
    pub fn not_found(what: &str) -> Self {
        Self::new(RefusalCode::NotFound, format!("no {what} has this id"))
    }

    pub fn key_reused() -> Self {
        Self::new(RefusalCode::IdempotencyKeyReused, "idempotency key reused with different request body")
    }

    pub fn wrong_status(message: impl Into<String>) -> Self {
        Self::new(RefusalCode::WrongStatus, message)
    }

    pub fn new(code: RefusalCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    pub fn invalid(field: &str, problem: impl std::fmt::Display) -> Self {
        Self::new(RefusalCode::InvalidRequest, format!("{field}: {problem}"))
    }
}

impl Command {
    /// The same shape in plain JSON, where a time may be RFC 3339 and metadata an object.
    pub fn from_json(json: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Loose<'a> {
            #[serde(borrow)]
            create: Option<BTreeMap<String, &'a RawValue>>,
        }
        let mut command: Value =
            serde_json::from_slice(json).map_err(|error| format!("it is not valid JSON: {error}"))?;
        if let Some(create) = command.get_mut("create").and_then(Value::as_object_mut) {
            create.entry("amount_mode").or_insert(AmountMode::Exact.as_str().into());
            if let Some(Value::String(time)) = create.get("expires_at") {
                let time: Timestamp = time.parse().map_err(|problem| format!("create.expires_at: {problem}"))?;
                create.insert("expires_at".into(), time.0.into());
            }
            // From the text, as a parsed number may have lost digits.
            let raw = serde_json::from_slice::<Loose>(json).ok().and_then(|loose| loose.create?.remove("metadata"));
            if let Some(raw) = raw.filter(|raw| raw.get().starts_with('{')) {
                create.insert("metadata".into(), raw.get().into());
            }
        }
        serde_path_to_error::deserialize(command).map_err(|error| error.to_string())
    }
}
