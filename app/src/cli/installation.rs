//! Commands about the installation as a whole.

use std::{
    io::{BufReader, Write},
    path::Path,
};

use anyhow::{Context, ensure};
use reqwest::Method;
use serde_json::json;
use stablepipe_connectors::local::read_backup;

use super::{Call, Connection, batches::spinner, print::cell};
use crate::remote::Remote;

pub async fn audit(connection: &Connection) -> anyhow::Result<()> {
    let progress = spinner("auditing");
    let mut report = connection.send(&Call::post("/admin/v1/audit", json!({}))).await?;
    progress.finish_and_clear();
    let problems = report.as_object_mut().filter(|_| !connection.json).and_then(|report| report.remove("problems"));
    connection.output().answer(&report, "")?;
    problems.iter().filter_map(|list| list.as_array()).flatten().for_each(|problem| println!("{}", cell(problem)));
    ensure!(report["is_sound"] == true, "the audit found {} problems", report["problem_count"]);
    Ok(())
}

pub async fn backup(connection: &Connection, path: &Path) -> anyhow::Result<()> {
    let unwritable = || format!("cannot write {}", path.display());
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(".".as_ref());
    let (mut file, progress) =
        (tempfile::NamedTempFile::new_in(folder).with_context(unwritable)?, spinner("backing up"));
    let mut response = Remote::new(&connection.url)?
        .call(Method::GET, "/admin/v1/backup", connection.admin_token()?, &json!({}))
        .await?;
    while let Some(piece) = response.chunk().await.context("the backup broke off")? {
        file.write_all(&piece).with_context(unwritable)?;
    }
    read_backup(BufReader::new(file.reopen()?), |_, _, _| Ok(()))?;
    file.as_file().sync_all().with_context(unwritable)?;
    let bytes = file.persist(path).with_context(unwritable)?.metadata()?.len();
    progress.finish_and_clear();
    connection.output().answer(&json!({ "file": path.display().to_string(), "bytes": bytes }), "")
}
