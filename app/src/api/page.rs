use axum::{
    Json,
    extract::FromRequestParts,
    http::request::Parts,
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};

use super::{ApiError, extract::Query};

const MOST_ITEMS: usize = 200;

#[derive(Clone, Copy, Deserialize)]
#[serde(default)]
pub struct Paging {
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

#[derive(Serialize)]
struct Page<T> {
    items: Vec<T>,
    has_more: bool,
    total: usize,
}

impl Paging {
    pub fn answer(self, items: impl Iterator<Item = impl Serialize>, total: usize) -> Response {
        Json(Page { items: items.collect(), has_more: self.offset.saturating_add(self.limit) < total, total })
            .into_response()
    }
}

/// The one value that a filter names, or else all of them.
pub fn one_or_all<T: Copy>(one: Option<T>, all: &[T]) -> Vec<T> {
    one.map_or_else(|| all.to_vec(), |one| vec![one])
}
