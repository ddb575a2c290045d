//! What the stages know about a chain: its tokens and when a transfer on it counts as confirmed.

mod registry;

use std::time::Duration;

pub use registry::{built_in, built_in_names, env_of_named};
pub use stablepipe_schemas::WatchedToken as Token;
use stablepipe_schemas::{Address, Amount, Env, Invalid, Name};

#[derive(Clone, Debug)]
pub struct Chain {
    pub name: Name,
    pub id: u64,
    pub env: Env,
    pub tokens: Vec<Token>,
    /// Ascends by `from_amount`, from zero.
    pub tiers: Vec<Tier>,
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

impl Chain {
    pub fn token(&self, name: &str) -> Option<&Token> {
        self.tokens.iter().find(|token| token.name == name)
    }

    /// The index in `tiers` that applies to `amount`.
    pub fn tier_of(&self, amount: Amount) -> usize {
        self.tiers.iter().rposition(|tier| tier.from_amount <= amount).unwrap_or(0)
    }
}

/// Reads an address that a person gave. Mixed case is a checksum, and a wrong one means a typing mistake.
pub fn parse_address(text: &str) -> Result<Address, Invalid> {
    let address = text.parse()?;
    let Address::Evm(bytes) = address;
    let has = |case: fn(&u8) -> bool| text.as_bytes()[2..].iter().any(case);
    let mixed = has(u8::is_ascii_lowercase) && has(u8::is_ascii_uppercase);
    if mixed && alloy::primitives::Address::from(bytes).to_checksum_buffer(None).as_str() != text {
        return Err(Invalid(format!("{text} fails its EIP-55 checksum; copy it again from the wallet")));
    }
    if bytes == [0; 20] {
        return Err(Invalid("the zero address belongs to nobody".into()));
    }
    Ok(address)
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

/// In the form that transfers carry it.
pub fn parse_tx_hash(text: &str) -> Result<String, Invalid> {
    let hash = const_hex::decode_to_array::<_, 32>(text.trim());
    hash.map(const_hex::encode_prefixed).map_err(|_| Invalid("a transaction hash is 0x and 64 hex digits".into()))
}

/// An address at which a merchant is to be paid.
pub fn parse_recipient(text: &str, chains: &[Chain]) -> Result<Address, Invalid> {
    let address = parse_address(text)?;
    if chains.iter().flat_map(|chain| &chain.tokens).any(|token| token.contract == address) {
        return Err(Invalid("this is a token's contract, where payments would be lost".into()));
    }
    Ok(address)
}
