//! Requests that only stablepipe itself makes. They have their own topics, so that ACLs can keep others out.
//! The types that have a JSON schema are also the bodies of the API's routes.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use crate::{tenant::has_tenant, *};

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Request {
    pub request_id: String,
    pub org: Name,
    pub env: Env,
    #[serde(with = "as_json")]
    pub action: Action,
}

has_tenant!(Request);

impl Request {
    /// One whose answer nobody waits for.
    pub fn unawaited(tenant: &Tenant, action: Action) -> Self {
        Self { request_id: String::new(), org: tenant.org.clone(), env: tenant.env, action }
    }
}

/// Ids stay text: one that is malformed is just as unknown as any other.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub enum Action {
    /// Goes through control, which claims the addresses.
    ImportAddresses(ImportAddresses),
    /// Control turns it into an import.
    DeriveAddresses {
        source: XpubSource,
        count: u32,
        is_refill: bool,
    },
    /// A command that was sent to another shard, with its own time.
    Forward {
        command: Command,
        at: Timestamp,
    },
    /// A command that names a new address. It goes through control, which claims the address.
    ClaimFor {
        command: Command,
        at: Timestamp,
        address: Address,
        /// Set by control.
        refusal: Option<Refusal>,
    },
    UpdateAddress(String, AddressPatch),
    ListAddresses {
        chain: Option<Name>,
        statuses: Vec<AddressStatus>,
        offset: usize,
        limit: usize,
    },
    GetPools,
    GetCounters,
    GetProgress(Name),
    GetOrder(String),
    GetTransfer(String),
    GetException(String),
    GetRefund(String),
    GetLink(String),
    ExpireOrder(String),
    Resolve(String, Resolve),
    UpdatePolicy(PolicyPatch),
    CreateRefund(RefundId, NewRefund),
    SubmitRefund {
        id: String,
        tx_hash: String,
    },
    CancelRefund(String),
    JudgeRefund(RefundId, RefundEvidence),
    Rescan {
        chain: Name,
        block: BlockHeader,
        movements: Vec<Movement>,
    },
    CreateCheckout(CreateOrder, Checkout),
    CreateLink(LinkId, NewLink),
    UpdateLink(String, LinkPatch),
    OpenLink {
        id: String,
        idempotency_key: String,
        payer: Option<Payer>,
        /// Anyone may have asked, so it must leave the merchant addresses of its own.
        is_public: bool,
    },
    CreateEndpoint(Endpoint),
    ChangeEndpoint(String, EndpointChange),
    /// With `after`, only if the endpoint has had just that many replays.
    Replay {
        endpoint: EndpointId,
        subjects: Vec<ReplaySubject>,
        after: Option<i64>,
    },
    ReportDeadLetter(DeliveryReport),
    /// For all of the shard's tenants.
    RestAddresses {
        until: Timestamp,
    },
    /// What the shard has asked of control may have been lost.
    GiveUpOnControl,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub enum EndpointChange {
    Describe {
        #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
        description: Option<Option<String>>,
        types: Option<Vec<EventType>>,
        redact_metadata: Option<bool>,
    },
    Rotate {
        sealed: Vec<u8>,
        overlap: std::time::Duration,
    },
    /// With `since`, only if it was not enabled again after that.
    Disable {
        reason: DisabledReason,
        since: Option<Timestamp>,
    },
    /// Each secret as it is sealed now, and as it is to be.
    Reseal(Vec<(Vec<u8>, Vec<u8>)>),
    Enable,
    Delete,
}

/// The JSON of a `Result<T, Refusal>`, where the action says what `T` is.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Answer {
    pub outcome: String,
}

impl Answer {
    pub fn new(outcome: Result<&impl Serialize, Refusal>) -> Self {
        Self { outcome: serde_json::to_string(&outcome).expect("answers have only string keys") }
    }

    pub fn open<T: serde::de::DeserializeOwned>(&self) -> serde_json::Result<Result<T, Refusal>> {
        serde_json::from_str(&self.outcome)
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct ImportAddresses {
    pub mode: AddressMode,
    pub addresses: Vec<NewAddress>,
    /// Where they were derived from.
    pub source: Option<XpubSource>,
    pub is_refill: bool,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct NewAddress {
    pub chain: Name,
    pub address: Address,
    pub label: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct AddressPatch {
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub label: Option<Option<String>>,
    pub mode: Option<AddressMode>,
    pub status: Option<AddressStatus>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct Resolve {
    pub resolution: ResolutionKind,
    /// Who decided.
    pub by: String,
    pub note: Option<String>,
    /// The order that an accepted transfer pays, if it is not the one that it is tied to.
    pub payment_order_id: Option<String>,
    /// Further exceptions to resolve in the same step.
    #[serde(default)]
    pub with: Vec<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct PolicyPatch {
    pub accept_late: Option<bool>,
    pub accept_overpaid: Option<bool>,
}

/// It names an order or an exception.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct NewRefund {
    pub payment_order_id: Option<String>,
    pub exception_id: Option<String>,
    pub amount: Amount,
    pub destination_address: String,
}

/// What a node says of a refund's transaction.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub enum RefundEvidence {
    /// It is in a final block, with these transfers to the refund's destination.
    Final {
        block_number: i64,
        movements: Vec<Movement>,
    },
    Failed,
    NeverMined,
}

/// Tokens that moved in a successful transaction, on any chain.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Movement {
    /// Its name on the recipient's side, if the recipient is of interest.
    pub inflow_id: Option<TransferId>,
    pub outflow_id: Option<TransferId>,
    pub asset: Name,
    pub contract: Address,
    pub from: Address,
    pub to: Address,
    pub amount: Amount,
    pub base_units: Name,
    pub tx_hash: String,
    pub log_index: i64,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct NewLink {
    pub title: String,
    pub amount: Amount,
    pub accepted_assets: Vec<AcceptedAsset>,
    pub description: Option<String>,
    pub amount_mode: Option<AmountMode>,
    pub settlement_asset: Option<String>,
    pub success_url: Option<String>,
    pub cancel_url: Option<String>,
    pub walletconnect_project_id: Option<String>,
    pub expires_in_minutes: Option<u16>,
    pub payer_fields: Option<Vec<PayerField>>,
}

/// Null clears a field, and absence keeps it.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct LinkPatch {
    pub title: Option<String>,
    pub status: Option<LinkStatus>,
    pub expires_in_minutes: Option<u16>,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub description: Option<Option<String>>,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub success_url: Option<Option<String>>,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub cancel_url: Option<Option<String>>,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub payer_fields: Option<Option<Vec<PayerField>>>,
}

/// Tells a null from an absent field.
pub fn present<'de, T: Deserialize<'de>, D: Deserializer<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

/// Only stablepipe reads these, so a new action needs no new Avro schema.
mod as_json {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    use super::Action;

    pub fn serialize<S: Serializer>(action: &Action, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&serde_json::to_string(action).expect("actions have only string keys"))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Action, D::Error> {
        serde_json::from_str(&String::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}
