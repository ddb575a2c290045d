use axum::{Json, response::IntoResponse};
use serde::Deserialize;
use serde_json::{Value, json};
use stablepipe_pipeline::chains;
use stablepipe_schemas::{
    Action, AddressMode, Answered, ImportAddresses, ManagedAddress, Name, NewAddress, json::Text,
};

use super::{ApiError, Body, State, auth::Merchant, extract::check_length};

const MOST_ADDRESSES: usize = 10_000;
const MOST_LABEL_BYTES: usize = 255;
const MOST_BODY_KIB: usize = 4096;

#[derive(Deserialize)]
pub struct Import {
    addresses: Vec<Entry>,
    mode: Option<AddressMode>,
}

#[derive(Deserialize)]
struct Entry {
    chain: Name,
    address: String,
    label: Option<String>,
}

/// Imports all of them or none. Those that are there already are skipped.
pub async fn import(
    api: State,
    Merchant(tenant): Merchant,
    Body(import): Body<Import, MOST_BODY_KIB>,
) -> Result<impl IntoResponse, ApiError> {
    if !(1..=MOST_ADDRESSES).contains(&import.addresses.len()) {
        return Err(ApiError::invalid("addresses", format_args!("give 1 to {MOST_ADDRESSES} at a time")));
    }
    let check = |(index, Entry { chain, address, label }): (usize, Entry)| {
        let invalid = |field, problem: &dyn std::fmt::Display| {
            ApiError::invalid(format_args!("addresses[{index}].{field}"), problem)
        };
        if chains::find(&api.chains, &chain, tenant.env).map_err(|problem| invalid("chain", &problem))?.is_none() {
            return Err(invalid(
                "chain",
                &format_args!("{chain} is not configured under [chains], so it would not be watched"),
            ));
        }
        let address = chains::parse_address(address.trim()).map_err(|problem| invalid("address", &problem))?;
        if api.chains.iter().flat_map(|chain| &chain.tokens).any(|token| token.contract == address) {
            return Err(invalid("address", &"this is a token's contract, where payments would be lost"));
        }
        check_length(format_args!("addresses[{index}].label"), label.as_deref(), MOST_LABEL_BYTES)?;
        Ok(NewAddress { chain, address, label })
    };
    let addresses = import.addresses.into_iter().enumerate().map(check).collect::<Result<_, _>>()?;
    let action =
        Action::ImportAddresses(ImportAddresses { mode: import.mode.unwrap_or(AddressMode::Single), addresses });
    let Answered::Imported(imported) = api.ask(&tenant, action).await? else { return Err(ApiError::wrong_answer()) };
    let addresses: Vec<_> = imported.addresses.iter().map(view).collect();
    Ok(Json(json!({ "imported": addresses.len(), "addresses": addresses })))
}

fn view(new: &ManagedAddress) -> Value {
    json!({
        "id": new.id,
        "chain": new.chain,
        "address": new.address,
        "label": new.label,
        "mode": new.mode,
        "status": "available",
        "created_at": Text(new.created_at),
    })
}
