//! The admin token and the master key: from the environment or, when embedded, from the data directory.

use std::{
    io::{ErrorKind, Write},
    os::unix::fs::DirBuilderExt,
    path::Path,
};

use anyhow::{Context, bail, ensure};
use stablepipe_connectors::MasterKey;

use crate::config::Config;

const SHORTEST_TOKEN: usize = 8;

pub struct Secrets {
    pub admin_token: String,
    pub master_key: MasterKey,
}

impl Secrets {
    pub fn from_environment(config: &Config) -> anyhow::Result<Self> {
        Self::find(config, |name| std::env::var(name).ok())
    }

    /// Reads and creates no file.
    pub fn check_environment(config: &Config) -> anyhow::Result<()> {
        Self::parse(config, |name| std::env::var(name).ok(), |_| Ok("0".repeat(64))).map(drop)
    }

    /// `given` looks a variable up.
    pub fn find(config: &Config, given: impl Fn(&str) -> Option<String>) -> anyhow::Result<Self> {
        Self::create_directory(config)?;
        Self::parse(config, given, |file| read_or_generate(&config.data_dir, file))
    }

    pub fn create_directory(config: &Config) -> anyhow::Result<()> {
        let created = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&config.data_dir);
        created.with_context(|| format!("data_dir: cannot create {}", config.data_dir.display()))
    }

    /// For stored data, which a new key could not open.
    pub fn existing_master_key(config: &Config) -> anyhow::Result<MasterKey> {
        let text = std::env::var("STABLEPIPE_MASTER_KEY")
            .or_else(|_| std::fs::read_to_string(config.data_dir.join("master_key")));
        text.ok()
            .context("set it to the installation's key")
            .and_then(|text| Ok(text.parse()?))
            .context("STABLEPIPE_MASTER_KEY")
    }

    fn parse(
        config: &Config,
        given: impl Fn(&str) -> Option<String>,
        stored: impl Fn(&str) -> std::io::Result<String>,
    ) -> anyhow::Result<Self> {
        let find = |variable: &str, file: &str| match given(variable) {
            Some(value) => Ok(value.trim().to_owned()),
            None if config.cluster.is_some() => {
                bail!("{variable}: set it to the same value in every process; make one with `openssl rand -hex 32`")
            }
            None => stored(file).with_context(|| format!("data_dir: cannot keep {file} in it")),
        };
        let admin_token = find("STABLEPIPE_ADMIN_TOKEN", "admin_token")?;
        ensure!(
            admin_token.len() >= SHORTEST_TOKEN,
            "STABLEPIPE_ADMIN_TOKEN: it must have at least {SHORTEST_TOKEN} characters"
        );
        Ok(Self {
            admin_token,
            master_key: find("STABLEPIPE_MASTER_KEY", "master_key")?.parse().context("STABLEPIPE_MASTER_KEY")?,
        })
    }
}

fn read_or_generate(directory: &Path, name: &str) -> std::io::Result<String> {
    let path = directory.join(name);
    match std::fs::read_to_string(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let secret = const_hex::encode(rand::random::<[u8; 32]>());
            write_private(&path, secret.as_bytes())?;
            tracing::info!("generated {}", path.display());
            Ok(secret)
        }
        found => Ok(found?.trim().to_owned()),
    }
}

/// Whole or not at all, and readable by its owner alone.
pub fn write_private(path: &Path, content: &[u8]) -> std::io::Result<()> {
    let directory = path.parent().expect("a file is in a directory");
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    std::fs::File::open(directory)?.sync_all()
}
