//! The body of a webhook, and the view of its delivery.

use super::*;

/// The same event always gives the same bytes.
pub fn webhook_body(event: &Event, endpoint: Option<&Endpoint>) -> Vec<u8> {
    let mut order = event.order.as_ref().map(OrderView::new);
    let mut change = event.change.as_ref().filter(|_| order.is_none()).map(ChangeView::new);
    if endpoint.is_some_and(|endpoint| endpoint.redact_metadata) {
        order.iter_mut().for_each(|order| order.metadata = None);
        change.iter_mut().for_each(|change| change.metadata = None);
    }
    let transfer = event.transfer.as_ref().map(TransferView::new);
    let data = match (&event.exception, &event.refund, &event.pool, &event.delivery) {
        (Some(exception), ..) => Subject::Exception(ExceptionView::new(exception)),
        (_, Some(refund), ..) => Subject::Refund(RefundView::new(refund)),
        (.., Some(pool), _) => Subject::Pool(pool),
        (.., Some(report)) => Subject::Delivery(DeliveryView::new(report)),
        _ if event.kind == EventType::Ping => Subject::Ping { webhook_endpoint_id: endpoint.map(|it| it.id) },
        _ => Subject::Order(Box::new(Data { payment_order_id: event.payment_order_id, order, change, transfer })),
    };
    let webhook = Webhook { id: event.id, kind: event.kind, created_at: Text(event.at), data };
    serde_json::to_vec(&webhook).expect("views have only string keys")
}

#[derive(Serialize)]
struct Webhook<'a> {
    id: EventId,
    #[serde(rename = "type")]
    kind: EventType,
    created_at: Text<Timestamp>,
    data: Subject<'a>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Subject<'a> {
    Order(Box<Data<'a>>),
    Exception(ExceptionView<'a>),
    Refund(RefundView<'a>),
    Pool(&'a PoolLevel),
    Delivery(DeliveryView),
    Ping { webhook_endpoint_id: Option<EndpointId> },
}

#[derive(Serialize)]
struct Data<'a> {
    payment_order_id: Option<OrderId>,
    #[serde(flatten)]
    order: Option<OrderView<'a>>,
    #[serde(flatten)]
    change: Option<ChangeView<'a>>,
    #[serde(flatten)]
    transfer: Option<TransferView<'a>>,
}

#[derive(Serialize)]
struct ChangeView<'a> {
    merchant_order_id: &'a str,
    version: i64,
    from_status: Option<Status>,
    to_status: Status,
    reason: Reason,
    amount: Amount,
    metadata: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    confirmations: Option<i64>,
}

impl<'a> ChangeView<'a> {
    fn new(change: &'a StatusChange) -> Self {
        Self {
            merchant_order_id: &change.merchant_order_id,
            version: change.version,
            from_status: change.from_status,
            to_status: change.to_status,
            reason: change.reason,
            amount: change.amount,
            metadata: raw(change.metadata.as_deref()),
            confirmations: change.confirmations,
        }
    }
}

#[derive(JsonSchema, Serialize)]
#[schemars(rename = "DeliverySummary")]
pub struct DeliveryView {
    id: DeliveryId,
    webhook_endpoint_id: EndpointId,
    event_id: EventId,
    event_type: EventType,
    payment_order_id: Option<OrderId>,
    replay_of: Option<DeliveryId>,
    status: DeliveryStatus,
    attempts: i64,
    response_status: Option<i32>,
    response_duration_ms: Option<i64>,
    error_message: Option<String>,
    next_retry_at: Option<Text<Timestamp>>,
    last_attempt_at: Option<Text<Timestamp>>,
    succeeded_at: Option<Text<Timestamp>>,
    dead_lettered_at: Option<Text<Timestamp>>,
    created_at: Text<Timestamp>,
}

impl DeliveryView {
    pub fn new(report: &DeliveryReport) -> Self {
        let pending = Delivery::default();
        let ledger = report.ledger.as_ref().unwrap_or(&pending);
        let last = ledger.attempts.last();
        let ended_as = |status| ledger.ended_at.filter(|_| ledger.status == status).map(Text);
        Self {
            id: report.id,
            webhook_endpoint_id: report.endpoint_id,
            event_id: report.event_id,
            event_type: report.event_type,
            payment_order_id: report.payment_order_id,
            replay_of: report.replay_of,
            status: ledger.status,
            attempts: ledger.attempt_count,
            response_status: last.and_then(|attempt| attempt.response_status),
            response_duration_ms: last.map(|attempt| attempt.duration_ms),
            error_message: ledger.note.clone().or_else(|| last?.error()),
            next_retry_at: ledger.next_retry_at.map(Text),
            last_attempt_at: last.map(|attempt| Text(attempt.at)),
            succeeded_at: ended_as(DeliveryStatus::Succeeded),
            dead_lettered_at: ended_as(DeliveryStatus::DeadLetter),
            created_at: Text(report.created_at),
        }
    }
}
