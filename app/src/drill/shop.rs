//! A shop that the drills can see into: its process, its database, and the warehouse that it calls.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use anyhow::{Context, ensure};
use axum::{Json, Router, http::HeaderMap, routing::post};
use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags, OptionalExtension, types::FromSql};
use serde_json::Value;
use stablepipe_receiver::signature;

use super::rig::wait_for;
use crate::{
    forward::Forwarder,
    server::{self, ANY_PORT},
};

pub struct Shop {
    pub warehouse: Arc<Warehouse>,
    address: SocketAddr,
    secret: String,
    database: PathBuf,
    process: Mutex<(Command, Child)>,
}

#[derive(Default)]
pub struct Warehouse {
    /// The merchant order id and the idempotency key of each call.
    calls: Mutex<Vec<(String, String)>>,
    /// The next call takes effect and gets no answer.
    pub hangs_once: AtomicBool,
}

impl Warehouse {
    pub fn keys_for(&self, merchant_order_id: &str) -> Vec<String> {
        self.calls.lock().iter().filter(|(id, _)| id == merchant_order_id).map(|(_, key)| key.clone()).collect()
    }

    async fn ship(&self, headers: &HeaderMap, body: &Value) {
        let key = headers.get("Idempotency-Key").and_then(|value| value.to_str().ok()).unwrap_or_default();
        self.calls.lock().push((body["merchant_order_id"].as_str().unwrap_or_default().into(), key.into()));
        if self.hangs_once.swap(false, Relaxed) {
            std::future::pending::<()>().await;
        }
    }
}

impl Shop {
    pub async fn start(command: Option<&str>, directory: &Path) -> anyhow::Result<Self> {
        let words = match command {
            Some(text) => {
                shlex::split(text).filter(|words| !words.is_empty()).context("--shop: it is not a command")?
            }
            None => vec![std::env::current_exe()?.display().to_string(), "example-shop".into()],
        };
        let (warehouse, listener) = (Arc::<Warehouse>::default(), server::listen(ANY_PORT)?);
        let (address, database) = (server::listen(ANY_PORT)?.local_addr()?, directory.join("shop.db"));
        let secret = signature::secret_from(&rand::random::<[u8; 24]>());
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).stdin(Stdio::null()).stdout(Stdio::null());
        command.env("SHOP_LISTEN", address.to_string()).env("SHOP_SECRET", &secret).env("SHOP_DATABASE", &database);
        command.env("SHOP_WAREHOUSE", format!("http://{}/ship", listener.local_addr()?));

        let served = warehouse.clone();
        let ship = async move |headers: HeaderMap, Json(body): Json<Value>| served.ship(&headers, &body).await;
        tokio::spawn(server::serve(listener, Router::new().route("/ship", post(ship)), std::future::pending()));
        let child = command.spawn().with_context(|| format!("--shop: cannot start {}", words[0]))?;
        let shop = Self { warehouse, address, secret, database, process: Mutex::new((command, child)) };
        shop.wait_until_listening().await.map(|()| shop)
    }

    pub fn forwarder(&self) -> anyhow::Result<Forwarder> {
        Forwarder::new(format!("http://{}/webhooks", self.address).parse()?, self.secret.clone())
    }

    pub async fn kill_and_restart(&self) -> anyhow::Result<()> {
        {
            let (command, child) = &mut *self.process.lock();
            child.kill().and_then(|()| child.wait())?;
            *child = command.spawn()?;
        }
        self.wait_until_listening().await
    }

    async fn wait_until_listening(&self) -> anyhow::Result<()> {
        let is_listening = async || {
            ensure!(self.process.lock().1.try_wait()?.is_none(), "the shop has exited");
            Ok(std::net::TcpStream::connect(self.address).ok().map(drop))
        };
        wait_for("the shop to listen on SHOP_LISTEN", is_listening).await
    }

    pub fn query<T: FromSql>(&self, sql: &str, parameter: &str) -> anyhow::Result<Option<T>> {
        let database = Connection::open_with_flags(&self.database, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        database.query_row(sql, [parameter], |row| row.get(0)).optional().context("reading the shop's database")
    }
}

impl Drop for Shop {
    fn drop(&mut self) {
        let (_, child) = self.process.get_mut();
        child.kill().and_then(|()| child.wait()).ok();
    }
}
