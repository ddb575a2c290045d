use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stablepipe_connectors::webhook::signature;
use stablepipe_pipeline::ports::wall_clock;
use stablepipe_schemas::{Endpoint, EndpointId, EventType, Timestamp, json::Text};

use super::{
    ApiError, Body, State,
    auth::Merchant,
    extract::check_length,
    page::{Page, Paging},
    reply::{Created, Found, reply},
};

const MOST_URL_BYTES: usize = 2048;
const MOST_DESCRIPTION_BYTES: usize = 1024;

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
    let (mut enabled_events, extra) = (new.enabled_events.unwrap_or_default(), new.extra_events.unwrap_or_default());
    if enabled_events.is_empty() && !extra.is_empty() {
        enabled_events.extend(EventType::ALL.iter().filter(|kind| !kind.is_opt_in()));
    }
    enabled_events.extend(extra);
    let (id, secret) = (EndpointId(rand::random()), signature::new_secret());
    let endpoint = Endpoint {
        id,
        first_sequence: api.counters(&tenant).await?.events,
        org: tenant.org,
        env: tenant.env,
        url: new.url,
        description: new.description,
        enabled_events,
        redact_metadata: new.redact_metadata.unwrap_or_default(),
        sealed_secret: api.master_key.seal(secret.as_bytes(), &id.0),
        created_at: wall_clock(),
    };
    let answer = EndpointView { secret: Some(secret), ..view(&endpoint) };
    api.put_in_directory(endpoint).await?;
    reply(answer)
}

pub async fn list(api: State, Merchant(tenant): Merchant, paging: Paging) -> Found<Page<EndpointView>> {
    api.refresh_directory().await?;
    let mut endpoints = api.directory.endpoints();
    endpoints.retain(|endpoint| endpoint.tenant() == tenant);
    endpoints.sort_by_key(|endpoint| (endpoint.created_at, endpoint.id));
    reply(paging.cut(endpoints.iter().rev().map(|endpoint| view(endpoint))))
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
    created_at: Text<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    secret: Option<String>,
}

fn view(endpoint: &Endpoint) -> EndpointView {
    let (extra_events, enabled_events) = endpoint.enabled_events.iter().partition(|kind| kind.is_opt_in());
    EndpointView {
        id: endpoint.id,
        url: endpoint.url.clone(),
        description: endpoint.description.clone(),
        enabled_events,
        extra_events,
        redact_metadata: endpoint.redact_metadata,
        disabled_at: None,
        created_at: Text(endpoint.created_at),
        secret: None,
    }
}
