//! One managed address on Solana, and the listing of what happened to its token accounts.

use std::time::Duration;

use foldhash::{HashMap, HashSet};
use stablepipe_schemas::Address;
use tokio::time::Instant;

use crate::{
    Fault,
    ports::{Accounts, Effects, Mention},
};

/// A list that does not add up holds the chain for this long, and is asked for again for this long.
const LONGEST_HOLD: Duration = Duration::from_mins(1);
const LONGEST_DOUBT: Duration = Duration::from_hours(1);
/// A list that does not reach back far enough to be checked is asked for this often.
const UNPROVEN_LISTINGS: usize = 3;

pub struct Owner {
    pub address: Address,
    pub accounts: Vec<Account>,
    /// All that happened through this slot is final, and was found.
    pub floor: i64,
    /// The floor trails by one listing, so that every slot is listed twice.
    next_floor: i64,
    /// It is listed at the next poll, whatever its balances.
    pub is_due: bool,
    /// Its transactions above the floor, and whether each was handed on. They outlast a listing that fails.
    known: HashMap<String, (Effects, bool)>,
    doubted_since: Option<Instant>,
    has_warned: bool,
}

pub struct Account {
    pub address: Address,
    /// As last read, with its slot.
    pub balance: Option<(u64, i64)>,
    /// At the last listing.
    listed_balance: Option<u64>,
    at_floor: Option<u64>,
}

impl Account {
    fn new(address: Address) -> Self {
        Self { address, balance: None, listed_balance: None, at_floor: None }
    }
}

/// Whether an account's transactions add up to its balance, which is the only proof that their list is whole.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
enum Proof {
    Holds,
    /// The node has forgotten how the account came by what it had.
    Lacking,
    Fails,
}

impl Owner {
    pub fn new(address: Address, accounts: Vec<Address>, floor: i64) -> Self {
        let accounts = accounts.into_iter().map(Account::new).collect();
        Self {
            address,
            accounts,
            floor,
            next_floor: floor,
            is_due: true,
            known: HashMap::default(),
            doubted_since: None,
            has_warned: false,
        }
    }

    pub fn needs_listing(&self) -> bool {
        let has_changed =
            |account: &Account| account.balance.is_none_or(|(units, _)| Some(units) != account.listed_balance);
        self.is_due || self.doubted_since.is_some() || self.accounts.iter().any(has_changed)
    }

    /// Returns the transactions that it had not handed on, through `head` at least.
    pub async fn list(
        &mut self,
        node: &dyn Accounts,
        head: i64,
        finalized: i64,
    ) -> Result<Vec<(String, Effects)>, Fault> {
        self.is_due = true;
        if head < self.next_floor {
            return Err(Fault::Retry(format!("the node is at slot {head}, and slot {} is final", self.next_floor)));
        }
        for address in node.existing_accounts(self.address, head).await? {
            if self.accounts.iter().all(|account| account.address != address) {
                let balance = node.balances(&[address], head).await?.and_then(|mut balances| balances.pop());
                self.accounts.push(Account { balance, ..Account::new(address) });
            }
        }
        let (mut listed, mut at_next_floor, mut worst) = (HashSet::default(), Vec::new(), Proof::Holds);
        for index in 0..self.accounts.len() {
            let mut found = self.list_account(index, node, head, &mut listed).await?;
            for _ in 1..UNPROVEN_LISTINGS {
                if found.0 == Proof::Lacking {
                    found = self.list_account(index, node, head, &mut listed).await?;
                }
            }
            worst = worst.max(found.0);
            at_next_floor.push(found.1);
        }
        if self.weigh(worst)? {
            for (account, units) in self.accounts.iter_mut().zip(at_next_floor) {
                (account.listed_balance, account.at_floor) = (account.balance.map(|(units, _)| units), units);
            }
            (self.floor, self.next_floor) = (self.next_floor, self.next_floor.max(finalized.min(head)));
        }
        let mut found = Vec::new();
        for (signature, (effects, was_handed_on)) in self.known.iter_mut().filter(|(it, _)| listed.contains(*it)) {
            found.extend((!std::mem::replace(was_handed_on, true)).then(|| (signature.clone(), effects.clone())));
        }
        self.known.retain(|_, (effects, _)| effects.slot > self.floor);
        self.is_due = false;
        Ok(found)
    }

