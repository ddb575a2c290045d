//! What an operator can type.

use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::{
    listen::Listen,
    webhooks::{Deliveries, Endpoints},
};

#[derive(Args)]
pub struct Connection {
    /// The running stablepipe.
    #[arg(long, env = "STABLEPIPE_URL", default_value = "http://127.0.0.1:8080", global = true)]
    pub url: String,
    /// An API key, which fixes the org and the environment.
    #[arg(long, env = "STABLEPIPE_KEY", hide_env_values = true, global = true)]
    pub key: Option<String>,
    /// Needed for orgs, keys, chains, audit and backup.
    #[arg(long, env = "STABLEPIPE_ADMIN_TOKEN", hide_env_values = true, global = true)]
    pub admin_token: Option<String>,
    /// Print JSON, for scripts.
    #[arg(long, global = true)]
    pub json: bool,
}

/// A command and where to send it.
#[derive(Args)]
pub struct Group<S: Subcommand> {
    #[command(subcommand)]
    pub command: S,
    #[command(flatten)]
    pub connection: Connection,
}

#[derive(Args)]
pub struct Paging {
    #[arg(long, default_value_t = 50)]
    pub limit: u32,
    #[arg(long, default_value_t = 0)]
    pub offset: u32,
}

#[derive(Subcommand)]
pub enum Operation {
    /// Create and list orgs.
    Orgs(Group<Orgs>),
    /// Create, list and revoke API keys.
    Keys(Group<Keys>),
    /// Show how far each chain is read, and resume one that halted.
    Chains(Group<Chains>),
    /// List, show and end orders.
    Orders(Group<Orders>),
    /// Fill and inspect the address pools.
    Addresses(Group<Addresses>),
    /// List and resolve transfers that paid nothing.
    Exceptions(Group<Exceptions>),
    /// Record refunds, which you send yourself.
    Refunds(Group<Refunds>),
    /// Manage webhook endpoints.
    Endpoints(Group<Endpoints>),
    /// Inspect and replay webhook deliveries.
    Deliveries(Group<Deliveries>),
    /// Print your events as they happen, and forward them to a local URL.
    Listen(Listen),
    /// Show or change what is accepted without an operator.
    Settings {
        #[arg(long)]
        accept_late: Option<bool>,
        #[arg(long)]
        accept_overpaid: Option<bool>,
        #[command(flatten)]
        connection: Connection,
    },
    /// Say what was seen, and why it did or did not pay.
    Explain {
        /// A transaction hash, an address, an order's id or a merchant order id.
        query: String,
        #[command(flatten)]
        connection: Connection,
    },
    /// Read final blocks again, to find missed transfers.
    Rescan {
        chain: String,
        from_block: u32,
        to_block: u32,
        #[command(flatten)]
        connection: Connection,
    },
    /// Print the final transfers of a period, with totals.
    Export {
        /// The first block time, such as 2027-01-01T00:00:00Z.
        #[arg(long)]
        from: Option<String>,
        /// The first block time to leave out.
        #[arg(long)]
        to: Option<String>,
        /// csv or jsonl [default: csv, or jsonl with --json].
        #[arg(long)]
        format: Option<String>,
        #[command(flatten)]
        connection: Connection,
    },
    /// Recompute from the topics and the ledger that nothing is false, lost or doubled. Exits with 1 if something is.
    Audit(Connection),
    /// Save a running embedded installation to a file. Keep the master key too: it is not in there.
    Backup {
        file: PathBuf,
        #[command(flatten)]
        connection: Connection,
    },
    /// Exit with 0 only if the server is ready.
    Health(Connection),
    /// Compare the books with the chain's balances. Exits with 1 if they differ.
    Check {
        chain: String,
        /// The block of the opening balances [default: the head when each address was imported].
        #[arg(long)]
        from_block: Option<u32>,
        /// On TRON and Solana, an opening balance that is not zero.
        #[arg(long, value_name = "ADDRESS:ASSET:BASE_UNITS")]
        opening: Vec<String>,
        #[command(flatten)]
        connection: Connection,
    },
}

