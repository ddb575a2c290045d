//! Adds and changes addresses, warns when a pool runs low, and asks control to refill one from its xpub.

use std::time::Duration;

use stablepipe_schemas::{
    Action, AddressMode, AddressPatch, AddressStatus, EventType, ImportAddresses, ManagedAddress, Name, NewAddress,
    PoolState, Refusal, Request, Tenant, Topic, XpubSource,
};

use super::{
    Stages,
    addresses::{id_of, level_of},
    turn::{Declined, Turn},
};

const WARNING_INTERVAL: Duration = Duration::from_hours(1);

impl Stages {
    /// Adds the addresses that are new, and returns them.
    pub(super) fn import(&mut self, tenant: &Tenant, import: ImportAddresses, turn: &mut Turn) -> Vec<ManagedAddress> {
        let mut added = Vec::new();
        // The operator may have replaced the xpub while its refill was on the way, and retired that wallet.
        if let Some(source) = import.source.as_ref().filter(|_| import.is_refill)
            && self.pool_state(tenant, &source.chain).source.as_ref().is_none_or(|current| current.xpub != source.xpub)
        {
            return added;
        }
        // Lost orders may have had the next addresses of an xpub that was known.
        let is_known = |source: &XpubSource| {
            let state = self.pool_states.held(&(tenant.clone(), source.chain.clone()));
            state.and_then(|state| state.source.as_ref()).is_some_and(|known| known.xpub == source.xpub)
        };
        let must_rest = self.is_resting() && import.source.as_ref().is_some_and(is_known);
        let status = if must_rest { AddressStatus::Resting } else { AddressStatus::Available };
        for new in import.addresses {
            let addresses = &self.instructions.addresses;
            let is_listed =
                addresses.find(tenant.env, &new.address).is_some_and(|it| addresses.listing(it, &new.chain).is_some());
            // Only a person's own import brings a deleted address back.
            if !(is_listed && import.source.is_some()) {
                added.extend(self.add_address(tenant, new, import.mode, status, turn));
            }
        }
        for run in added.chunk_by(|left, right| left.chain == right.chain) {
            self.pool_state(tenant, &run[0].chain).warned_at = None;
        }
        if let Some(mut source) = import.source {
            let chain = source.chain.clone();
            let state = self.pool_state(tenant, &chain);
            let earlier = state.source.take().filter(|earlier| earlier.xpub == source.xpub);
            source.next_index = source.next_index.max(earlier.map_or(0, |earlier| earlier.next_index));
            (state.source, state.is_refilling) = (Some(source), false);
            self.check_pool(tenant, &chain, Need::Refill, turn);
        }
        added
    }

    pub(super) fn add_address(
        &mut self,
        tenant: &Tenant,
        new: NewAddress,
        mode: AddressMode,
        status: AddressStatus,
        turn: &mut Turn,
    ) -> Option<ManagedAddress> {
        let (addresses, NewAddress { chain, address, label }) = (&mut self.instructions.addresses, new);
        let known = addresses
            .find(tenant.env, &address)
            .and_then(|account| Some((account, addresses.listing(account, &chain)?.status)));
        let account = match known {
            Some((account, AddressStatus::Deleted)) => {
                addresses.change(account, &chain, |it| {
                    (it.label, it.mode, it.status) = (label.map(Box::from), mode, status)
                });
                account
            }
            Some(_) => return None,
            None => {
                let number = turn.next(tenant, |counters| &mut counters.addresses);
                let (id, watched_after) = (
                    id_of(tenant.env, &chain, &address, number),
                    self.confirmation.progress(&chain).and_then(|it| it.head),
                );
                let (org, env, chain, created_at) = (tenant.org.clone(), tenant.env, chain.clone(), turn.now);
                addresses.insert(&ManagedAddress {
                    id,
                    org,
                    env,
                    number,
                    chain,
                    address,
                    label,
                    mode,
                    created_at,
                    status,
                    watched_after,
                })
            }
        };
        let row = addresses.row(account, &chain);
        turn.out.put(&row);
        Some(row)
    }

    pub(super) fn update_address(
        &mut self,
        tenant: &Tenant,
        id: &str,
        patch: AddressPatch,
        turn: &mut Turn,
    ) -> Result<ManagedAddress, Declined> {
        let addresses = &mut self.instructions.addresses;
        let (account, chain) =
            id.parse().ok().and_then(|id| addresses.by_id(tenant, id)).ok_or(Refusal::not_found("address"))?;
        let listing = addresses.listing(account, &chain).expect("it was found by its listing");
        let changes_mode = patch.mode.is_some_and(|mode| mode != listing.mode);
        if listing.open_instructions > 0 && (changes_mode || patch.status == Some(AddressStatus::Deleted)) {
            return Err(Refusal::wrong_status(
                "an order is open on this address; disable it, and wait until that order ends",
            )
            .into());
        }
        addresses.change(account, &chain, |listing| {
            (listing.mode, listing.status) =
                (patch.mode.unwrap_or(listing.mode), patch.status.unwrap_or(listing.status));
            if let Some(label) = patch.label {
                listing.label = label.map(Box::from);
            }
        });
        turn.out.put(&addresses.row(account, &chain));
        let shown = addresses.shown(account, &chain);
        self.check_pool(tenant, &chain, Need::Refill, turn);
        Ok(shown)
    }

    pub(super) fn check_pool(&mut self, tenant: &Tenant, chain: &Name, need: Need, turn: &mut Turn) {
        let known = self.instructions.addresses.levels(tenant).find(|(level, _)| level.chain == chain);
        let is_offered = || self.settings.chains.iter().any(|offered| offered.name == chain);
        let empty = || is_offered().then(|| (level_of(chain, 0, 0, 0), false));
        let Some((level, has_shared)) = known.or_else(empty) else { return };
        let state = self.pool_states.held(&(tenant.clone(), chain.clone()));
        let (warned_at, source) = state.map_or((None, None), |state| (state.warned_at, state.source.as_ref()));
        // An address that is in quarantine for this price counts as available, so a refusal calls for more as well.
        let is_short =
            |source: &&XpubSource| need == Need::Refused || level.available <= i64::from(source.keep_available / 2);
        let refill = source
            .filter(is_short)
            .filter(|_| state.is_some_and(|state| !state.is_refilling) && !self.is_resting())
            .cloned();
        let is_low = need == Need::Refused
            || (need == Need::Allocated && !has_shared && level.available <= level.threshold && source.is_none());
        if is_low && warned_at.is_none_or(|at| turn.now.since(at) >= WARNING_INTERVAL) {
            self.pool_state(tenant, chain).warned_at = Some(turn.now);
            turn.emit(tenant, EventType::PoolLow, None, |event| event.pool = Some(level));
        }
        if let Some(source) = refill {
            self.pool_state(tenant, chain).is_refilling = true;
            let action = Action::DeriveAddresses { count: source.keep_available, source, is_refill: true };
            turn.out.send(Topic::ControlRequests, "", &Request::unawaited(tenant, action));
        }
    }

    fn pool_state(&mut self, tenant: &Tenant, chain: &Name) -> &mut PoolState {
        self.pool_states.edit_or_put(&(tenant.clone(), chain.clone()), || PoolState {
            org: tenant.org.clone(),
            env: tenant.env,
            chain: chain.clone(),
            warned_at: None,
            source: None,
            is_refilling: false,
        })
    }
}

/// Why a pool is looked at.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Need {
    Refill,
    Allocated,
    /// An order found no address in it.
    Refused,
}
