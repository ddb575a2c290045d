//! One managed address on Solana, and the listing of what happened to its token accounts.

use foldhash::{HashMap, HashSet};
use stablepipe_schemas::Address;

use crate::{
    Fault,
    ports::{Accounts, Effects, Mention},
};

/// A node with little history can never make the sum come out.
const MOST_DOUBTS: usize = 10;

pub struct Owner {
    pub address: Address,
    pub accounts: Vec<Account>,
    /// All that happened through this slot is final, and was found.
    pub floor: i64,
    /// The floor trails by one listing, so that every slot is listed twice.
    next_floor: i64,
    /// It is listed at the next poll, whatever its balances.
    pub is_due: bool,
    /// Its transactions above the floor.
    known: HashMap<String, Effects>,
    doubts: usize,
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

impl Owner {
    pub fn new(address: Address, accounts: Vec<Address>, floor: i64) -> Self {
        let accounts = accounts.into_iter().map(Account::new).collect();
        Self { address, accounts, floor, next_floor: floor, is_due: true, known: HashMap::default(), doubts: 0 }
    }

    pub fn needs_listing(&self) -> bool {
        let has_changed =
            |account: &Account| account.balance.is_none_or(|(units, _)| Some(units) != account.listed_balance);
        self.is_due || self.accounts.iter().any(has_changed)
    }

    /// Returns the transactions that it had not seen, through `head` at least. It changes little unless it succeeds.
    pub async fn list(
        &mut self,
        node: &dyn Accounts,
        head: i64,
        finalized: i64,
    ) -> Result<Vec<(String, Effects)>, Fault> {
        self.is_due = true;
        for address in node.existing_accounts(self.address, head).await? {
            if self.accounts.iter().all(|account| account.address != address) {
                let balance = node.balances(&[address], head).await?.and_then(|mut balances| balances.pop());
                self.accounts.push(Account { balance, ..Account::new(address) });
            }
        }
        let (mut seen, mut at_next_floor) = (HashMap::default(), Vec::new());
        for index in 0..self.accounts.len() {
            at_next_floor.push(self.list_account(index, node, head, &mut seen).await?);
        }
        for (account, units) in self.accounts.iter_mut().zip(at_next_floor) {
            (account.listed_balance, account.at_floor) = (account.balance.map(|(units, _)| units), units);
        }
        let is_new = |(signature, effects): &(&String, &Effects)| self.known.get(*signature) != Some(effects);
        let found =
            seen.iter().filter(is_new).map(|(signature, effects)| (signature.clone(), effects.clone())).collect();
        (self.floor, self.next_floor) = (self.next_floor, self.next_floor.max(finalized.min(head)));
        self.known.extend(seen);
        self.known.retain(|_, effects| effects.slot > self.floor);
        (self.is_due, self.doubts) = (false, 0);
        Ok(found)
    }

    /// Returns the account's balance at the next floor, if the transactions add up.
    async fn list_account(
        &mut self,
        index: usize,
        node: &dyn Accounts,
        head: i64,
        seen: &mut HashMap<String, Effects>,
    ) -> Result<Option<u64>, Fault> {
        let Account { address, balance, at_floor, .. } = self.accounts[index];
        let through = balance.map_or(head, |(_, slot)| slot);
        let (recent, older) = mentions(node, address, self.floor, through).await?;
        let own = |effects: &Effects| {
            effects.balances.iter().find(|(account, ..)| *account == address).map(|it| (it.1, it.2))
        };
        let (mut change, mut change_after_next_floor) = (0, 0);
        for Mention { signature, slot, .. } in recent {
            let effects = match seen.get(&signature).or(self.known.get(&signature)).filter(|known| known.slot == slot) {
                Some(known) => known.clone(),
                None => node.effects(&signature).await?,
            };
            let own_change = own(&effects).map_or(0, |(before, after)| i128::from(after) - i128::from(before));
            change += own_change;
            change_after_next_floor += if effects.slot > self.next_floor { own_change } else { 0 };
            seen.insert(signature, effects);
        }
        let Some((balance, _)) = balance else { return Ok(None) };
        let opening = match (at_floor, older) {
            (Some(known), _) => known,
            (None, Some(last)) => own(&node.effects(&last.signature).await?).map_or(0, |(_, after)| after),
            (None, None) => 0,
        };
        // The only proof that the list is whole.
        if i128::from(opening) + change != i128::from(balance) {
            let problem = format!("the transactions listed for {} do not add up to its balance", self.address);
            self.doubts += 1;
            if self.doubts < MOST_DOUBTS {
                return Err(Fault::Retry(problem));
            }
            tracing::warn!("{problem}; going on without that proof. Use a node with its history, and rescan");
        }
        Ok((i128::from(balance) - change_after_next_floor).try_into().ok())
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
