//! Requests that only stablepipe itself makes. They have their own topics, so that ACLs can keep others out.

use serde::{Deserialize, Serialize};

use crate::{Address, AddressMode, Counters, Env, ManagedAddress, Name, Order, Refusal, tenant::has_tenant};

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Request {
    pub request_id: String,
    pub org: Name,
    pub env: Env,
    pub action: Action,
}

has_tenant!(Request);

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub enum Action {
    #[serde(rename = "stablepipe.ImportAddresses")]
    ImportAddresses(ImportAddresses),
    #[serde(rename = "stablepipe.GetOrder")]
    GetOrder(GetOrder),
    #[serde(rename = "stablepipe.GetCounters")]
    GetCounters(GetCounters),
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct ImportAddresses {
    pub mode: AddressMode,
    pub addresses: Vec<NewAddress>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct NewAddress {
    pub chain: Name,
    pub address: Address,
    pub label: Option<String>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct GetOrder {
    pub id: String,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct GetCounters {}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Answer {
    pub outcome: Answered,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub enum Answered {
    #[serde(rename = "stablepipe.Refusal")]
    Refusal(Refusal),
    #[serde(rename = "stablepipe.Order")]
    Order(Box<Order>),
    #[serde(rename = "stablepipe.Imported")]
    Imported(Imported),
    #[serde(rename = "stablepipe.Counters")]
    Counters(Counters),
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Imported {
    pub addresses: Vec<ManagedAddress>,
}
