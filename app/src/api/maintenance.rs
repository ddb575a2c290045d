//! Audit, backup, and the change of the master key.

use std::io::{self, BufWriter, Write};

use aide::{OperationOutput, generate::GenContext, openapi};
use axum::{
    body::{Body, Bytes},
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
};
use schemars::JsonSchema;
use serde::Serialize;
use stablepipe_pipeline::{
    Fault,
    runtime::{
        Job,
        maintenance::{Auditor, Report},
    },
};
use stablepipe_schemas::{Action, Deployment, Endpoint, EndpointChange, Refusal};
use tokio::{
    runtime::Handle,
    sync::{Semaphore, mpsc},
};

use super::{
    ApiError, State,
    auth::Admin,
    reply::{Found, documented_as, reply},
};

const BACKUP_TYPE: &str = "application/octet-stream";

/// An audit holds a shard's history in memory.
static AUDITS: Semaphore = Semaphore::const_new(1);

pub async fn audit(api: State, _: Admin) -> Found<Report> {
    let (turn, tokio) = (AUDITS.acquire().await, Handle::current());
    let job = StopOnDrop(Job::new("audit", tokio.clone()));
    let own = job.0.clone();
    let audited = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        let auditor = Auditor {
            log: &*api.log,
            store: api.store.clone(),
            directory: &api.directory,
            chains: &api.chains,
            job: &own,
        };
        tokio.block_on(auditor.run())
    });
    reply(audited.await.map_err(Fault::retry("auditing"))?.map_err(ApiError::for_operator)?)
}

/// For a caller that hangs up.
struct StopOnDrop(Job);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.stop();
    }
}

pub struct Backup(mpsc::Receiver<io::Result<Bytes>>);

pub async fn backup(api: State, _: Admin) -> Result<Backup, ApiError> {
    let on_cluster = || {
        Refusal::wrong_status("only an embedded installation is backed up this way; back up Kafka and ScyllaDB instead")
    };
    let (disk, (pieces, stream)) = (api.disk.clone().ok_or_else(on_cluster)?, mpsc::channel(4));
    tokio::task::spawn_blocking(move || {
        if let Err(fault) = disk.write_backup(&mut BufWriter::with_capacity(1 << 20, Pieces(pieces.clone()))) {
            tracing::warn!("a backup failed: {fault}");
            pieces.blocking_send(Err(io::Error::other(fault))).ok();
        }
    });
    Ok(Backup(stream))
}

struct Pieces(mpsc::Sender<io::Result<Bytes>>);

impl Write for Pieces {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0
            .blocking_send(Ok(Bytes::copy_from_slice(bytes)))
            .map(|()| bytes.len())
            .map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl IntoResponse for Backup {
    fn into_response(mut self) -> Response {
        let pieces = futures_util::stream::poll_fn(move |context| self.0.poll_recv(context));
        ([(CONTENT_TYPE, BACKUP_TYPE)], Body::from_stream(pieces)).into_response()
    }
}

impl OperationOutput for Backup {
    type Inner = String;

    fn inferred_responses(_: &mut GenContext, _: &mut openapi::Operation) -> Vec<(Option<u16>, openapi::Response)> {
        documented_as("The file that `stablepipe restore` takes.", &[BACKUP_TYPE])
    }
}

#[derive(JsonSchema, Serialize)]
pub struct Resealed {
    resealed: usize,
}

/// Afterwards only the first master key is needed.
pub async fn reseal(api: State, _: Admin) -> Found<Resealed> {
    api.refresh_directory().await?;
    let mut resealed = 0;
    for endpoint in api.directory.follow_endpoints() {
        let endpoint = endpoint.borrow().clone();
        let again = |sealed: &Vec<u8>| {
            let secret = api.master_key.open(sealed, &endpoint.id.0)?;
            Some((sealed.clone(), api.master_key.seal(&secret, &endpoint.id.0)))
        };
        let pairs: Option<Vec<_>> = endpoint.secrets.iter().map(|secret| again(&secret.sealed)).collect();
        let pairs = pairs
            .ok_or_else(|| Refusal::wrong_status(format!("no master key here opens the secret of {}", endpoint.id)))?;
        resealed += pairs.len();
        let change = Action::ChangeEndpoint(endpoint.id.to_string(), EndpointChange::Reseal(pairs));
        api.look_up::<Endpoint>(&endpoint.tenant(), change).await?;
    }
    let deployment = api.directory.deployment().expect("the first start made it");
    api.put_in_directory(Deployment {
        master_key_check: api.master_key.seal(b"", deployment.id.as_bytes()),
        ..deployment
    })
    .await?;
    reply(Resealed { resealed })
}
