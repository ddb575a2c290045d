//! The `stablepipe` command.

mod api;
mod backend;
mod cli;
mod config;
mod doctor;
mod drill;
mod forward;
mod installation;
mod offline;
mod pages;
mod remote;
mod sandbox;
mod secrets;
mod server;

use std::{
    io::{IsTerminal, Write},
    path::PathBuf,
    process::ExitCode,
};

use clap::{CommandFactory, Parser, Subcommand, ValueEnum};
use tracing_subscriber::EnvFilter;

use crate::{
    config::Config,
    secrets::Secrets,
    server::{Role, Server},
};

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// By default jemalloc keeps freed pages for ten seconds, which under a backlog adds a quarter to the memory in use.
/// Large buffers pass from thread to thread, so they share one arena, and no thread keeps any for itself.
#[expect(unsafe_code)]
// SAFETY: jemalloc reads this symbol as a pointer to a C string, and defines it only weakly.
#[unsafe(export_name = "malloc_conf")]
static ALLOCATOR_OPTIONS: &[u8; 83] =
    b"dirty_decay_ms:100,oversize_threshold:131072,tcache_max:4096,cache_oblivious:false\0";

/// Turns USDC and USDT transfers into payment state on which a merchant can ship goods.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the pipeline and its API.
    Serve {
        /// The TOML configuration.
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
        /// The parts to run, separated by commas [default: all].
        #[arg(long, value_delimiter = ',')]
        role: Vec<Role>,
    },
    /// Check a configuration before going live. Exits with 1 if a check fails.
    Doctor(doctor::Args),
    /// Try it with simulated chains. Needs no network, service or configuration.
    Sandbox(sandbox::Args),
    /// Put a webhook receiver through eight failures, in a sandbox of its own.
    Drill(drill::Args),
    /// The receiver that `drill` starts.
    #[command(hide = true)]
    ExampleShop,
    /// Print completions for a shell.
    Completions { shell: clap_complete::Shell },
    #[command(flatten)]
    Operate(cli::Operation),
    #[command(flatten)]
    Offline(offline::Offline),
}

fn main() -> ExitCode {
    let command = Cli::parse().command;
    let level = match command {
        Command::Serve { .. } => "info",
        Command::Drill(_) => "error",
        _ => "warn",
    };
    let filter =
        EnvFilter::try_from_env("STABLEPIPE_LOG").unwrap_or_else(|_| format!("error,stablepipe={level}").into());
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    match std::env::var("STABLEPIPE_LOG_FORMAT").as_deref() {
        Ok("json") => logs.json().flatten_event(true).init(),
        _ => logs.with_ansi(std::io::stderr().is_terminal()).init(),
    }
    match run(command) {
        Ok(()) => ExitCode::SUCCESS,
        // A reader such as `head` has seen enough.
        Err(error)
            if error
                .downcast_ref::<std::io::Error>()
                .is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> anyhow::Result<()> {
    let tokio = tokio::runtime::Runtime::new()?;
    match command {
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "stablepipe", &mut script);
            Ok(std::io::stdout().write_all(&script)?)
        }
        Command::Operate(operation) => tokio.block_on(operation.run()),
        Command::Offline(command) => command.run(tokio.handle()),
        Command::Sandbox(args) => sandbox::run(args, tokio.handle()),
        Command::Doctor(args) => doctor::run(args, tokio.handle()),
        Command::Drill(args) => drill::run(args, tokio.handle()),
        Command::ExampleShop => tokio.block_on(stablepipe_receiver::shop::run()),
        Command::Serve { config, role } => {
            let config = Config::load(&config)?;
            let roles = if role.is_empty() { Role::value_variants() } else { &role };
            let listener = server::listen(config.listen)?;
            let server = Server::start(&config, || Secrets::from_environment(&config), roles, tokio.handle())?;
            tracing::info!("listening on http://{}", listener.local_addr()?);
            tokio.block_on(server::serve(listener, server.router.clone(), server::stop_signal()))
        }
    }
}
