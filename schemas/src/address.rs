use std::{
    hash::{Hash, Hasher},
    str::FromStr,
};

use crate::text::{Invalid, as_text, from_hex, text_enum, with_hex};

const TRON_PREFIX: u8 = 0x41;

text_enum! {
    /// Chains that share a form of address and a kind of node.
    Family { Evm = "evm", Tron = "tron", Solana = "solana" }
}

/// An account or a token contract. It compares by bytes, so letter case never makes two of one.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub enum Address {
    Evm([u8; 20]),
    Tron([u8; 20]),
    Solana([u8; 32]),
}

/// It is looked up for every transfer on a chain, and the derived hash takes three rounds.
impl Hash for Address {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(self.bytes());
    }
}

impl Address {
    pub fn family(&self) -> Family {
        match self {
            Self::Evm(_) => Family::Evm,
            Self::Tron(_) => Family::Tron,
            Self::Solana(_) => Family::Solana,
        }
    }

    pub fn with_text<T>(&self, read: impl FnOnce(&str) -> T) -> T {
        match self {
            Self::Evm(bytes) => with_hex("0x", bytes, read),
            Self::Tron(bytes) => read(&bs58::encode(bytes).with_check_version(TRON_PREFIX).into_string()),
            Self::Solana(bytes) => read(&bs58::encode(bytes).into_string()),
        }
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Evm(bytes) | Self::Tron(bytes) => bytes,
            Self::Solana(bytes) => bytes,
        }
    }
}

impl Family {
    /// The address in the last bytes of a word.
    pub fn address_in(self, word: &[u8; 32]) -> Address {
        let short = *word.last_chunk().expect("a word is longer than an address");
        match self {
            Self::Evm => Address::Evm(short),
            Self::Tron => Address::Tron(short),
            Self::Solana => Address::Solana(*word),
        }
    }

    /// The text is not repeated in an error: it may be a private key pasted by mistake.
    pub fn parse_address(self, text: &str) -> Result<Address, Invalid> {
        let mut bytes = [0; 32];
        // Decoding takes time by the square of the length.
        let base58 = bs58::decode(if text.len() <= 44 { text } else { "" });
        let (address, form) = match self {
            Self::Evm => (from_hex("0x", text).map(Address::Evm), "an EVM address is 0x and 40 hex digits"),
            Self::Tron => (
                (base58.with_check(Some(TRON_PREFIX)).onto(&mut bytes) == Ok(21))
                    .then(|| Address::Tron(bytes[1..21].try_into().expect("these are twenty bytes"))),
                "a TRON address is 34 characters that start with T and pass a checksum; copy it again from the wallet",
            ),
            Self::Solana => (
                (base58.onto(&mut bytes) == Ok(32)).then_some(Address::Solana(bytes)),
                "a Solana address is 32 bytes in Base58, about 44 characters",
            ),
        };
        address.ok_or_else(|| Invalid(form.into()))
    }

    /// In the form that transfers carry it.
    pub fn parse_tx_hash(self, text: &str) -> Result<String, Invalid> {
        let (text, hex) = (text.trim(), const_hex::decode_to_array::<_, 32>(text.trim()).ok());
        let is_signature = || text.len() <= 88 && bs58::decode(text).onto(&mut [0; 64]) == Ok(64);
        let (hash, form) = match self {
            Self::Evm => (hex.map(const_hex::encode_prefixed), "a transaction hash is 0x and 64 hex digits"),
            Self::Tron => (hex.map(const_hex::encode), "a TRON transaction id is 64 hex digits"),
            Self::Solana => (is_signature().then(|| text.into()), "a Solana signature is 64 bytes in Base58"),
        };
        hash.ok_or_else(|| Invalid(form.into()))
    }
}

impl FromStr for Address {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.as_bytes() {
            [b'0', b'x' | b'X', ..] => Family::Evm.parse_address(text),
            [b'T', ..] if text.len() < 40 => Family::Tron.parse_address(text),
            _ => Family::Solana.parse_address(text).map_err(|_| {
                Invalid("an address is 0x and 40 hex digits, or a TRON or Solana address in Base58".into())
            }),
        }
    }
}

as_text!(Address);
