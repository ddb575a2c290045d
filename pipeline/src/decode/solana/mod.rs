//! Solana's blocks and transactions, in the `json` or the `jsonParsed` encoding.

mod instruction;
mod tokens;

use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;
use stablepipe_schemas::{Address, BlockHeader, Family, Timestamp};

use self::{instruction::Instruction, tokens::Tokens};
use super::Number;
use crate::{chains::Chain, ports::Effects};

pub const TOKEN_PROGRAM: &str = "TokenkegQfeZyiNwAJbNbGKPFXCWuBvf9Ss623VQ5DA";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Block<'a> {
    blockhash: &'a str,
    previous_blockhash: &'a str,
    pub parent_slot: Number,
    pub block_time: Option<Number>,
    #[serde(borrow)]
    pub transactions: Option<Vec<Transaction<'a>>>,
    #[serde(default)]
    pub signatures: Vec<String>,
}

impl Block<'_> {
    /// Its time is zero if the node gave none.
    pub fn header(&self, slot: i64) -> BlockHeader {
        let time = Timestamp::from_seconds(self.block_time.unwrap_or_default().0);
        BlockHeader { number: slot, hash: self.blockhash.into(), parent_hash: self.previous_blockhash.into(), time }
    }
}

#[derive(Deserialize)]
pub struct Transaction<'a> {
    slot: Option<Number>,
    #[serde(borrow)]
    meta: Meta<'a>,
    /// Read only if a watched token is involved.
    #[serde(borrow)]
    transaction: &'a RawValue,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Meta<'a> {
    err: Option<IgnoredAny>,
    #[serde(borrow)]
    pre_token_balances: Option<Vec<Balance<'a>>>,
    #[serde(borrow)]
    post_token_balances: Option<Vec<Balance<'a>>>,
    #[serde(borrow)]
    inner_instructions: Option<&'a RawValue>,
    #[serde(borrow)]
    loaded_addresses: Option<Loaded<'a>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Balance<'a> {
    account_index: usize,
    mint: &'a str,
    owner: Option<&'a str>,
    #[serde(borrow)]
    ui_token_amount: Units<'a>,
}

#[derive(Deserialize)]
struct Units<'a> {
    amount: &'a str,
}

#[derive(Deserialize)]
struct Loaded<'a> {
    #[serde(borrow)]
    writable: Vec<&'a str>,
    #[serde(borrow)]
    readonly: Vec<&'a str>,
}

#[derive(Deserialize)]
struct Signed {
    signatures: Vec<String>,
    message: Message,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Message {
    account_keys: Vec<Key>,
    instructions: Vec<Instruction>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Key {
    Plain(Address),
    /// Such a list has the loaded addresses in it already.
    Parsed {
        pubkey: Address,
    },
}

#[derive(Deserialize)]
struct Inner {
    index: usize,
    instructions: Vec<Instruction>,
}

/// A chain's mints, as text too: most transactions are passed over by that alone.
pub struct Mints(Vec<(String, Address)>);

impl Mints {
    pub fn of(chain: &Chain) -> Self {
        Self(chain.tokens.iter().map(|token| (token.contract.to_string(), token.contract)).collect())
    }

    fn named(&self, text: &str) -> Option<Address> {
        self.0.iter().find(|(own, _)| own == text).map(|(_, mint)| *mint)
    }

    pub fn has(&self, mint: Address) -> bool {
        self.0.iter().any(|(_, own)| *own == mint)
    }
}

impl Transaction<'_> {
    pub fn effects(&self, mints: &Mints) -> Result<Effects, String> {
        let Meta { err, pre_token_balances, post_token_balances, inner_instructions, loaded_addresses } = &self.meta;
        let nothing =
            Effects { slot: self.slot.unwrap_or_default().0, has_succeeded: err.is_none(), ..Effects::default() };
        let [before, after] = [pre_token_balances, post_token_balances].map(|list| list.as_deref().unwrap_or_default());
        // A failed transaction still lists its instructions.
        if err.is_some() || before.iter().chain(after).all(|balance| mints.named(balance.mint).is_none()) {
            return Ok(nothing);
        }
        let Signed { signatures, message } = parse(self.transaction)?;
        let signature = signatures.first().and_then(|text| Family::Solana.parse_tx_hash(text).ok());
        let inner: Vec<Inner> = inner_instructions.map_or(Ok(Vec::new()), parse)?;
        let mut keys: Vec<_> =
            message.account_keys.iter().map(|(Key::Plain(key) | Key::Parsed { pubkey: key })| *key).collect();
        if let (Some(Key::Plain(_)), Some(loaded)) = (message.account_keys.first(), loaded_addresses) {
            for text in loaded.writable.iter().chain(&loaded.readonly) {
                keys.push(address(text)?);
            }
        }

        let mut tokens = Tokens::new(signature.ok_or("a transaction has no signature")?, mints);
        for (is_after, balance) in before.iter().map(|it| (false, it)).chain(after.iter().map(|it| (true, it))) {
            let Some(mint) = mints.named(balance.mint) else { continue };
            let account = *keys.get(balance.account_index).ok_or("a balance names an account that is not listed")?;
            let owner = address(balance.owner.ok_or("a token balance has no owner; the node's records are too old")?)?;
            let units = balance.ui_token_amount.amount.parse().map_err(|_| "a token balance is not a number")?;
            tokens.note_balance(account, mint, owner, units, is_after);
        }
        let mut inner = inner.iter().peekable();
        for (top, instruction) in message.instructions.iter().enumerate() {
            tokens.run(format_args!("{top}"), instruction, &keys);
            let called = inner.next_if(|inner| inner.index == top).into_iter().flat_map(|inner| &inner.instructions);
            for (place, instruction) in called.enumerate() {
                tokens.run(format_args!("{top}.{place}"), instruction, &keys);
            }
        }
        let (transfers, balances) = tokens.finish();
        Ok(Effects { transfers, balances, ..nothing })
    }
}

fn parse<T: serde::de::DeserializeOwned>(json: &RawValue) -> Result<T, String> {
    serde_json::from_str(json.get()).map_err(|error| error.to_string())
}

fn address(text: &str) -> Result<Address, String> {
    Family::Solana.parse_address(text).map_err(|problem| problem.0)
}