    /// Whether the floor may move on. It fails while the chain should wait for a better list.
    fn weigh(&mut self, proof: Proof) -> Result<bool, Fault> {
        if proof != Proof::Fails {
            (self.doubted_since, self.has_warned) = (None, false);
            return Ok(true);
        }
        let problem = format!("the transactions listed for {} do not add up to its balance", self.address);
        let doubted_for = self.doubted_since.get_or_insert_with(Instant::now).elapsed();
        if doubted_for < LONGEST_HOLD {
            return Err(Fault::Retry(problem));
        }
        if !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!("{problem}; going on without that proof. Use a node with its history, and rescan");
        }
        Ok(self.doubted_since.take_if(|_| doubted_for > LONGEST_DOUBT).is_some())
    }

    /// Also gives the account's balance at the next floor, if that is proved.
    async fn list_account(
        &mut self,
        index: usize,
        node: &dyn Accounts,
        head: i64,
        listed: &mut HashSet<String>,
    ) -> Result<(Proof, Option<u64>), Fault> {
        let Account { address, balance, at_floor, .. } = self.accounts[index];
        let through = balance.map_or(head, |(_, slot)| slot);
        let (recent, older) = mentions(node, address, self.floor, through).await?;
        let own = |effects: &Effects| {
            effects.balances.iter().find(|(account, ..)| *account == address).map(|it| (it.1, it.2))
        };
        let (mut change, mut change_after_next_floor, mut before_oldest) = (0, 0, None);
        for Mention { signature, slot, .. } in recent {
            if self.known.get(&signature).is_none_or(|(known, _)| known.slot != slot) {
                let effects = node.effects(&signature).await?;
                let was_handed_on = self.known.get(&signature).is_some_and(|(known, was)| *was && *known == effects);
                self.known.insert(signature.clone(), (effects, was_handed_on));
            }
            let (effects, _) = &self.known[&signature];
            let own_change = own(effects).map_or(0, |(before, after)| i128::from(after) - i128::from(before));
            change += own_change;
            change_after_next_floor += if effects.slot > self.next_floor { own_change } else { 0 };
            before_oldest = own(effects).map(|(before, _)| before).or(before_oldest);
            listed.insert(signature);
        }
        let Some((balance, _)) = balance else { return Ok((Proof::Holds, None)) };
        let opening = match (at_floor, older) {
            (None, Some(last)) => own(&node.effects(&last.signature).await?).map(|(_, after)| after),
            (known, _) => known,
        };
        let implied = i128::from(balance) - change;
        Ok(match opening {
            _ if implied == opening.unwrap_or(0).into() => {
                (Proof::Holds, (i128::from(balance) - change_after_next_floor).try_into().ok())
            }
            None if before_oldest.is_none_or(|before| implied == before.into()) => (Proof::Lacking, None),
            _ => (Proof::Fails, None),
        })
    }
}

/// The successful ones above `floor`, through `last`; and the newest below them.
async fn mentions(
    node: &dyn Accounts,
    account: Address,
    floor: i64,
    last: i64,
) -> Result<(Vec<Mention>, Option<Mention>), Fault> {
    let (mut all, mut signatures) = (Vec::<Mention>::new(), HashSet::default());
    // A short page is not known to be the last.
    while all.last().is_none_or(|oldest| oldest.slot > floor) {
        let page = node.mentions(account, all.last().map(|oldest| oldest.signature.as_str()), last).await?;
        let count = all.len();
        all.extend(page.into_iter().filter(|mention| signatures.insert(mention.signature.clone())));
        if all.len() == count {
            break;
        }
    }
    all.retain(|mention| mention.has_succeeded && mention.slot <= last);
    let (recent, older): (Vec<_>, Vec<_>) = all.into_iter().partition(|mention| mention.slot > floor);
    Ok((recent, older.into_iter().next()))
}
