//! Receiving addresses from an account's extended public key, at `0/i`. No private key is ever involved.

use alloy::primitives::keccak256;
use bip32::{ChildNumber, XPub};
use stablepipe_schemas::{Address, Family, Invalid};

const ACCOUNT_DEPTH: u8 = 3;

/// The external branch of an account.
pub struct Branch(XPub);

impl Branch {
    /// The text is never repeated in an error.
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        let is_public = text.get(1..4) == Some("pub");
        let account = text.parse::<XPub>().ok().filter(|_| is_public);
        let account = account.ok_or_else(|| Invalid("it is not an extended public key, or it was mistyped".into()))?;
        // At another depth the addresses would be valid, but no wallet would show their funds.
        if account.attrs().depth != ACCOUNT_DEPTH {
            return Err(Invalid(format!(
                "it has depth {}; export the account's key, at m/44'/60'/0' (on TRON, m/44'/195'/0')",
                account.attrs().depth
            )));
        }
        account.derive_child(ChildNumber(0)).map(Self).map_err(|_| Invalid("no address can be derived from it".into()))
    }

    /// `None` for an index that BIP-32 skips. TRON derives as Ethereum does.
    pub fn address(&self, family: Family, index: u32) -> Option<Address> {
        let key = self.0.derive_child(ChildNumber::new(index, false).ok()?).ok()?;
        Some(family.address_in(&keccak256(&key.public_key().to_sec1_point(false).as_bytes()[1..])))
    }
}

/// Whether the text holds what looks like a private key or a seed phrase.
pub fn looks_secret(text: &str) -> bool {
    let is_key = |word: &str| {
        let digits = word.trim_start_matches("0x");
        let is_base58 = || bs58::decode(word).into_vec().is_ok();
        (digits.len() >= 64 && digits.bytes().all(|byte| byte.is_ascii_hexdigit()))
            || (word.len() > 100 && word.get(1..4) == Some("prv"))
            // Wallet import format, and a Solana key pair.
            || (matches!(word.len(), 51 | 52 | 87 | 88) && is_base58())
    };
    let words: Vec<_> =
        text.split(|symbol: char| !symbol.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let is_seed_word =
        |word: &&str| (3..=8).contains(&word.len()) && word.bytes().all(|byte| byte.is_ascii_alphabetic());
    let unnumbered: Vec<_> = words.iter().copied().filter(|word| word.parse::<u8>().is_err()).collect();
    words.iter().copied().any(is_key) || unnumbered.split(|word| !is_seed_word(word)).any(|run| run.len() >= 12)
}
