//! The holds on one address, by ascending amount, so that near misses are neighbours.

use std::collections::BTreeMap;

use stablepipe_schemas::Amount;

use super::holds::Hold;

const FEW: usize = 32;

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
#[repr(Rust, packed(2))]
pub struct Price {
    pub amount: Amount,
    pub rail: u16,
}

/// A single address has a few, for which a tree would take twice the memory. A shared one can have millions.
pub enum Prices {
    Few(Vec<(Price, Hold)>),
    #[expect(clippy::box_collection, reason = "it would widen the other variant")]
    Many(Box<BTreeMap<Price, Hold>>),
}

impl Default for Prices {
    fn default() -> Self {
        Self::Few(Vec::new())
    }
}

impl Prices {
    pub fn get(&self, price: Price) -> Option<Hold> {
        match self {
            Self::Few(few) => place(few, price).ok().map(|at| few[at].1),
            Self::Many(many) => many.get(&price).copied(),
        }
    }

    pub fn get_mut(&mut self, price: Price) -> Option<&mut Hold> {
        match self {
            Self::Few(few) => place(few, price).ok().map(|at| &mut few[at].1),
            Self::Many(many) => many.get_mut(&price),
        }
    }

    pub fn from(&self, first: Price) -> impl Iterator<Item = (Price, Hold)> {
        let (few, many) = match self {
            Self::Few(few) => (&few[few.partition_point(|(price, _)| *price < first)..], Default::default()),
            Self::Many(many) => (&[][..], many.range(first..)),
        };
        few.iter().copied().chain(many.map(|(price, hold)| (*price, *hold)))
    }

    pub fn insert(&mut self, price: Price, hold: Hold) -> Option<Hold> {
        let few = match self {
            Self::Few(few) => few,
            Self::Many(many) => return many.insert(price, hold),
        };
        match place(few, price) {
            Ok(at) => return Some(std::mem::replace(&mut few[at].1, hold)),
            Err(at) if few.len() < FEW => {
                few.reserve_exact(1);
                few.insert(at, (price, hold));
            }
            Err(_) => *self = Self::Many(Box::new(few.iter().copied().chain([(price, hold)]).collect())),
        }
        None
    }

    pub fn remove(&mut self, price: Price) {
        match self {
            Self::Few(few) => few.retain(|(own, _)| *own != price),
            Self::Many(many) => drop(many.remove(&price)),
        }
        if self.from(Price { amount: Amount::ZERO, rail: 0 }).next().is_none() {
            *self = Self::default();
        }
    }
}

fn place(few: &[(Price, Hold)], price: Price) -> Result<usize, usize> {
    few.binary_search_by_key(&price, |(own, _)| *own)
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::StdRng};
    use stablepipe_schemas::{OrderId, Timestamp};

    use super::{super::holds::State, *};

    #[test]
    fn few_or_many_they_act_as_one_sorted_map() {
        let mut random = StdRng::seed_from_u64(1);
        let (mut prices, mut model, mut sizes) = (Prices::default(), BTreeMap::new(), Vec::new());
        for step in 0..6000_u128 {
            let price =
                Price { amount: Amount::CENT.times(random.random_range(0..30)), rail: random.random_range(0..2) };
            let order = OrderId(step.to_be_bytes());
            if step % 1000 < 200 {
                let replaced = prices.insert(price, Hold::new(order, Timestamp(0), State::Open));
                assert_eq!(replaced.map(|hold| hold.order), model.insert(price, order));
            } else if step % 5 == 0 {
                prices.get_mut(price).into_iter().for_each(|hold| hold.order = order);
                model.entry(price).and_modify(|known| *known = order);
            } else {
                prices.remove(price);
                model.remove(&price);
            }
            assert_eq!(prices.get(price).map(|hold| hold.order).as_ref(), model.get(&price));
            let later = model.range(price..).map(|(price, order)| (*price, *order));
            assert!(prices.from(price).map(|(price, hold)| (price, hold.order)).eq(later));
            sizes.push(model.len());
        }
        assert!(sizes.contains(&(FEW + 1)) && sizes.contains(&0));
    }
}
