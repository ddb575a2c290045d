//! From nodes' replies to raw records. Only the fields that we need are read, as the rest differ between networks.

pub mod evm;
pub mod solana;
pub mod tron;

/// Small enough that no sum of two can overflow.
const HIGHEST_NUMBER: u64 = 1 << 48;

#[derive(Clone, Copy, Debug, Default, serde::Deserialize, Eq, PartialEq)]
#[serde(try_from = "u64")]
pub struct Number(pub i64);

impl TryFrom<u64> for Number {
    type Error = &'static str;

    fn try_from(number: u64) -> Result<Self, Self::Error> {
        if number < HIGHEST_NUMBER { Ok(Self(number as i64)) } else { Err("a number is too large") }
    }
}
