//! What the stages know about a chain: its tokens and when a transfer on it counts as confirmed.

mod registry;

use std::time::Duration;

pub use registry::{built_in, built_in_names, env_of_named, explorer_url};
pub use stablepipe_schemas::WatchedToken as Token;
use stablepipe_schemas::{Address, Amount, Env, Family, Invalid, Name};

#[derive(Clone, Debug)]
pub struct Chain {
    pub name: Name,
    pub family: Family,
    pub id: NetworkId,
    pub env: Env,
    pub tokens: Vec<Token>,
    /// Ascends by `from_amount`, from zero.
    pub tiers: Vec<Tier>,
    pub poll_interval: Duration,
}

#[derive(Clone, Debug, serde::Deserialize, Eq, PartialEq)]
#[serde(untagged, expecting = "a chain id, or on Solana the start of the genesis hash")]
pub enum NetworkId {
    Number(u64),
    /// How the genesis hash starts.
    Genesis(String),
}

impl NetworkId {
    pub fn is_served_by(&self, node: &Self) -> bool {
        match (self, node) {
            (Self::Genesis(start), Self::Genesis(hash)) => hash.starts_with(start),
            _ => self == node,
        }
    }
}

impl std::fmt::Display for NetworkId {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Number(number) => number.fmt(formatter),
            Self::Genesis(hash) => hash.fmt(formatter),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Tier {
    pub from_amount: Amount,
    pub threshold: Threshold,
}

#[derive(Clone, Copy, Debug)]
pub enum Threshold {
    /// A block counts itself.
    Blocks(usize),
    /// The head is this much younger than the block. It outlasts changes of block time.
    Age(Duration),
    Safe,
    Finalized,
}

impl Threshold {
    pub const MOST_BLOCKS: usize = 10_000;
}

impl Chain {
    pub fn token(&self, name: &str) -> Option<&Token> {
        self.tokens.iter().find(|token| token.name == name)
    }

    pub fn token_at(&self, contract: Address) -> Option<&Token> {
        self.tokens.iter().find(|token| token.contract == contract)
    }

    pub fn check_family(&self, address: Address) -> Result<Address, Invalid> {
        let problem =
            || Invalid(format!("it is an address for {} chains, and {} is not one", address.family(), self.name));
        (address.family() == self.family).then_some(address).ok_or_else(problem)
    }

    /// The index in `tiers` that applies to `amount`.
    pub fn tier_of(&self, amount: Amount) -> usize {
        self.tiers.iter().rposition(|tier| tier.from_amount <= amount).unwrap_or(0)
    }
}

/// Reads an address that a person gave. Mixed case is a checksum, and a wrong one means a typing mistake.
pub fn parse_address(text: &str) -> Result<Address, Invalid> {
    let address: Address = text.parse()?;
    if address.bytes().iter().all(|byte| *byte == 0) {
        return Err(Invalid("the zero address belongs to nobody".into()));
    }
    let Address::Evm(bytes) = address else { return Ok(address) };
    let has = |case: fn(&u8) -> bool| text.as_bytes()[2..].iter().any(case);
    let mixed = has(u8::is_ascii_lowercase) && has(u8::is_ascii_uppercase);
    if mixed && alloy::primitives::Address::from(bytes).to_checksum_buffer(None).as_str() != text {
        return Err(Invalid(format!("{text} fails its EIP-55 checksum; copy it again from the wallet")));
    }
    Ok(address)
}

pub fn is_name(text: &str) -> bool {
    (1..=40).contains(&text.len()) && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

/// The configured chain called `name`, or `None` for a known one that is not configured here.
pub fn find<'a>(configured: &'a [Chain], name: &str, env: Env) -> Result<Option<&'a Chain>, Invalid> {
    let chain = configured.iter().find(|chain| chain.name == name);
    match chain.map(|chain| chain.env).or_else(|| env_of_named(name)) {
        Some(its_env) if its_env == env => Ok(chain),
        Some(its_env) => Err(Invalid(format!("{name} needs a {its_env} key, and this is the {env} environment"))),
        None => {
            let names: Vec<_> = configured.iter().filter(|chain| chain.env == env).map(|chain| &chain.name).collect();
            Err(Invalid(format!("{name:?} is not a chain; those configured for {env} are {names:?}")))
        }
    }
}

/// An address at which a merchant is to be paid.
pub fn parse_recipient(text: &str, chains: &[Chain]) -> Result<Address, Invalid> {
    let address = parse_address(text)?;
    if chains.iter().flat_map(|chain| &chain.tokens).any(|token| token.contract == address) {
        return Err(Invalid("this is a token's contract, where payments would be lost".into()));
    }
    Ok(address)
}
