//! An operator's commands. Each goes through the API, and prints a table or, with `--json`, the API's answer.

mod address_file;
mod batches;
mod grammar;
mod installation;
mod listen;
mod print;
mod webhooks;

use std::io::Write;

use anyhow::Context;
use reqwest::Method;
use serde_json::{Value, json};

pub use self::grammar::Operation;
use self::{grammar::*, print::Output};
use crate::remote::Remote;

impl Operation {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Orgs(Group { command, connection }) => connection.show(command.call()).await,
            Self::Keys(Group { command, connection }) => connection.show(command.call()).await,
            Self::Chains(Group { command, connection }) => command.run(&connection).await,
            Self::Orders(Group { command, connection }) => connection.show(command.call()).await,
            Self::Addresses(Group { command, connection }) => command.run(&connection).await,
            Self::Exceptions(Group { command, connection }) => connection.show(command.call()).await,
            Self::Refunds(Group { command, connection }) => connection.show(command.call()).await,
            Self::Endpoints(Group { command, connection }) => command.run(&connection).await,
            Self::Deliveries(Group { command, connection }) => connection.show(command.call()).await,
            Self::Listen(listen) => listen.run().await,
            Self::Settings { accept_late, accept_overpaid, connection } => {
                let method = if accept_late.or(accept_overpaid).is_some() { Method::PATCH } else { Method::GET };
                connection
                    .show(Call::new(
                        method,
                        "/v1/settings",
                        json!({ "accept_late": accept_late, "accept_overpaid": accept_overpaid }),
                    ))
                    .await
            }
            Self::Explain { query, connection } => {
                let answer = connection.send(&Call::new(Method::GET, "/v1/explain", json!({ "q": query }))).await?;
                connection.output().explanation(&answer)
            }
            Self::Rescan { chain, from_block, to_block, connection } => {
                batches::rescan(&connection, &chain, from_block..=to_block).await
            }
            Self::Check { chain, from_block, opening, connection } => {
                batches::check(&connection, &chain, from_block, &opening).await
            }
            Self::Audit(connection) => installation::audit(&connection).await,
            Self::Backup { file, connection } => installation::backup(&connection, &file).await,
            Self::Health(connection) => connection
                .output()
                .answer(&Remote::new(&connection.url)?.json(Method::GET, "/readyz", "", &json!({})).await?, ""),
            Self::Export { from, to, format, connection } => {
                let query =
                    json!({ "from": from, "to": to, "format": format.or(connection.json.then(|| "jsonl".into())) });
                let progress = batches::spinner("exporting");
                let response = Remote::new(&connection.url)?
                    .call(Method::GET, "/v1/reconciliation", connection.key()?, &query)
                    .await?;
                let bytes = response.bytes().await?;
                progress.finish_and_clear();
                Ok(std::io::stdout().write_all(&bytes)?)
            }
        }
    }
}

/// One request, and the columns in which to show a list that it returns.
struct Call {
    method: Method,
    path: String,
    fields: Value,
    columns: &'static str,
}

impl Call {
    fn new(method: Method, path: &str, fields: Value) -> Self {
        Self { method, path: path.into(), fields, columns: "" }
    }

    fn post(path: &str, fields: Value) -> Self {
        Self::new(Method::POST, path, fields)
    }

    /// `{id}` in the path stands for `id`, which stays one segment whatever it holds.
    fn on(method: Method, path: &str, id: &str, fields: Value) -> Self {
        let id: String = url::form_urlencoded::byte_serialize(id.as_bytes()).collect();
        Self::new(method, &path.replace("{id}", &id), fields)
    }

    /// Leaves out the fields that were not given, as a null would clear them.
    fn patch(path: &str, id: &str, mut fields: Value) -> Self {
        fields.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
        Self::on(Method::PATCH, path, id, fields)
    }

    fn list(path: &str, mut filters: Value, Paging { limit, offset }: Paging, columns: &'static str) -> Self {
        (filters["limit"], filters["offset"]) = (limit.into(), offset.into());
        Self { columns, ..Self::new(Method::GET, path, filters) }
    }
}

impl Connection {
    fn key(&self) -> anyhow::Result<&str> {
        self.key.as_deref().context("--key: give an API key, or set STABLEPIPE_KEY")
    }

    fn admin_token(&self) -> anyhow::Result<&str> {
        self.admin_token.as_deref().context("--admin-token: give it, or set STABLEPIPE_ADMIN_TOKEN")
    }

    fn output(&self) -> Output {
        Output { as_json: self.json }
    }

    async fn send(&self, call: &Call) -> anyhow::Result<Value> {
        let token = if call.path.starts_with("/admin/") { self.admin_token()? } else { self.key()? };
        Remote::new(&self.url)?.json(call.method.clone(), &call.path, token, &call.fields).await
    }

    async fn show(&self, call: Call) -> anyhow::Result<()> {
        self.output().answer(&self.send(&call).await?, call.columns)
    }
}

impl Orgs {
    fn call(self) -> Call {
        match self {
            Self::Create { org } => Call::post("/admin/v1/orgs", json!({ "org": org })),
            Self::List(paging) => Call::list("/admin/v1/orgs", json!({}), paging, "org created_at"),
        }
    }
}

