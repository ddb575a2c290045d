use std::time::Instant;

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde::Deserialize;
use serde_json::{Value, json};
use stablepipe_connectors::webhook::signature;
use stablepipe_pipeline::ports::wall_clock;
use stablepipe_schemas::{Endpoint, EndpointId, EventType, json::Text};

use super::{ApiError, Body, State, auth::Merchant, extract::check_length, page::Paging};

const MOST_URL_BYTES: usize = 2048;
const MOST_DESCRIPTION_BYTES: usize = 1024;

#[derive(Deserialize)]
pub struct NewEndpoint {
    url: String,
    description: Option<String>,
    enabled_events: Option<Vec<EventType>>,
    redact_metadata: Option<bool>,
}

/// The endpoint is owed every event from now on. Its secret is shown here and never again.
pub async fn create(
    api: State,
    Merchant(tenant): Merchant,
    Body(new): Body<NewEndpoint>,
) -> Result<impl IntoResponse, ApiError> {
    check_length("url", Some(&new.url), MOST_URL_BYTES)?;
    check_length("description", new.description.as_deref(), MOST_DESCRIPTION_BYTES)?;
    let url = api.guard.check_url(&new.url).map_err(|problem| ApiError::invalid("url", problem))?;
    if url.password().is_some() {
        return Err(ApiError::invalid("url", "it would be stored with its password; verify the signature instead"));
    }
    let (id, secret) = (EndpointId(rand::random()), signature::new_secret());
    let endpoint = Endpoint {
        id,
        first_sequence: api.counters(&tenant).await?.events,
        org: tenant.org,
        env: tenant.env,
        url: new.url,
        description: new.description,
        enabled_events: new.enabled_events.unwrap_or_default(),
        redact_metadata: new.redact_metadata.unwrap_or_default(),
        sealed_secret: api.master_key.seal(secret.as_bytes(), &id.0),
        created_at: wall_clock(),
    };
    let mut answer = view(&endpoint);
    answer["secret"] = secret.into();
    api.in_directory(move |directory| directory.put(&endpoint)).await?;
    Ok((StatusCode::CREATED, Json(answer)))
}

pub async fn list(api: State, Merchant(tenant): Merchant, paging: Paging) -> Result<Response, ApiError> {
    let now = Instant::now();
    api.in_directory(move |directory| directory.catch_up(now)).await?;
    let mut endpoints = api.directory.endpoints();
    endpoints.retain(|endpoint| endpoint.tenant() == tenant);
    endpoints.sort_by_key(|endpoint| (endpoint.created_at, endpoint.id));
    let page = endpoints.iter().rev().skip(paging.offset).take(paging.limit);
    Ok(paging.answer(page.map(|endpoint| view(endpoint)), endpoints.len()))
}

fn view(endpoint: &Endpoint) -> Value {
    json!({
        "id": endpoint.id,
        "url": endpoint.url,
        "description": endpoint.description,
        "enabled_events": endpoint.enabled_events,
        "redact_metadata": endpoint.redact_metadata,
        "disabled_at": null,
        "created_at": Text(endpoint.created_at),
    })
}
