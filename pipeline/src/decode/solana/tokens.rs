//! Follows the token accounts of one transaction through its instructions.
//!
//! The owner and the mint that count are those at the time of the transfer. By those at the end, anyone could pass
//! worthless tokens through an account, open it again as a merchant's USDC account, and so seem to have paid.

use std::{collections::BTreeMap, fmt::Arguments};

use compact_str::format_compact;
use stablepipe_schemas::{Address, Name, SplTransfer};

use super::{
    Mints,
    instruction::{Instruction, Operation},
};

pub struct Tokens<'a> {
    signature: String,
    mints: &'a Mints,
    accounts: BTreeMap<Address, Account>,
    transfers: Vec<SplTransfer>,
    instructions_run: i64,
}

#[derive(Clone, Copy)]
struct Account {
    /// `None` while it is not known to be open.
    mint: Option<Address>,
    owner: Address,
    before: u64,
    after: u64,
    /// As the node reports them, at the end if it still exists.
    reported: (Address, Address),
    moved: i128,
}

impl<'a> Tokens<'a> {
    pub fn new(signature: String, mints: &'a Mints) -> Self {
        Self { signature, mints, accounts: BTreeMap::new(), transfers: Vec::new(), instructions_run: 0 }
    }

    fn account(&mut self, address: Address, mint: Address, owner: Address) -> &mut Account {
        self.accounts.entry(address).or_insert(Account {
            mint: None,
            owner,
            before: 0,
            after: 0,
            reported: (mint, owner),
            moved: 0,
        })
    }

    /// Those from before come first.
    pub fn note_balance(&mut self, address: Address, mint: Address, owner: Address, units: u64, is_after: bool) {
        let account = self.account(address, mint, owner);
        *if is_after { &mut account.after } else { &mut account.before } = units;
        account.reported = (mint, owner);
        account.mint = account.mint.or((!is_after).then_some(mint));
    }

    pub fn run(&mut self, path: Arguments, instruction: &Instruction, keys: &[Address]) {
        for (place, operation) in instruction.operations(keys) {
            match operation {
                Operation::Open { account, mint, owner } => {
                    let account = self.account(account, mint, owner);
                    (account.mint, account.owner) = (Some(mint), owner);
                }
                Operation::Close { account } => {
                    self.accounts.entry(account).and_modify(|account| account.mint = None);
                }
                Operation::HandOver { account, owner } => {
                    self.accounts.entry(account).and_modify(|account| account.owner = owner);
                }
                Operation::Move { source, destination, amount } => {
                    let path =
                        place.map_or_else(|| format_compact!("{path}"), |place| format_compact!("{path}.{place}"));
                    self.transfer(path, source, destination, amount);
                }
            }
        }
        self.instructions_run += 1;
    }

    fn transfer(&mut self, path: Name, source: Option<Address>, destination: Option<Address>, amount: u64) {
        let [from, to] = [source, destination].map(|address| self.accounts.get(&address?).copied());
        let Some(mint) = [to, from].into_iter().find_map(|account| account?.mint).filter(|mint| self.mints.has(*mint))
        else {
            return;
        };
        for (address, change) in [(source, -i128::from(amount)), (destination, amount.into())] {
            address.and_then(|address| self.accounts.get_mut(&address)).into_iter().for_each(|it| it.moved += change);
        }
        let owner =
            |account: Option<Account>, address: Option<Address>| account.map(|it| it.owner).or(address).unwrap_or(mint);
        self.transfers.push(SplTransfer {
            signature: self.signature.clone(),
            path,
            index: self.instructions_run,
            mint,
            source_owner: owner(from, source),
            destination: destination.unwrap_or(mint),
            destination_owner: owner(to, destination),
            amount: format_compact!("{amount}"),
        });
    }

    /// The transfers, and each account's balance before and after.
    pub fn finish(mut self) -> (Vec<SplTransfer>, Vec<(Address, u64, u64)>) {
        let change = |account: &Account| i128::from(account.after) - i128::from(account.before);
        // An instruction that we do not know must neither hide money nor stop the chain.
        if self.accounts.values().any(|account| account.moved != change(account)) {
            let net = |((address, account), index): ((&Address, &Account), i64)| {
                let (mint, owner) = account.reported;
                let [source_owner, destination, destination_owner] =
                    if change(account) > 0 { [mint, *address, owner] } else { [owner, mint, mint] };
                let (signature, amount) = (self.signature.clone(), format_compact!("{}", change(account).abs()));
                SplTransfer {
                    signature,
                    path: "net".into(),
                    index,
                    mint,
                    source_owner,
                    destination,
                    destination_owner,
                    amount,
                }
            };
            self.transfers =
                self.accounts.iter().filter(|(_, account)| change(account) != 0).zip(0..).map(net).collect();
        }
        let watched = self.accounts.iter().filter(|(_, account)| self.mints.has(account.reported.0));
        (self.transfers, watched.map(|(address, account)| (*address, account.before, account.after)).collect())
    }
}
