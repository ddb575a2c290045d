use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stablepipe_pipeline::ports::wall_clock;
use stablepipe_receiver::signature;
use stablepipe_schemas::{
    Action, DisabledReason, Endpoint, EndpointChange, EndpointId, EndpointSecret, EventType, Refusal, Subscription,
    Tenant, Timestamp, json::Text, present,
};

use super::{
    Api, ApiError, Body, State,
    addresses::Deleted,
    auth::Merchant,
    extract::{Id, check_length},
    page::{Page, Paging},
    reply::{Created, Found, reply},
};

const MOST_URL_BYTES: usize = 2048;
const MOST_DESCRIPTION_BYTES: usize = 1024;
const MOST_ENDPOINTS: usize = 1000;

#[derive(Deserialize, JsonSchema)]
pub struct NewEndpoint {
    url: String,
    description: Option<String>,
    enabled_events: Option<Vec<EventType>>,
    /// Our own types, which are sent only if named, here or in `enabled_events`.
    extra_events: Option<Vec<EventType>>,
    redact_metadata: Option<bool>,
}

/// The endpoint is owed every event from now on. Its secret is shown here and never again.
pub async fn create(api: State, Merchant(tenant): Merchant, Body(new): Body<NewEndpoint>) -> Created<EndpointView> {
    check_length("url", Some(&new.url), MOST_URL_BYTES)?;
    check_length("description", new.description.as_deref(), MOST_DESCRIPTION_BYTES)?;
    let url = api.guard.check_url(&new.url).map_err(|problem| ApiError::invalid("url", problem))?;
    if url.password().is_some() {
        return Err(ApiError::invalid("url", "it would be stored with its password; verify the signature instead"));
    }
    if api.endpoints(&tenant).await?.iter().filter(|endpoint| !endpoint.is_deleted()).count() >= MOST_ENDPOINTS {
        return Err(Refusal::wrong_status(format!("there are {MOST_ENDPOINTS} endpoints already; delete one")).into());
    }
    let (id, now) = (EndpointId(rand::random()), wall_clock());
    let (secret, sealed) = new_secret(&api, id);
    let types = types(new.enabled_events.unwrap_or_default(), new.extra_events.unwrap_or_default());
    let endpoint = Endpoint {
        id,
        org: tenant.org.clone(),
        env: tenant.env,
        url: new.url,
        description: new.description,
        redact_metadata: new.redact_metadata.unwrap_or_default(),
        subscriptions: vec![Subscription { from_sequence: 0, types }],
        secrets: vec![EndpointSecret { sealed, until: None }],
        created_at: now,
        enabled_at: now,
        disabled_at: None,
        disabled_reason: None,
        deleted_before: None,
        replays: 0,
    };
    reply(EndpointView { secret: Some(secret), ..view(&api.ask(&tenant, Action::CreateEndpoint(endpoint)).await?) })
}

fn new_secret(api: &Api, id: EndpointId) -> (String, Vec<u8>) {
    let secret = signature::secret_from(&rand::random::<[u8; 24]>());
    let sealed = api.master_key.seal(secret.as_bytes(), &id.0);
    (secret, sealed)
}

fn types(mut enabled: Vec<EventType>, extra: Vec<EventType>) -> Vec<EventType> {
    if enabled.is_empty() && !extra.is_empty() {
        enabled.extend(EventType::ALL.iter().filter(|kind| !kind.is_opt_in()));
    }
    let mut seen = std::collections::HashSet::new();
    enabled.into_iter().chain(extra).filter(|kind| seen.insert(*kind)).collect()
}

pub async fn list(api: State, Merchant(tenant): Merchant, paging: Paging) -> Found<Page<EndpointView>> {
    let mut endpoints = api.endpoints(&tenant).await?;
    endpoints.retain(|endpoint| !endpoint.is_deleted());
    endpoints.sort_by_key(|endpoint| (endpoint.created_at, endpoint.id));
    reply(paging.cut(endpoints.iter().rev().map(|endpoint| view(endpoint))))
}

pub async fn get(api: State, Merchant(tenant): Merchant, Id(id): Id) -> Found<EndpointView> {
    reply(view(&*find(&api, &tenant, &id).await?))
}

pub async fn find(api: &Api, tenant: &Tenant, id: &str) -> Result<Arc<Endpoint>, ApiError> {
    let found = api.endpoints(tenant).await?.into_iter().find(|it| id.parse() == Ok(it.id) && !it.is_deleted());
    Ok(found.ok_or(Refusal::not_found("webhook endpoint"))?)
}

