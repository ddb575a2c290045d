//! The checkout, link and console pages. They are static, and get all their data from the API.

use axum::{
    Router,
    extract::Path,
    http::{HeaderName, StatusCode, header},
    response::{IntoResponse, Redirect, Response},
    routing::get,
};

#[derive(rust_embed::Embed)]
#[folder = "web"]
struct Files;

const HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    // A checkout's address holds its secret.
    (header::REFERRER_POLICY, "no-referrer"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::CACHE_CONTROL, "no-cache"),
];

pub fn routes() -> Router {
    Router::new()
        .route("/", get(async || Redirect::to("/console")))
        .route("/console", get(async || file("console.html")))
        .route("/c/{id}", get(async || file("checkout.html")))
        .route("/l/{org}/{env}/{id}", get(async || file("link.html")))
        .route("/assets/{name}", get(async |Path(name): Path<String>| file(&name)))
}

fn file(name: &str) -> Response {
    let Some(file) = Files::get(name) else { return (StatusCode::NOT_FOUND, HEADERS).into_response() };
    let kind = format!("{}; charset=utf-8", file.metadata.mimetype());
    (HEADERS, [(header::CONTENT_TYPE, kind)], file.data).into_response()
}
