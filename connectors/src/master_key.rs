use std::str::FromStr;

use chacha20poly1305::{
    KeyInit, XChaCha20Poly1305,
    aead::{Aead, Payload},
};
use hmac::{Hmac, Mac};
use sha2::Sha256;
use stablepipe_schemas::Invalid;

const NONCE_BYTES: usize = 24;

/// Encrypts the secrets that are kept in topics.
#[derive(Clone)]
pub struct MasterKey {
    cipher: XChaCha20Poly1305,
    deriver: Hmac<Sha256>,
}

impl MasterKey {
    /// `owner` is bound in, so that a sealed secret cannot be moved to another record.
    pub fn seal(&self, secret: &[u8], owner: &[u8]) -> Vec<u8> {
        let nonce: [u8; NONCE_BYTES] = rand::random();
        let sealed =
            self.cipher.encrypt(&nonce.into(), Payload { msg: secret, aad: owner }).expect("secrets are short");
        [&nonce[..], &sealed].concat()
    }

    /// A secret that is the same each time, and so need not be stored.
    pub fn derive(&self, owner: &[u8]) -> String {
        const_hex::encode(&self.deriver.clone().chain_update(owner).finalize().into_bytes()[..24])
    }

    /// `None` if another key sealed it, or it was altered.
    pub fn open(&self, sealed: &[u8], owner: &[u8]) -> Option<Vec<u8>> {
        let (nonce, sealed) = sealed.split_first_chunk::<NONCE_BYTES>()?;
        self.cipher.decrypt(nonce.into(), Payload { msg: sealed, aad: owner }).ok()
    }
}

impl FromStr for MasterKey {
    type Err = Invalid;

    fn from_str(hex: &str) -> Result<Self, Invalid> {
        let key: [u8; 32] = const_hex::decode_to_array(hex)
            .map_err(|_| Invalid("it must be 64 hex digits; make one with `openssl rand -hex 32`".into()))?;
        let deriver =
            hmac::KeyInit::new_from_slice(&[b"derive", &key[..]].concat()).expect("HMAC takes a key of any length");
        Ok(Self { cipher: XChaCha20Poly1305::new(&key.into()), deriver })
    }
}
