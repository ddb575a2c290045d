//! Orgs and their keys.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stablepipe_pipeline::ports::wall_clock;
use stablepipe_schemas::{ApiKey, Env, KeyId, Org, Refusal, Tenant, Timestamp, json::Text};

use super::{
    Api, ApiError, Body, State,
    auth::{Admin, Merchant, digest},
    extract::{Id, Query, check_length},
    page::{Page, Paging},
    reply::{Created, Found, reply},
};

const MOST_KEYS: usize = 10_000;

#[derive(Deserialize, JsonSchema)]
pub struct NewOrg {
    org: String,
}

#[derive(JsonSchema, Serialize)]
#[schemars(rename = "Org")]
pub struct OrgView {
    org: String,
    created_at: Text<Timestamp>,
}

impl From<Org> for OrgView {
    fn from(Org { org, created_at }: Org) -> Self {
        Self { org: org.into(), created_at: Text(created_at) }
    }
}

/// An org that exists is returned as it is.
pub async fn create_org(api: State, _: Admin, Body(new): Body<NewOrg>) -> Created<OrgView> {
    reply(OrgView::from(ensure_org(&api, &new.org).await?))
}

async fn ensure_org(api: &Api, name: &str) -> Result<Org, ApiError> {
    let org = Tenant::new(name, Env::Live).map_err(|problem| ApiError::invalid("org", problem))?.org;
    api.refresh_directory().await?;
    if let Some(known) = api.directory.org(&org) {
        return Ok(known);
    }
    let new = Org { org, created_at: wall_clock() };
    api.put_in_directory(new.clone()).await.map(|()| new)
}

pub async fn list_orgs(api: State, _: Admin, paging: Paging) -> Found<Page<OrgView>> {
    api.refresh_directory().await?;
    let mut orgs = api.directory.orgs();
    orgs.sort_by_key(|org| org.created_at);
    reply(paging.cut(orgs.into_iter().rev().map(OrgView::from)))
}

#[derive(Deserialize, JsonSchema)]
pub struct NewKey {
    org: String,
    env: Env,
    name: Option<String>,
    read_only: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Rights {
    name: Option<String>,
    read_only: Option<bool>,
}

#[derive(JsonSchema, Serialize)]
#[schemars(rename = "Key")]
pub struct KeyView {
    id: KeyId,
    org: String,
    env: Env,
    name: Option<String>,
    read_only: bool,
    created_at: Text<Timestamp>,
    revoked_at: Option<Text<Timestamp>>,
    /// Shown when the key is made, and never again.
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<String>,
}

fn view(key: &ApiKey) -> KeyView {
    let (created_at, revoked_at) = (Text(key.created_at), key.revoked_at.map(Text));
    KeyView {
        id: key.id,
        org: key.org.to_string(),
        env: key.env,
        name: key.name.clone(),
        read_only: key.read_only,
        created_at,
        revoked_at,
        key: None,
    }
}

pub async fn create_key(
    api: State,
    _: Admin,
    Body(NewKey { org, env, name, read_only }): Body<NewKey>,
) -> Created<KeyView> {
    check_length("name", name.as_deref(), 255)?;
    create_own_key(
        api.clone(),
        Merchant(Tenant { org: ensure_org(&api, &org).await?.org, env }),
        Body(Rights { name, read_only }),
    )
    .await
}

pub async fn create_own_key(
    api: State,
    Merchant(Tenant { org, env }): Merchant,
    Body(rights): Body<Rights>,
) -> Created<KeyView> {
    let (name, read_only) = (rights.name, rights.read_only.unwrap_or_default());
    check_length("name", name.as_deref(), 255)?;
    if api.directory.keys().iter().filter(|key| key.org == org && key.env == env).count() >= MOST_KEYS {
        return Err(ApiError::invalid(
            "key",
            format_args!("an org can have {MOST_KEYS} in an environment, revoked ones included"),
        ));
    }
    let key = format!("sk_{env}_{}", const_hex::encode(rand::random::<[u8; 24]>()));
    let row = ApiKey {
        id: KeyId(rand::random()),
        org,
        env,
        digest: digest(&key),
        created_at: wall_clock(),
        name,
        read_only,
        revoked_at: None,
    };
    let answer = KeyView { key: Some(key), ..view(&row) };
    api.put_in_directory(row).await?;
    reply(answer)
}

#[derive(Deserialize, JsonSchema)]
pub struct KeyFilter {
    org: Option<String>,
}

pub async fn list_keys(api: State, _: Admin, paging: Paging, Query(filter): Query<KeyFilter>) -> Found<Page<KeyView>> {
    list(&api, paging, |key| filter.org.as_ref().is_none_or(|org| key.org == org)).await
}

pub async fn list_own_keys(api: State, Merchant(tenant): Merchant, paging: Paging) -> Found<Page<KeyView>> {
    list(&api, paging, |key| key.tenant() == tenant).await
}

async fn list(api: &Api, paging: Paging, is_shown: impl Fn(&ApiKey) -> bool) -> Found<Page<KeyView>> {
    api.refresh_directory().await?;
    let mut keys = api.directory.keys();
    keys.retain(|key| is_shown(key));
    keys.sort_by_key(|key| (key.created_at, key.id));
    reply(paging.cut(keys.iter().rev().map(|key| view(key))))
}

pub async fn revoke_key(api: State, _: Admin, Id(id): Id) -> Found<KeyView> {
    revoke(&api, |key| id.parse() == Ok(key.id)).await
}

pub async fn revoke_own_key(api: State, Merchant(tenant): Merchant, Id(id): Id) -> Found<KeyView> {
    revoke(&api, |key| id.parse() == Ok(key.id) && key.tenant() == tenant).await
}

async fn revoke(api: &Api, is_meant: impl Fn(&ApiKey) -> bool) -> Found<KeyView> {
    api.refresh_directory().await?;
    let key = api.directory.keys().into_iter().find(|key| is_meant(key)).ok_or(Refusal::not_found("key"))?;
    let revoked = ApiKey { revoked_at: key.revoked_at.or(Some(wall_clock())), ..(*key).clone() };
    let answer = view(&revoked);
    api.put_in_directory(revoked).await?;
    reply(answer)
}