/// Null clears a field, and absence keeps it.
#[derive(Deserialize, JsonSchema)]
pub struct EndpointPatch {
    #[schemars(skip)]
    url: Option<String>,
    #[serde(default, deserialize_with = "present")]
    description: Option<Option<String>>,
    #[serde(default, deserialize_with = "present")]
    enabled_events: Option<Option<Vec<EventType>>>,
    #[serde(default, deserialize_with = "present")]
    extra_events: Option<Option<Vec<EventType>>>,
    #[serde(default, deserialize_with = "present")]
    redact_metadata: Option<Option<bool>>,
}

pub async fn update(
    api: State,
    Merchant(tenant): Merchant,
    Id(id): Id,
    Body(patch): Body<EndpointPatch>,
) -> Found<EndpointView> {
    let EndpointPatch { url, description, enabled_events, extra_events, redact_metadata } = patch;
    let current = view(&*find(&api, &tenant, &id).await?);
    if url.is_some_and(|url| url != current.url) {
        return Err(ApiError::invalid("url", "it cannot change; create another endpoint"));
    }
    check_length("description", description.as_ref().and_then(Option::as_deref), MOST_DESCRIPTION_BYTES)?;
    let types = (enabled_events.is_some() || extra_events.is_some()).then(|| {
        let enabled = enabled_events.map_or(current.enabled_events, Option::unwrap_or_default);
        types(enabled, extra_events.map_or(current.extra_events, Option::unwrap_or_default))
    });
    let redact_metadata = redact_metadata.map(Option::unwrap_or_default);
    reply(change(&api, &tenant, id, EndpointChange::Describe { description, types, redact_metadata }).await?)
}

pub async fn rotate(api: State, Merchant(tenant): Merchant, Id(id): Id) -> Found<EndpointView> {
    let (secret, sealed) = new_secret(&api, find(&api, &tenant, &id).await?.id);
    let rotated = change(&api, &tenant, id, EndpointChange::Rotate { sealed, overlap: api.rotation_overlap }).await?;
    reply(EndpointView { secret: Some(secret), ..rotated })
}

pub async fn disable(api: State, Merchant(tenant): Merchant, Id(id): Id) -> Found<EndpointView> {
    reply(change(&api, &tenant, id, EndpointChange::Disable { reason: DisabledReason::Manual, since: None }).await?)
}

pub async fn enable(api: State, Merchant(tenant): Merchant, Id(id): Id) -> Found<EndpointView> {
    reply(change(&api, &tenant, id, EndpointChange::Enable).await?)
}

pub async fn delete(api: State, Merchant(tenant): Merchant, Id(id): Id) -> Found<Deleted> {
    change(&api, &tenant, id, EndpointChange::Delete).await?;
    reply(Deleted { success: true })
}

async fn change(api: &Api, tenant: &Tenant, id: String, change: EndpointChange) -> Result<EndpointView, ApiError> {
    let endpoint = api.ask(tenant, Action::ChangeEndpoint(id, change)).await?;
    // A sender in this process then heeds it from the answer on.
    api.refresh_directory().await?;
    Ok(view(&endpoint))
}

#[derive(JsonSchema, Serialize)]
#[schemars(rename = "Endpoint")]
pub struct EndpointView {
    id: EndpointId,
    url: String,
    description: Option<String>,
    enabled_events: Vec<EventType>,
    /// Kept apart, as the SDK fails on a type that it does not know.
    extra_events: Vec<EventType>,
    redact_metadata: bool,
    disabled_at: Option<Text<Timestamp>>,
    disabled_reason: Option<DisabledReason>,
    created_at: Text<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    secret: Option<String>,
}

fn view(endpoint: &Endpoint) -> EndpointView {
    let (extra_events, enabled_events) = endpoint.subscription().types.iter().partition(|kind| kind.is_opt_in());
    EndpointView {
        id: endpoint.id,
        url: endpoint.url.clone(),
        description: endpoint.description.clone(),
        enabled_events,
        extra_events,
        redact_metadata: endpoint.redact_metadata,
        disabled_at: endpoint.disabled_at.map(Text),
        disabled_reason: endpoint.disabled_reason,
        created_at: Text(endpoint.created_at),
        secret: None,
    }
}