impl Keys {
    fn call(self) -> Call {
        match self {
            Self::Create { org, env, read_only, name } => {
                Call::post("/admin/v1/keys", json!({ "org": org, "env": env, "read_only": read_only, "name": name }))
            }
            Self::List { org, paging } => Call::list(
                "/admin/v1/keys",
                json!({ "org": org }),
                paging,
                "id org env name read_only created_at revoked_at",
            ),
            Self::Reseal => Call::post("/admin/v1/reseal", json!({})),
            Self::Revoke { id } => Call::on(Method::POST, "/admin/v1/keys/{id}/revoke", &id, json!({})),
        }
    }
}

impl Chains {
    async fn run(self, connection: &Connection) -> anyhow::Result<()> {
        const AFFECTED: &str = "org payment_order_id amount asset block_number tx_hash";
        if let Self::Resume { chain, by, note } = self {
            let call =
                Call::on(Method::POST, "/admin/v1/chains/{id}/resume", &chain, json!({ "by": by, "note": note }));
            return connection.show(Call { columns: AFFECTED, ..call }).await;
        }
        let answer = connection.send(&Call::new(Method::GET, "/admin/v1/chains", json!({}))).await?;
        connection.output().answer(&answer, "chain env head finalized is_halted")?;
        for chain in
            answer["items"].as_array().into_iter().flatten().filter(|it| it["is_halted"] == true && !connection.json)
        {
            println!("\nThe halt of {}:", print::cell(&chain["chain"]));
            connection.output().answer(&chain["halts"][0], AFFECTED)?;
        }
        Ok(())
    }
}

impl Orders {
    fn call(self) -> Call {
        match self {
            Self::List { status, paging } => Call::list(
                "/v1/payment-orders",
                json!({ "status": status }),
                paging,
                "id merchant_order_id amount status created_at",
            ),
            Self::Show { id } => Call::on(Method::GET, "/v1/payment-orders/{id}", &id, json!({})),
            Self::Cancel { id } => Call::on(Method::POST, "/v1/payment-orders/{id}/cancel", &id, json!({})),
            Self::Expire { id } => Call::on(Method::POST, "/v1/payment-orders/{id}/expire", &id, json!({})),
        }
    }
}

impl Addresses {
    async fn run(self, connection: &Connection) -> anyhow::Result<()> {
        const COLUMNS: &str = "id chain address mode status label";
        let call = match self {
            Self::Import { file, chain, mode, dry_run } => {
                let bytes = std::fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
                let entries =
                    address_file::parse(&bytes, chain.as_deref()).with_context(|| file.display().to_string())?;
                return match dry_run {
                    true => connection.output().answer(&json!({ "addresses": entries }), "chain address label"),
                    false => batches::import(connection, &entries, &mode).await,
                };
            }
            Self::List { chain, status, paging } => {
                Call::list("/v1/addresses", json!({ "chain": chain, "status": status }), paging, COLUMNS)
            }
            Self::Pools => Call {
                columns: "chain available allocated total threshold",
                ..Call::new(Method::GET, "/v1/addresses/pools", json!({}))
            },
            Self::Set { id, label, mode, status } => {
                Call::patch("/v1/addresses/{id}", &id, json!({ "label": label, "mode": mode, "status": status }))
            }
            Self::Delete { id } => Call::on(Method::DELETE, "/v1/addresses/{id}", &id, json!({})),
            Self::Xpub { chain, xpub, keep_available } => {
                anyhow::ensure!(
                    !stablepipe_pipeline::xpub::looks_secret(&xpub),
                    "xpub: this looks like a private key or a seed phrase; it was not sent"
                );
                Call {
                    columns: COLUMNS,
                    ..Call::post(
                        "/v1/addresses/xpubs",
                        json!({ "chain": chain, "xpub": xpub, "keep_available": keep_available }),
                    )
                }
            }
        };
        connection.show(call).await
    }
}

impl Exceptions {
    fn call(self) -> Call {
        match self {
            Self::List { status, kind, paging } => Call::list(
                "/v1/exceptions",
                json!({ "status": status, "kind": kind }),
                paging,
                "id kind status amount asset chain transfer_status payment_order_id",
            ),
            Self::Resolve { id, resolution, by, note, order, with } => {
                let body = json!({ "resolution": resolution, "by": by, "note": note, "payment_order_id": order, "with": with });
                Call::on(Method::POST, "/v1/exceptions/{id}/resolve", &id, body)
            }
        }
    }
}

impl Refunds {
    fn call(self) -> Call {
        match self {
            Self::Create { order, exception, amount, to } => Call::post(
                "/v1/refunds",
                json!({ "payment_order_id": order, "exception_id": exception, "amount": amount, "destination_address": to }),
            ),
            Self::Submit { id, tx_hash } => {
                Call::on(Method::POST, "/v1/refunds/{id}/submit", &id, json!({ "tx_hash": tx_hash }))
            }
            Self::Cancel { id } => Call::on(Method::POST, "/v1/refunds/{id}/cancel", &id, json!({})),
            Self::List { status, paging } => Call::list(
                "/v1/refunds",
                json!({ "status": status }),
                paging,
                "id status amount asset chain destination_address payment_order_id",
            ),
        }
    }
}
