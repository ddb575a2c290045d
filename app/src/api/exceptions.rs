use axum::response::Response;
use serde::{Deserialize, Serialize};
use stablepipe_pipeline::runtime;
use stablepipe_schemas::{
    Amount, ExceptionId, ExceptionKind, ExceptionStatus, OrderId, PaymentException, Timestamp, TransferStatus,
    json::{Text, TransferView},
};

use super::{
    ApiError, State,
    auth::Merchant,
    extract::Query,
    page::{Paging, one_or_all},
};

#[derive(Deserialize)]
pub struct Filter {
    status: Option<ExceptionStatus>,
    kind: Option<ExceptionKind>,
}

#[derive(Serialize)]
struct View<'a> {
    id: ExceptionId,
    kind: ExceptionKind,
    status: ExceptionStatus,
    payment_order_id: Option<OrderId>,
    amount: Amount,
    amount_minor: &'a str,
    transfer_status: TransferStatus,
    created_at: Text<Timestamp>,
    #[serde(flatten)]
    transfer: TransferView<'a>,
}

fn view(PaymentException { id, kind, status, created_at, transfer, .. }: &PaymentException) -> View<'_> {
    View {
        id: *id,
        kind: *kind,
        status: *status,
        payment_order_id: transfer.payment_order_id,
        amount: transfer.amount,
        amount_minor: &transfer.amount_minor,
        transfer_status: transfer.status,
        created_at: Text(*created_at),
        transfer: TransferView::new(transfer),
    }
}

pub async fn list(
    api: State,
    Merchant(tenant): Merchant,
    paging: Paging,
    Query(filter): Query<Filter>,
) -> Result<Response, ApiError> {
    let (statuses, kinds) =
        (one_or_all(filter.status, ExceptionStatus::ALL), one_or_all(filter.kind, ExceptionKind::ALL));
    let filters: Vec<_> = statuses.iter().flat_map(|status| kinds.iter().map(|kind| (*status, *kind))).collect();
    let page = runtime::list::<PaymentException>(&*api.store, &tenant, &filters, paging.offset, paging.limit).await?;
    Ok(paging.answer(page.items.iter().map(view), page.total))
}
