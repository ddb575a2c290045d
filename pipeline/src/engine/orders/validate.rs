//! Checks a create request. Every refusal names its field.

use std::time::Duration;

use serde_json::{Map, Value};
use stablepipe_schemas::{
    ASSETS, AcceptedAsset, Address, Amount, AmountMode, CreateOrder, Env, Refusal, Tenant, Timestamp,
};

use crate::{
    chains::{self, Chain, Token},
    engine::{Settings, requests::check_length},
};

const MAX_AMOUNT: Amount = Amount::from_base_units(1_000_000_000_000, 0);
const MAX_MERCHANT_ID_CHARS: usize = 128;
const MAX_KEY_CHARS: usize = 255;
const MAX_PAIRS: usize = 64;
const MAX_METADATA_KEYS: usize = 16;
const MAX_METADATA_BYTES: usize = 16 << 10;

/// What the merchant asked for.
pub struct Wish<'a> {
    pub amount: Amount,
    pub mode: AmountMode,
    pub address: Option<Address>,
    /// The accepted pairs that exist here, each once.
    pub pairs: Vec<(&'a Chain, &'a Token)>,
}

pub fn validate<'a>(
    tenant: &Tenant,
    request: &CreateOrder,
    settings: &'a Settings,
    now: Timestamp,
) -> Result<Wish<'a>, Refusal> {
    check_length("merchant_order_id", Some(&request.merchant_order_id), MAX_MERCHANT_ID_CHARS)?;
    check_length("idempotency_key", request.idempotency_key.as_deref(), MAX_KEY_CHARS)?;
    let mut pairs = pairs(&request.accepted_assets, tenant.env, &settings.chains)?;
    let amount = amount(&request.amount, &pairs).map_err(|problem| Refusal::invalid("amount", problem))?;
    let mode = request.amount_mode.parse().map_err(|problem| Refusal::invalid("amount_mode", problem))?;
    let address = request.address.as_deref().map(|text| chains::parse_recipient(text, &settings.chains)).transpose();
    let address = address.map_err(|problem| Refusal::invalid("address", problem))?;
    if let Some(address) = address {
        let refusal = pairs[0].0.check_family(address).map_err(|problem| Refusal::invalid("address", problem));
        pairs.retain(|(chain, _)| chain.family == address.family());
        if pairs.is_empty() {
            refusal?;
        }
    }
    check_deadline(request.expires_at, tenant.env, now, settings.timing.clock_skew)
        .map_err(|problem| Refusal::invalid("expires_at", problem))?;
    request
        .metadata
        .as_deref()
        .map_or(Ok(()), check_metadata)
        .map_err(|problem| Refusal::invalid("metadata", problem))?;
    Ok(Wish { amount, mode, address, pairs })
}

/// A pair that is well formed but not offered here is dropped, like one with no free address.
fn pairs<'a>(
    accepted: &[AcceptedAsset],
    env: Env,
    chains: &'a [Chain],
) -> Result<Vec<(&'a Chain, &'a Token)>, Refusal> {
    if !(1..=MAX_PAIRS).contains(&accepted.len()) {
        return Err(Refusal::invalid(
            "accepted_assets",
            format_args!("give 1 to {MAX_PAIRS} pairs of chain and asset"),
        ));
    }
    let (mut pairs, mut dropped) = (Vec::new(), Vec::new());
    for (index, pair @ AcceptedAsset { chain: name, asset }) in accepted.iter().enumerate() {
        let chain = chains::find(chains, name, env);
        let chain = chain.map_err(|problem| Refusal::invalid(&format!("accepted_assets[{index}].chain"), problem))?;
        if !ASSETS.contains(&asset.as_str()) {
            let problem = format_args!("{asset:?} is not one of {}", ASSETS.join(", "));
            return Err(Refusal::invalid(&format!("accepted_assets[{index}].asset"), problem));
        }
        match chain.map(|chain| (chain, chain.token(asset))) {
            _ if accepted[..index].contains(pair) => {}
            Some((chain, Some(token))) => pairs.push((chain, token)),
            Some((_, None)) => dropped.push(format!("{name} has no {asset}")),
            None => dropped.push(format!("{name} is not configured under [chains]")),
        }
    }
    if pairs.is_empty() {
        return Err(Refusal::invalid("accepted_assets", dropped.join("; ")));
    }
    Ok(pairs)
}

fn amount(text: &str, pairs: &[(&Chain, &Token)]) -> Result<Amount, String> {
    let amount: Amount = text.parse().map_err(|problem| format!("{problem}"))?;
    if amount == Amount::ZERO || amount > MAX_AMOUNT {
        return Err(format!("it must be above 0 and at most {MAX_AMOUNT}"));
    }
    match pairs.iter().find(|(_, token)| amount.base_units(token.decimals).is_none()) {
        Some((chain, token)) => {
            Err(format!("{text} cannot be sent: {} on {} has {} decimals", token.name, chain.name, token.decimals))
        }
        None => Ok(amount),
    }
}

fn check_deadline(expires_at: Timestamp, env: Env, now: Timestamp, skew: Duration) -> Result<(), String> {
    let (limit, in_words) = match env {
        Env::Sandbox => (Duration::from_mins(30), "30 minutes"),
        Env::Live => (Duration::from_hours(24), "24 hours"),
    };
    if expires_at <= now {
        Err(format!("{expires_at} has passed; it is {now}"))
    } else if expires_at > now + limit + skew {
        Err(format!("a {env} order may expire at most {in_words} ahead; it is {now}"))
    } else {
        Ok(())
    }
}

fn check_metadata(json: &str) -> Result<(), String> {
    if json.len() > MAX_METADATA_BYTES {
        return Err(format!("it is larger than {MAX_METADATA_BYTES} bytes"));
    }
    match serde_json::from_str::<Map<String, Value>>(json) {
        Ok(object) if object.len() <= MAX_METADATA_KEYS => Ok(()),
        Ok(object) => Err(format!("it may have at most {MAX_METADATA_KEYS} keys, not {}", object.len())),
        Err(problem) => Err(format!("it must be a JSON object: {problem}")),
    }
}
