use std::str::FromStr;

use crate::text::{Invalid, as_text, from_hex, with_hex};

/// An account or a token contract. It compares by bytes, so letter case never makes two of one.
#[derive(Clone, Copy, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum Address {
    Evm([u8; 20]),
}

impl Address {
    pub fn with_text<T>(&self, read: impl FnOnce(&str) -> T) -> T {
        with_hex("0x", self.bytes(), read)
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Evm(bytes) => bytes,
        }
    }
}

impl FromStr for Address {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        // The text is not repeated: it may be a private key pasted by mistake.
        from_hex("0x", text).map(Self::Evm).ok_or_else(|| Invalid("an EVM address is 0x and 40 hex digits".into()))
    }
}

as_text!(Address);
