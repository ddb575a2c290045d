use std::fmt::Display;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stablepipe_pipeline::{
    chains,
    xpub::{Branch, looks_secret},
};
use stablepipe_schemas::{
    Action, Address, AddressId, AddressMode, AddressPatch, AddressStatus, Family, ImportAddresses, ManagedAddress,
    NewAddress, PoolLevel, Timestamp, XpubSource, json::Text,
};

use super::{
    ApiError, Body, State,
    auth::Merchant,
    extract::{Id, Query, SECRET_REFUSAL, check_length},
    page::{Page, Paging, one_or_all},
    reply::{Created, Found, reply},
};

pub const MOST_ADDRESSES: usize = 10_000;
const MOST_TEXT_BYTES: usize = 255;
const MOST_BODY_KIB: usize = 4096;

#[derive(JsonSchema, Serialize)]
#[schemars(rename = "Address")]
pub struct AddressView {
    id: AddressId,
    chain: String,
    address: Address,
    label: Option<String>,
    mode: AddressMode,
    status: AddressStatus,
    created_at: Text<Timestamp>,
}

fn view(ManagedAddress { id, chain, address, label, mode, status, created_at, .. }: ManagedAddress) -> AddressView {
    let status = if status == AddressStatus::Resting { AddressStatus::Disabled } else { status };
    AddressView { id, chain: chain.into(), address, label, mode, status, created_at: Text(created_at) }
}

#[derive(JsonSchema, Serialize)]
pub struct Imported {
    imported: usize,
    addresses: Vec<AddressView>,
}

impl From<Vec<ManagedAddress>> for Imported {
    fn from(added: Vec<ManagedAddress>) -> Self {
        Self { imported: added.len(), addresses: added.into_iter().map(view).collect() }
    }
}

/// Comes before every other check, as their errors may quote the text.
fn check_text(field: impl Display, text: Option<&str>) -> Result<(), ApiError> {
    check_length(&field, text, MOST_TEXT_BYTES)?;
    if text.is_some_and(looks_secret) {
        return Err(ApiError::invalid(field, SECRET_REFUSAL));
    }
    Ok(())
}

#[derive(Deserialize, JsonSchema)]
pub struct Import {
    addresses: Vec<ImportEntry>,
    mode: Option<AddressMode>,
}

#[derive(Deserialize, JsonSchema)]
struct ImportEntry {
    chain: String,
    address: String,
    label: Option<String>,
}

/// Imports all of them or none. Those that are there already are skipped.
pub async fn import(
    api: State,
    Merchant(tenant): Merchant,
    Body(import): Body<Import, MOST_BODY_KIB>,
) -> Found<Imported> {
    if !(1..=MOST_ADDRESSES).contains(&import.addresses.len()) {
        return Err(ApiError::invalid("addresses", format_args!("give 1 to {MOST_ADDRESSES} at a time")));
    }
    let check = |(index, ImportEntry { chain, address, label }): (usize, ImportEntry)| {
        let field = |name| format!("addresses[{index}].{name}");
        for (name, text) in [("chain", Some(&*chain)), ("address", Some(&address)), ("label", label.as_deref())] {
            check_text(format_args!("addresses[{index}].{name}"), text)?;
        }
        let chain = api.chain(&tenant, &chain).map_err(|problem| ApiError::invalid(field("chain"), problem))?;
        let address = (chain.family.parse_address(address.trim()))
            .and_then(|_| chains::parse_recipient(address.trim(), &api.chains))
            .map_err(|problem| ApiError::invalid(field("address"), problem))?;
        Ok(NewAddress { chain: chain.name.clone(), address, label })
    };
    let addresses = import.addresses.into_iter().enumerate().map(check).collect::<Result<_, ApiError>>()?;
    let import =
        ImportAddresses { mode: import.mode.unwrap_or(AddressMode::Single), addresses, source: None, is_refill: false };
    reply(Imported::from(api.ask::<Vec<_>>(&tenant, Action::ImportAddresses(import)).await?))
}

