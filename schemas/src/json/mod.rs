//! The JSON that merchants see, in the API and in webhooks. It follows the StableOps contract.

mod webhook;

use schemars::JsonSchema;
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

pub use self::webhook::{DeliveryView, webhook_body};
use crate::*;

/// Serializes as a string. JSON clients lose digits of large numbers and expect times in RFC 3339.
#[derive(Clone, Copy, Debug)]
pub struct Text<T>(pub T);

impl<T: std::fmt::Display> Serialize for Text<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

impl<T> JsonSchema for Text<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Text".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        String::json_schema(generator)
    }
}

#[derive(JsonSchema, Serialize)]
#[schemars(rename = "Order")]
pub struct OrderView<'a> {
    id: OrderId,
    merchant_order_id: &'a str,
    amount: Amount,
    requested_amount: Amount,
    #[serde(skip_serializing_if = "Option::is_none")]
    settlement_asset: Option<&'a str>,
    status: Status,
    version: i64,
    expires_at: Text<Timestamp>,
    #[schemars(with = "Option<serde_json::Map<String, serde_json::Value>>")]
    metadata: Option<&'a RawValue>,
    created_at: Text<Timestamp>,
    accepted_assets: &'a [AcceptedAsset],
    payment_instructions: &'a [PaymentInstruction],
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    timeline: Vec<StepView>,
}

#[derive(JsonSchema, Serialize)]
struct StepView {
    from: Option<Status>,
    to: Status,
    reason: Reason,
    at: Text<Timestamp>,
}

impl<'a> OrderView<'a> {
    pub fn new(order: &'a Order) -> Self {
        let mut assets = order.accepted_assets.iter().map(|pair| &pair.asset);
        let only_asset = assets.next().filter(|first| assets.all(|other| other == *first));
        // An operator can accept a look-alike token, whose name the SDK would fail on.
        let is_known = |asset: &&Name| ASSETS.contains(&asset.as_str());
        Self {
            id: order.id,
            merchant_order_id: &order.merchant_order_id,
            amount: order.amount,
            requested_amount: order.requested_amount,
            settlement_asset: order.paid_asset.as_deref().filter(is_known).or(only_asset).map(|asset| asset.as_str()),
            status: order.status,
            version: order.version,
            expires_at: Text(order.expires_at),
            metadata: raw(order.metadata.as_deref()),
            created_at: Text(order.created_at),
            accepted_assets: &order.accepted_assets,
            payment_instructions: &order.instructions,
            timeline: Vec::new(),
        }
    }

    pub fn with_timeline(order: &'a Order) -> Self {
        let earlier = [None].into_iter().chain(order.timeline.iter().map(|step| Some(step.status)));
        let steps = order.timeline.iter().zip(earlier);
        let timeline =
            steps.map(|(step, from)| StepView { from, to: step.status, reason: step.reason, at: Text(step.at) });
        Self { timeline: timeline.collect(), ..Self::new(order) }
    }
}

/// The merchant's own JSON goes back as it came, digit for digit.
fn raw(json: Option<&str>) -> Option<&RawValue> {
    json.and_then(|json| serde_json::from_str(json).ok())
}

/// Where a transfer is. Its amount is left to the record around it.
#[derive(JsonSchema, Serialize)]
pub struct TransferView<'a> {
    normalized_event_id: TransferId,
    chain: &'a str,
    asset: &'a str,
    contract: Address,
    address: Address,
    from_address: Address,
    tx_hash: &'a str,
    log_index: i64,
    block_number: Text<i64>,
    block_hash: &'a str,
}

impl<'a> TransferView<'a> {
    pub fn new(transfer: &'a Transfer) -> Self {
        Self {
            normalized_event_id: transfer.id,
            chain: &transfer.chain,
            asset: &transfer.asset,
            contract: *transfer.contract,
            address: transfer.address,
            from_address: transfer.from_address,
            tx_hash: &transfer.tx_hash,
            log_index: transfer.log_index,
            block_number: Text(transfer.block_number),
            block_hash: &transfer.block_hash,
        }
    }
}

#[derive(JsonSchema, Serialize)]
#[schemars(rename = "Exception")]
pub struct ExceptionView<'a> {
    id: ExceptionId,
    kind: ExceptionKind,
    status: ExceptionStatus,
    payment_order_id: Option<OrderId>,
    amount: Amount,
    amount_minor: &'a str,
    transfer_status: TransferStatus,
    resolution: Option<ResolutionKind>,
    resolved_by: Option<&'a str>,
    note: Option<&'a str>,
    resolved_at: Option<Text<Timestamp>>,
    created_at: Text<Timestamp>,
    #[serde(flatten)]
    transfer: TransferView<'a>,
}

impl<'a> ExceptionView<'a> {
    pub fn new(exception: &'a PaymentException) -> Self {
        let (transfer, resolution) = (&exception.transfer, exception.resolution.as_ref());
        Self {
            id: exception.id,
            kind: exception.kind,
            status: exception.status,
            payment_order_id: transfer.payment_order_id,
            amount: transfer.amount,
            amount_minor: &transfer.amount_minor,
            transfer_status: transfer.status,
            resolution: resolution.map(|it| it.kind),
            resolved_by: resolution.map(|it| it.by.as_str()),
            note: resolution.and_then(|it| it.note.as_deref()),
            resolved_at: resolution.map(|it| Text(it.at)),
            created_at: Text(exception.created_at),
            transfer: TransferView::new(transfer),
        }
    }
}

#[derive(JsonSchema, Serialize)]
#[schemars(rename = "Refund")]
pub struct RefundView<'a> {
    id: RefundId,
    /// Empty for the refund of an exception that has no order: the SDK refuses null.
    payment_order_id: String,
    exception_id: Option<ExceptionId>,
    source_payment_event_id: TransferId,
    chain: &'a str,
    asset: &'a str,
    amount: Amount,
    amount_minor: &'a str,
    source_address: Address,
    destination_address: Address,
    status: RefundStatus,
    tx_hash: Option<&'a str>,
    failure_reason: Option<&'a str>,
    submitted_at: Option<Text<Timestamp>>,
    confirmed_at: Option<Text<Timestamp>>,
    canceled_at: Option<Text<Timestamp>>,
    created_at: Text<Timestamp>,
    updated_at: Text<Timestamp>,
}

impl<'a> RefundView<'a> {
    pub fn new(refund: &'a Refund) -> Self {
        Self {
            id: refund.id,
            payment_order_id: refund.payment_order_id.map(|id| id.to_string()).unwrap_or_default(),
            exception_id: refund.exception_id,
            source_payment_event_id: refund.source_transfer_id,
            chain: &refund.chain,
            asset: &refund.asset,
            amount: refund.amount,
            amount_minor: &refund.amount_minor,
            source_address: refund.source_address,
            destination_address: refund.destination_address,
            status: refund.status,
            tx_hash: refund.tx_hash.as_deref(),
            failure_reason: refund.failure_reason.as_deref(),
            submitted_at: refund.submitted_at.map(Text),
            confirmed_at: refund.confirmed_at.map(Text),
            canceled_at: refund.canceled_at.map(Text),
            created_at: Text(refund.created_at),
            updated_at: Text(refund.updated_at),
        }
    }
}
