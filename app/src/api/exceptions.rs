use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stablepipe_schemas::{
    Action, ExceptionKind, ExceptionStatus, PaymentException, Policy, PolicyPatch, Resolve, json::ExceptionView,
};

use super::{
    Body, State,
    auth::Merchant,
    extract::{Id, Query},
    page::{Page, Paging, one_or_all},
    reply::{Found, reply},
};

#[derive(Default, Deserialize, JsonSchema)]
pub struct ExceptionFilter {
    status: Option<ExceptionStatus>,
    kind: Option<ExceptionKind>,
    payment_order_id: Option<String>,
}

impl ExceptionFilter {
    pub fn pairs(&self) -> Vec<(ExceptionStatus, ExceptionKind)> {
        let (statuses, kinds) =
            (one_or_all(self.status, ExceptionStatus::ALL), one_or_all(self.kind, ExceptionKind::ALL));
        statuses.iter().flat_map(|status| kinds.iter().map(|kind| (*status, *kind))).collect()
    }
}

pub async fn list(
    api: State,
    Merchant(tenant): Merchant,
    paging: Paging,
    Query(filter): Query<ExceptionFilter>,
) -> Found<Page<ExceptionView<'static>>> {
    let page =
        api.page::<PaymentException>(&tenant, &filter.pairs(), filter.payment_order_id.as_deref(), paging).await?;
    reply(paging.of(page.items.iter().map(ExceptionView::new), page.total))
}

pub async fn get(api: State, Merchant(tenant): Merchant, Id(id): Id) -> Found<ExceptionView<'static>> {
    reply(ExceptionView::new(&api.ask(&tenant, Action::GetException(id)).await?))
}

pub async fn resolve(
    api: State,
    Merchant(tenant): Merchant,
    Id(id): Id,
    Body(resolve): Body<Resolve>,
) -> Found<ExceptionView<'static>> {
    reply(ExceptionView::new(&api.ask(&tenant, Action::Resolve(id, resolve)).await?))
}

#[derive(JsonSchema, Serialize)]
pub struct Settings {
    accept_late: bool,
    accept_overpaid: bool,
}

pub async fn policy(api: State, merchant: Merchant) -> Found<Settings> {
    update_policy(api, merchant, Body(PolicyPatch { accept_late: None, accept_overpaid: None })).await
}

pub async fn update_policy(api: State, Merchant(tenant): Merchant, Body(patch): Body<PolicyPatch>) -> Found<Settings> {
    let Policy { accept_late, accept_overpaid, .. } = api.ask(&tenant, Action::UpdatePolicy(patch)).await?;
    reply(Settings { accept_late, accept_overpaid })
}
