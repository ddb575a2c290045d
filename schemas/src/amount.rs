use std::str::FromStr;

use crate::text::{Invalid, as_text};

/// A number of tokens, held to 18 decimals so that one amount means the same on every chain.
#[derive(Clone, Copy, Default, Eq, Hash, Ord, PartialEq, PartialOrd)]
// With its own alignment, it would pad every row that holds it.
#[repr(Rust, packed(8))]
pub struct Amount(u128);

const ONE: u128 = 10_u128.pow(Amount::DECIMALS);

impl Amount {
    pub const DECIMALS: u32 = 18;
    pub const ZERO: Self = Self(0);
    pub const CENT: Self = Self(ONE / 100);
    pub const MAX: Self = Self(u128::MAX);

    /// Saturates at 3.4e20 tokens, far above any order.
    pub const fn from_base_units(units: u128, decimals: u32) -> Self {
        Self(units.saturating_mul(Self::unit(decimals)))
    }

    /// The base units of a token with `decimals`, unless the amount is finer than that token.
    pub fn base_units(self, decimals: u32) -> Option<u128> {
        self.0.is_multiple_of(Self::unit(decimals)).then(|| self.0 / Self::unit(decimals))
    }

    const fn unit(decimals: u32) -> u128 {
        10_u128.pow(Self::DECIMALS - decimals)
    }

    pub fn saturating_add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    pub fn saturating_sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }

    pub fn times(self, count: u128) -> Self {
        Self(self.0.saturating_mul(count))
    }

    /// How many whole `step`s lie above zero and below this amount.
    pub fn steps_below(self, step: Self) -> u128 {
        self.0.saturating_sub(1).checked_div(step.0).unwrap_or(0)
    }

    pub fn percent(self, percent: u128) -> Self {
        Self((self.0 / 100).saturating_mul(percent))
    }

    /// Lends the shortest decimal that has at least two places.
    pub fn with_text<T>(&self, read: impl FnOnce(&str) -> T) -> T {
        let mut digits = itoa::Buffer::new();
        let digits = digits.format(self.0).as_bytes();
        let mut text = [b'0'; 41];
        let point = text.len() - 1 - Self::DECIMALS as usize;
        let (whole, fraction) = digits.split_at(digits.len().saturating_sub(Self::DECIMALS as usize));
        text[point - whole.len()..point].copy_from_slice(whole);
        text[point] = b'.';
        text[41 - fraction.len()..].copy_from_slice(fraction);
        let last = text.iter().rposition(|&digit| digit != b'0').unwrap_or(point).max(point + 2);
        read(str::from_utf8(&text[point - whole.len().max(1)..=last]).expect("digits are ASCII"))
    }
}

impl FromStr for Amount {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
        if ![whole, fraction].iter().all(|part| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit())) {
            return Err(Invalid(format!("{text:?} is not a decimal such as \"10.00\"")));
        }
        let fraction = fraction.trim_end_matches('0');
        if fraction.len() > Self::DECIMALS as usize {
            return Err(Invalid(format!("{text:?} has more than {} decimals", Self::DECIMALS)));
        }
        let fraction = fraction.parse::<u128>().unwrap_or(0) * Self::unit(fraction.len() as u32);
        let amount = whole.parse::<u128>().ok().and_then(|whole| whole.checked_mul(ONE)?.checked_add(fraction));
        amount.map(Self).ok_or_else(|| Invalid(format!("{text:?} is too large")))
    }
}

as_text!(Amount, { "type": "string", "pattern": "^[0-9]+([.][0-9]+)?$" });
