use axum::{Json, http::StatusCode, response::IntoResponse};
use serde::Deserialize;
use serde_json::json;
use stablepipe_pipeline::ports::wall_clock;
use stablepipe_schemas::{ApiKey, Env, KeyId, Tenant};

use super::{
    ApiError, Body, State,
    auth::{Admin, digest},
};

#[derive(Deserialize)]
pub struct NewKey {
    org: String,
    env: Env,
}

/// The key is shown here and never again.
pub async fn create(api: State, _: Admin, Body(request): Body<NewKey>) -> Result<impl IntoResponse, ApiError> {
    let Tenant { org, env } =
        Tenant::new(&request.org, request.env).map_err(|problem| ApiError::invalid("org", problem))?;
    let (id, key) = (KeyId(rand::random()), format!("sk_{env}_{}", const_hex::encode(rand::random::<[u8; 24]>())));
    let answer = json!({ "id": id, "key": key, "org": org, "env": env });
    let row = ApiKey { id, org, env, digest: digest(&key), created_at: wall_clock() };
    api.in_directory(move |directory| directory.put(&row)).await?;
    Ok((StatusCode::CREATED, Json(answer)))
}