#[derive(Deserialize, JsonSchema)]
pub struct NewXpub {
    chain: String,
    /// The account's key, at depth 3. Addresses are derived at 0/i.
    xpub: String,
    /// This many more are derived whenever only half as many are available.
    keep_available: Option<u32>,
}

pub async fn add_xpub(api: State, Merchant(tenant): Merchant, Body(new): Body<NewXpub>) -> Created<Imported> {
    check_text("chain", Some(&new.chain))?;
    check_text("xpub", Some(&new.xpub))?;
    let chain = api.chain(&tenant, &new.chain).map_err(|problem| ApiError::invalid("chain", problem))?;
    if chain.family == Family::Solana {
        return Err(ApiError::invalid("chain", "Solana's addresses cannot be derived from a public key; import them"));
    }
    let (xpub, count) = (new.xpub.trim().to_owned(), new.keep_available.unwrap_or(100));
    Branch::parse(&xpub).map_err(|problem| ApiError::invalid("xpub", problem))?;
    if !(10..=5000).contains(&count) {
        return Err(ApiError::invalid("keep_available", "it must be from 10 to 5000"));
    }
    let source =
        XpubSource { chain: chain.name.clone(), xpub, keep_available: count, next_index: 0, family: chain.family };
    reply(Imported::from(
        api.ask::<Vec<_>>(&tenant, Action::DeriveAddresses { source, count, is_refill: false }).await?,
    ))
}

#[derive(Deserialize, JsonSchema)]
pub struct AddressFilter {
    chain: Option<String>,
    status: Option<AddressStatus>,
}

pub async fn list(
    api: State,
    Merchant(tenant): Merchant,
    paging: Paging,
    Query(filter): Query<AddressFilter>,
) -> Found<Page<AddressView>> {
    let mut statuses = one_or_all(filter.status, AddressStatus::ALL);
    statuses.extend((filter.status == Some(AddressStatus::Disabled)).then_some(AddressStatus::Resting));
    statuses.retain(|status| *status != AddressStatus::Deleted);
    let action = Action::ListAddresses {
        chain: filter.chain.map(Into::into),
        statuses,
        offset: paging.offset,
        limit: paging.limit,
    };
    let (items, total): (Vec<_>, _) = api.ask(&tenant, action).await?;
    reply(paging.of(items.into_iter().map(view), total))
}

#[derive(JsonSchema, Serialize)]
pub struct Pools {
    pools: Vec<Pool>,
}

#[derive(JsonSchema, Serialize)]
struct Pool {
    #[serde(flatten)]
    level: PoolLevel,
    /// Never with a shared address, which has room for thousands of orders.
    is_low: bool,
}

pub async fn pools(api: State, Merchant(tenant): Merchant) -> Found<Pools> {
    let levels: Vec<(PoolLevel, bool)> = api.ask(&tenant, Action::GetPools).await?;
    let pool = |(level, has_shared): (PoolLevel, bool)| Pool {
        is_low: !has_shared && level.available <= level.threshold,
        level,
    };
    reply(Pools { pools: levels.into_iter().map(pool).collect() })
}

pub async fn update(
    api: State,
    Merchant(tenant): Merchant,
    Id(id): Id,
    Body(patch): Body<AddressPatch>,
) -> Found<AddressView> {
    check_text("label", patch.label.as_ref().and_then(Option::as_deref))?;
    if matches!(patch.status, Some(AddressStatus::Allocated | AddressStatus::Deleted | AddressStatus::Resting)) {
        return Err(ApiError::invalid("status", "it must be available, reserved or disabled"));
    }
    reply(view(api.ask(&tenant, Action::UpdateAddress(id, patch)).await?))
}

#[derive(JsonSchema, Serialize)]
pub struct Deleted {
    pub success: bool,
}

pub async fn delete(api: State, Merchant(tenant): Merchant, Id(id): Id) -> Found<Deleted> {
    let patch = AddressPatch { status: Some(AddressStatus::Deleted), ..Default::default() };
    api.ask::<ManagedAddress>(&tenant, Action::UpdateAddress(id, patch)).await?;
    reply(Deleted { success: true })
}
