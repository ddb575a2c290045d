//! The token program's instructions that move tokens, or that say whose an account is.

use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::Value;
use stablepipe_schemas::Address;

use super::TOKEN_PROGRAM;

const BATCH: u8 = 255;
const ACCOUNT_OWNER: u8 = 2;
/// The most that a program may pass to another, in Base58. Decoding takes time by the square of the length.
const LONGEST_DATA: usize = 14_000;

static PROGRAM: LazyLock<Address> = LazyLock::new(|| TOKEN_PROGRAM.parse().expect("it is an address"));

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Instruction {
    program_id_index: Option<usize>,
    program_id: Option<Address>,
    #[serde(default)]
    accounts: Vec<Account>,
    #[serde(default)]
    data: String,
    parsed: Option<Value>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Account {
    Index(usize),
    Key(Address),
}

pub enum Operation {
    /// With no source it mints, and with no destination it burns.
    Move {
        source: Option<Address>,
        destination: Option<Address>,
        amount: u64,
    },
    Open {
        account: Address,
        mint: Address,
        owner: Address,
    },
    Close {
        account: Address,
    },
    HandOver {
        account: Address,
        owner: Address,
    },
}

impl Instruction {
    /// Each with its place, if it is in a batch.
    pub fn operations(&self, keys: &[Address]) -> Vec<(Option<usize>, Operation)> {
        if self.program_id.or_else(|| keys.get(self.program_id_index?).copied()) != Some(*PROGRAM) {
            return Vec::new();
        }
        if let Some(parsed) = &self.parsed {
            return from_parsed(parsed).map(|operation| (None, operation)).into_iter().collect();
        }
        let key = |account: &Account| match account {
            Account::Index(index) => keys.get(*index).copied(),
            Account::Key(key) => Some(*key),
        };
        let accounts: Vec<_> = self.accounts.iter().map_while(key).collect();
        let data =
            bs58::decode(if self.data.len() <= LONGEST_DATA { &self.data } else { "" }).into_vec().unwrap_or_default();
        let [BATCH, batch @ ..] = &data[..] else {
            return from_bytes(&data, &accounts).map(|operation| (None, operation)).into_iter().collect();
        };
        let (mut batch, mut accounts) = (batch, &accounts[..]);
        let next = || {
            let (count, length) = (*batch.split_off_first()?, *batch.split_off_first()?);
            Some(from_bytes(batch.split_off(..usize::from(length))?, accounts.split_off(..usize::from(count))?))
        };
        std::iter::from_fn(next).enumerate().filter_map(|(place, operation)| Some((Some(place), operation?))).collect()
    }
}

fn from_bytes(data: &[u8], accounts: &[Address]) -> Option<Operation> {
    let (tag, rest) = data.split_first()?;
    let moving = |source, destination| {
        Some(Operation::Move { source, destination, amount: u64::from_le_bytes(*rest.first_chunk()?) })
    };
    match (tag, accounts, rest) {
        // Transfer, and TransferChecked.
        (3, &[source, destination, ..], _) | (12, &[source, _, destination, ..], _) => {
            moving(Some(source), Some(destination))
        }
        // MintTo and Burn, each also checked.
        (7 | 14, &[_, destination, ..], _) => moving(None, Some(destination)),
        (8 | 15, &[source, ..], _) => moving(Some(source), None),
        // The three forms of InitializeAccount.
        (1, &[account, mint, owner, ..], _) => Some(Operation::Open { account, mint, owner }),
        (16 | 18, &[account, mint, ..], _) => {
            Some(Operation::Open { account, mint, owner: Address::Solana(*rest.first_chunk()?) })
        }
        (9, &[account, ..], _) => Some(Operation::Close { account }),
        // SetAuthority.
        (6, &[account, ..], [ACCOUNT_OWNER, 1, owner @ ..]) => {
            Some(Operation::HandOver { account, owner: Address::Solana(*owner.first_chunk()?) })
        }
        _ => None,
    }
}

fn from_parsed(parsed: &Value) -> Option<Operation> {
    let info = &parsed["info"];
    let key = |name: &str| info[name].as_str()?.parse().ok();
    let moving = |source, destination| {
        let amount = info["amount"].as_str().or(info["tokenAmount"]["amount"].as_str())?.parse().ok()?;
        Some(Operation::Move { source, destination, amount })
    };
    match parsed["type"].as_str()?.trim_end_matches("Checked") {
        "transfer" => moving(Some(key("source")?), Some(key("destination")?)),
        "mintTo" => moving(None, Some(key("account")?)),
        "burn" => moving(Some(key("account")?), None),
        "initializeAccount" | "initializeAccount2" | "initializeAccount3" => {
            Some(Operation::Open { account: key("account")?, mint: key("mint")?, owner: key("owner")? })
        }
        "closeAccount" => Some(Operation::Close { account: key("account")? }),
        "setAuthority" if info["authorityType"] == "accountOwner" => {
            Some(Operation::HandOver { account: key("account")?, owner: key("newAuthority")? })
        }
        _ => None,
    }
}