#[derive(Subcommand)]
pub enum Orgs {
    /// Create an org.
    Create { org: String },
    /// List orgs.
    List(Paging),
}

#[derive(Subcommand)]
pub enum Keys {
    /// Create a key. It is shown once.
    Create {
        org: String,
        /// sandbox or live.
        #[arg(long)]
        env: String,
        #[arg(long)]
        read_only: bool,
        #[arg(long)]
        name: Option<String>,
    },
    /// List keys.
    List {
        #[arg(long)]
        org: Option<String>,
        #[command(flatten)]
        paging: Paging,
    },
    /// Revoke a key.
    Revoke { id: String },
    /// Seal every stored secret again with the first master key, so that the others can go.
    Reseal,
}

#[derive(Subcommand)]
pub enum Chains {
    /// List chains, and the transfers that a halt affects.
    List,
    /// Accept a reorg below the final mark, and read on. Finalized orders stay finalized.
    Resume {
        chain: String,
        /// Who decided.
        #[arg(long)]
        by: String,
        /// Why.
        #[arg(long)]
        note: String,
    },
}

#[derive(Subcommand)]
pub enum Orders {
    /// List orders.
    List {
        #[arg(long)]
        status: Option<String>,
        #[command(flatten)]
        paging: Paging,
    },
    /// Show an order and its timeline.
    Show { id: String },
    /// Cancel an unpaid order.
    Cancel { id: String },
    /// Expire an order that a stalled chain holds open.
    Expire { id: String },
}

#[derive(Subcommand)]
pub enum Addresses {
    /// Import a list, or a CSV with an address column and perhaps chain and label columns.
    Import {
        file: PathBuf,
        /// For lines that name no chain.
        #[arg(long)]
        chain: Option<String>,
        /// single or shared.
        #[arg(long, default_value = "single")]
        mode: String,
        /// Print what the file holds, and import nothing.
        #[arg(long)]
        dry_run: bool,
    },
    /// List addresses.
    List {
        #[arg(long)]
        chain: Option<String>,
        #[arg(long)]
        status: Option<String>,
        #[command(flatten)]
        paging: Paging,
    },
    /// Show how full each pool is.
    Pools,
    /// Change an address.
    Set {
        id: String,
        #[arg(long)]
        label: Option<String>,
        #[arg(long)]
        mode: Option<String>,
        /// available, reserved or disabled.
        #[arg(long)]
        status: Option<String>,
    },
    /// Delete an address. It stays watched.
    Delete { id: String },
    /// Keep a pool filled from an account's extended public key.
    Xpub {
        chain: String,
        xpub: String,
        #[arg(long)]
        keep_available: Option<u32>,
    },
}

#[derive(Subcommand)]
pub enum Exceptions {
    /// List exceptions.
    List {
        #[arg(long)]
        status: Option<String>,
        #[arg(long)]
        kind: Option<String>,
        #[command(flatten)]
        paging: Paging,
    },
    /// Resolve an exception.
    Resolve {
        id: String,
        /// accept, refund, credit or ticket.
        resolution: String,
        /// Who decided.
        #[arg(long)]
        by: String,
        /// Why.
        #[arg(long)]
        note: Option<String>,
        /// The order that an accepted transfer pays, if it is tied to none or another.
        #[arg(long)]
        order: Option<String>,
        /// Another exception to resolve in the same step.
        #[arg(long)]
        with: Vec<String>,
    },
}

#[derive(Subcommand)]
pub enum Refunds {
    /// Request a refund of an order or an exception.
    Create {
        #[arg(long, required_unless_present = "exception", conflicts_with = "exception")]
        order: Option<String>,
        #[arg(long)]
        exception: Option<String>,
        #[arg(long)]
        amount: String,
        /// Where you will send it.
        #[arg(long)]
        to: String,
    },
    /// Name the transaction that you sent.
    Submit { id: String, tx_hash: String },
    /// Cancel a refund that was not submitted.
    Cancel { id: String },
    /// List refunds.
    List {
        #[arg(long)]
        status: Option<String>,
        #[command(flatten)]
        paging: Paging,
    },
}
