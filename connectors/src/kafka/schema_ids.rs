//! With the user's own schema registry, the public topics carry its ids. They are swapped here, at the edge.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use serde::Deserialize;
use serde_json::json;
use stablepipe_pipeline::Fault;
use stablepipe_schemas::{
    Topic,
    codec::{Schema, schema_id},
};
use url::Url;

use super::{CALL_TIMEOUT, KafkaConfig};
use crate::describe;

/// Set on an id that is not the topic's, so that it cannot pass for one of ours.
const FOREIGN: u32 = 1 << 31;

/// The `[kafka.schema_registry]` section.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RegistryConfig {
    url: String,
    username: Option<String>,
    password: Option<String>,
}

/// From our id to the registry's. Empty without a registry.
#[derive(Clone, Default)]
pub struct SchemaIds(Arc<BTreeMap<u32, u32>>);

impl SchemaIds {
    /// Registers the schema of each public topic. A registry that has it already gives the same id.
    pub async fn register(config: &KafkaConfig, topics: &[Topic]) -> Result<Self, Fault> {
        #[derive(Deserialize)]
        struct Registered {
            id: u32,
        }
        let Some(RegistryConfig { url, username, password }) = &config.schema_registry else {
            return Ok(Self::default());
        };
        let failed = |why: String| Fault::Retry(format!("kafka.schema_registry: {why}"));
        let base =
            Url::parse(&format!("{}/", url.trim_end_matches('/'))).map_err(|error| failed(format!("url: {error}")))?;
        let (client, mut ids) = (reqwest::Client::new(), BTreeMap::new());
        // The chains' schema is registered even with no chain, so that the list of ids does not depend on them.
        for topic in topics.iter().chain(&[Topic::ChainRaw("any".into())]) {
            let Some(schema) = Schema::for_topic(topic) else { continue };
            let subject = format!("{}.{topic}-value", config.topic_prefix);
            if !topics.contains(topic) && ids.contains_key(&schema.id) {
                continue;
            }
            let url =
                base.join(&format!("subjects/{subject}/versions")).map_err(|error| failed(format!("url: {error}")))?;
            let mut request =
                client.post(url).timeout(CALL_TIMEOUT).header("Content-Type", "application/vnd.schemaregistry.v1+json");
            if let Some(username) = username {
                request = request.basic_auth(username, password.as_ref());
            }
            let sent = async {
                request
                    .body(json!({ "schema": schema.json }).to_string())
                    .send()
                    .await?
                    .error_for_status()?
                    .json()
                    .await
            };
            let Registered { id } =
                sent.await.map_err(|error| failed(format!("registering {subject}: {}", describe(error))))?;
            if ids.insert(schema.id, id).is_some_and(|earlier| earlier != id) {
                return Err(failed(format!("it gave {subject} another id than the same schema has elsewhere")));
            }
        }
        Ok(Self(Arc::new(ids)))
    }

    /// The registry's ids, in the order of ours.
    pub fn listed(&self) -> Vec<u32> {
        self.0.values().copied().collect()
    }

    pub(super) fn to_wire<'a>(&self, value: &'a [u8]) -> Cow<'a, [u8]> {
        match schema_id(value).and_then(|own| self.0.get(&own)) {
            Some(id) => with_id(value, *id).into(),
            None => value.into(),
        }
    }

    pub(super) fn read(&self, topic: &Topic, value: &[u8]) -> Vec<u8> {
        let public = if self.0.is_empty() { None } else { Schema::for_topic(topic) };
        match public.zip(schema_id(value)) {
            Some((schema, id)) => {
                with_id(value, if self.0.get(&schema.id) == Some(&id) { schema.id } else { id | FOREIGN })
            }
            None => value.to_vec(),
        }
    }
}

fn with_id(value: &[u8], id: u32) -> Vec<u8> {
    [&[0], &id.to_be_bytes()[..], &value[5..]].concat()
}
