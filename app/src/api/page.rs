use aide::{OperationInput, generate::GenContext, openapi::Operation};
use axum::{extract::FromRequestParts, http::request::Parts};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ApiError, extract::Query};

const MOST_ITEMS: usize = 200;

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Paging {
    #[schemars(range(min = 1, max = MOST_ITEMS))]
    pub limit: usize,
    pub offset: usize,
}

impl Default for Paging {
    fn default() -> Self {
        Self { limit: 50, offset: 0 }
    }
}

impl<S: Sync> FromRequestParts<S> for Paging {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        match Query::<Self>::from_request_parts(parts, state).await? {
            Query(paging @ Self { limit: 1..=MOST_ITEMS, .. }) => Ok(paging),
            _ => Err(ApiError::invalid("limit", format_args!("it must be from 1 to {MOST_ITEMS}"))),
        }
    }
}

impl OperationInput for Paging {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        Query::<Self>::operation_input(context, operation);
    }
}

#[derive(JsonSchema, Serialize)]
#[schemars(rename = "{T}Page")]
pub struct Page<T> {
    items: Vec<T>,
    has_more: bool,
    total: usize,
}

impl Paging {
    pub fn of<T>(self, items: impl Iterator<Item = T>, total: usize) -> Page<T> {
        Page { items: items.collect(), has_more: self.offset.saturating_add(self.limit) < total, total }
    }

    /// For a list that is in memory, whole.
    pub fn cut<T>(self, all: impl ExactSizeIterator<Item = T>) -> Page<T> {
        let total = all.len();
        self.of(all.skip(self.offset).take(self.limit), total)
    }
}

/// The one value that a filter names, or else all of them.
pub fn one_or_all<T: Copy>(one: Option<T>, all: &[T]) -> Vec<T> {
    one.map_or_else(|| all.to_vec(), |one| vec![one])
}
