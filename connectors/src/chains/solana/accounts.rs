//! Token accounts, and what is asked about them.

use std::sync::LazyLock;

use async_trait::async_trait;
use base64::{Engine, prelude::BASE64_STANDARD};
use curve25519_dalek::edwards::CompressedEdwardsY;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use stablepipe_pipeline::{
    Fault,
    decode::{Number, solana::TOKEN_PROGRAM},
    ports::{Accounts, Effects, Mention},
};
use stablepipe_schemas::{Address, BlockHeader};

use super::{SolanaNode, commitment};
use crate::chains::transport::{CallError, Kind};

const ACCOUNTS_PER_CALL: usize = 100;
const SIGNATURES_PER_CALL: usize = 100;
/// A token account starts with its mint and its owner.
const AMOUNT_OFFSET: usize = 64;
/// In a mint, after its authority and its supply.
const DECIMALS_OFFSET: usize = 44;

static PROGRAMS: LazyLock<[Address; 2]> = LazyLock::new(|| {
    [TOKEN_PROGRAM, "ATokenGPvbdGVxr1b2hvZbsiqW5xWH25efTNsLJA8knL"].map(|text| text.parse().expect("it is an address"))
});

#[derive(Deserialize)]
struct AtSlot<T> {
    context: Context,
    value: T,
}

#[derive(Deserialize)]
struct Context {
    slot: Number,
}

#[derive(Deserialize)]
struct Account {
    owner: String,
    data: (String, IgnoredAny),
}

impl Account {
    /// Empty for one that is not the token program's, such as an address that was only sent SOL.
    fn token_data(&self) -> Vec<u8> {
        BASE64_STANDARD.decode(if self.owner == TOKEN_PROGRAM { &self.data.0 } else { "" }).unwrap_or_default()
    }
}

#[derive(Deserialize)]
struct Keyed {
    pubkey: Address,
    account: Account,
}

#[derive(Deserialize)]
struct Signature {
    signature: String,
    slot: Number,
    err: Option<IgnoredAny>,
}

pub struct TokenAccount {
    address: Address,
    mint: Address,
    pub units: u64,
}

fn associated_account(owner: Address, mint: Address) -> Option<Address> {
    let [token_program, associated_program] = &*PROGRAMS;
    let seeds =
        Sha256::new().chain_update(owner.bytes()).chain_update(token_program.bytes()).chain_update(mint.bytes());
    let candidate = |bump: u8| -> [u8; 32] {
        seeds
            .clone()
            .chain_update([bump])
            .chain_update(associated_program.bytes())
            .chain_update("ProgramDerivedAddress")
            .finalize()
            .into()
    };
    // The first that no private key can have.
    (1..=u8::MAX)
        .rev()
        .map(candidate)
        .find(|bytes| CompressedEdwardsY(*bytes).decompress().is_none())
        .map(Address::Solana)
}

fn at_least(slot: i64) -> Value {
    json!({ "commitment": commitment(false), "minContextSlot": slot })
}

impl SolanaNode {
    pub(super) async fn token_accounts(
        &self,
        owner: Address,
        filter: Value,
        mut options: Value,
    ) -> Result<(Vec<TokenAccount>, i64), CallError> {
        options["encoding"] = "base64".into();
        let found: AtSlot<Vec<Keyed>> =
            self.transport.call("getTokenAccountsByOwner", json!([owner, filter, options])).await?;
        let read = |Keyed { pubkey, account }: &Keyed| {
            let data = account.token_data();
            let units = u64::from_le_bytes(*data.get(AMOUNT_OFFSET..)?.first_chunk()?);
            Some(TokenAccount { address: *pubkey, mint: Address::Solana(*data.first_chunk()?), units })
        };
        Ok((found.value.iter().filter_map(read).collect(), found.context.slot.0))
    }

    pub(super) async fn mint_decimals(&self, mint: Address) -> Result<u32, Fault> {
        let found: AtSlot<Option<Account>> =
            self.transport.call("getAccountInfo", json!([mint, { "encoding": "base64" }])).await?;
        let decimals = found.value.and_then(|account| account.token_data().get(DECIMALS_OFFSET).copied());
        let refusal = || {
            format!("{mint} is no mint of the token program. Token-2022 is refused, as its fees can change the amount")
        };
        decimals.map(u32::from).ok_or_else(|| self.transport.fault(refusal()))
    }

    async fn some_balances(&self, accounts: &[Address], slot: i64) -> Result<Option<Vec<(u64, i64)>>, Fault> {
        let mut options = at_least(slot);
        (options["encoding"], options["dataSlice"]) =
            ("base64".into(), json!({ "offset": AMOUNT_OFFSET, "length": 8 }));
        let AtSlot::<Vec<Option<Account>>> { context, value } =
            match self.transport.call("getMultipleAccounts", json!([accounts, options])).await {
                Err(CallError { kind: Kind::Unsupported, .. }) => return Ok(None),
                found => found?,
            };
        if value.len() != accounts.len() || context.slot.0 < slot {
            return Err(self.transport.fault("gave too few balances, or old ones"));
        }
        let units =
            |account: &Option<Account>| Some(u64::from_le_bytes(*account.as_ref()?.token_data().first_chunk()?));
        Ok(Some(value.iter().map(|account| (units(account).unwrap_or(0), context.slot.0)).collect()))
    }
}

#[async_trait]
impl Accounts for SolanaNode {
    fn usual_accounts(&self, owner: Address) -> Vec<Address> {
        self.chain.tokens.iter().filter_map(|token| associated_account(owner, token.contract)).collect()
    }

    async fn existing_accounts(&self, owner: Address, slot: i64) -> Result<Vec<Address>, Fault> {
        match self.token_accounts(owner, json!({ "programId": TOKEN_PROGRAM }), at_least(slot)).await {
            Err(CallError { kind: Kind::Unsupported, .. }) => Ok(Vec::new()),
            found => Ok(found?.0.iter().filter(|it| self.mints.has(it.mint)).map(|it| it.address).collect()),
        }
    }

    async fn balances(&self, accounts: &[Address], slot: i64) -> Result<Option<Vec<(u64, i64)>>, Fault> {
        let calls: Vec<_> =
            accounts.chunks(ACCOUNTS_PER_CALL).map(|accounts| self.some_balances(accounts, slot)).collect();
        let answers: Vec<_> = stream::iter(calls).buffered(8).try_collect().await?;
        Ok(answers.into_iter().collect::<Option<Vec<_>>>().map(|answers| answers.concat()))
    }

    async fn mentions(&self, account: Address, before: Option<&str>, slot: i64) -> Result<Vec<Mention>, Fault> {
        let mut options = at_least(slot);
        options["limit"] = SIGNATURES_PER_CALL.into();
        before.into_iter().for_each(|before| options["before"] = before.into());
        let page: Vec<Signature> = self.transport.call("getSignaturesForAddress", json!([account, options])).await?;
        Ok(page
            .into_iter()
            .map(|Signature { signature, slot, err }| Mention { signature, slot: slot.0, has_succeeded: err.is_none() })
            .collect())
    }

    async fn effects(&self, signature: &str) -> Result<Effects, Fault> {
        self.read_effects(signature)
            .await?
            .ok_or_else(|| self.transport.fault(format_args!("listed {signature}, and does not have it")))
    }

    async fn block_from(
        &self,
        slot: i64,
        is_final: bool,
        has_signatures: bool,
    ) -> Result<(BlockHeader, Vec<String>), Fault> {
        let block = self.first_from(slot, is_final, if has_signatures { "signatures" } else { "none" }).await?;
        Ok((block.header, block.signatures))
    }
}
