//! The read calls of the Confluent schema registry API, over the built-in schemas. Each subject has one version.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Router,
    body::Bytes,
    extract::Path,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use serde_json::{Value, json};
use stablepipe_schemas::{Topic, codec::Schema};

use crate::config::Config;

type Subjects = axum::extract::State<Arc<BTreeMap<String, &'static Schema>>>;
type Answer = Result<Found, NotFound>;

struct Found(Value);

/// The registry's own error code, and what is missing.
struct NotFound(u32, &'static str);

const NO_SUBJECT: NotFound = NotFound(40401, "Subject");
const NO_VERSION: NotFound = NotFound(40402, "Version");
const NO_SCHEMA: NotFound = NotFound(40403, "Schema");

pub fn routes(config: &Config) -> Router {
    let topic_prefix = config.cluster.as_ref().map_or("stablepipe", |(kafka, _)| &kafka.topic_prefix);
    let subject = |topic: Topic| Some((format!("{topic_prefix}.{topic}-value"), Schema::for_topic(&topic)?));
    let subjects = config.topics().into_iter().filter_map(subject).collect();
    let compatibility = get(async || Found(json!({ "compatibilityLevel": "BACKWARD_TRANSITIVE" })));
    Router::new()
        .route(
            "/schemas/ids/{id}",
            get(async |Path(id): Path<String>| by_id(&id).map(|it| Found(json!({ "schema": it.json })))),
        )
        .route("/schemas/ids/{id}/versions", get(uses_of))
        .route("/schemas/types", get(async || Found(json!(["AVRO"]))))
        .route("/subjects", get(async |subjects: Subjects| Found(subjects.keys().cloned().collect())))
        .route("/subjects/{subject}", post(look_up))
        .route("/subjects/{subject}/versions", get(versions).post(look_up))
        .route("/subjects/{subject}/versions/{version}", get(version))
        .route("/config", compatibility.clone())
        .route("/config/{subject}", compatibility)
        // Current clients first ask for a topic's associations, and take only a 404 for "none".
        .fallback(async || NotFound(404, "Route"))
        .with_state(Arc::new(subjects))
}

fn by_id(id: &str) -> Result<&'static Schema, NotFound> {
    Schema::all().iter().find(|schema| Ok(schema.id) == id.parse()).ok_or(NO_SCHEMA)
}

async fn uses_of(subjects: Subjects, Path(id): Path<String>) -> Answer {
    let id = by_id(&id)?.id;
    let users = subjects.iter().filter(|(_, schema)| schema.id == id);
    Ok(Found(users.map(|(subject, _)| json!({ "subject": subject, "version": 1 })).collect()))
}

async fn versions(subjects: Subjects, Path(subject): Path<String>) -> Answer {
    subjects.get(&subject).map(|_| Found(json!([1]))).ok_or(NO_SUBJECT)
}

async fn version(subjects: Subjects, Path((subject, version)): Path<(String, String)>) -> Answer {
    let schema = subjects.get(&subject).ok_or(NO_SUBJECT)?;
    matches!(version.as_str(), "1" | "latest" | "-1").then(|| describe(&subject, schema)).ok_or(NO_VERSION)
}

/// Also answers a client that registers the very schema that is here, as serializers do by default.
async fn look_up(subjects: Subjects, Path(subject): Path<String>, body: Bytes) -> Answer {
    let schema = subjects.get(&subject).ok_or(NO_SUBJECT)?;
    let request: Value = serde_json::from_slice(&body).unwrap_or_default();
    request["schema"]
        .as_str()
        .filter(|json| schema.is_same_as(json))
        .map(|_| describe(&subject, schema))
        .ok_or(NO_SCHEMA)
}

fn describe(subject: &str, schema: &Schema) -> Found {
    Found(json!({ "subject": subject, "version": 1, "id": schema.id, "schema": schema.json }))
}

impl IntoResponse for Found {
    fn into_response(self) -> Response {
        ([(CONTENT_TYPE, "application/vnd.schemaregistry.v1+json")], self.0.to_string()).into_response()
    }
}

impl IntoResponse for NotFound {
    fn into_response(self) -> Response {
        let body = json!({ "error_code": self.0, "message": format!("{} not found", self.1) });
        (StatusCode::NOT_FOUND, Found(body)).into_response()
    }
}
