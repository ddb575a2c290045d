use std::str::FromStr;

use chacha20poly1305::{
    KeyInit, XChaCha20Poly1305,
    aead::{Aead, Payload},
};
use hmac::{Hmac, Mac};
use sha2::Sha256;
use stablepipe_schemas::Invalid;

const NONCE_BYTES: usize = 24;
const DERIVED_BYTES: usize = 24;

/// Encrypts the secrets that are kept in topics. During a rotation it is several keys: the first seals, and all open.
#[derive(Clone)]
pub struct MasterKey(Vec<Key>);

#[derive(Clone)]
struct Key {
    cipher: XChaCha20Poly1305,
    deriver: Hmac<Sha256>,
}

impl MasterKey {
    /// `owner` is bound in, so that a sealed secret cannot be moved to another record.
    pub fn seal(&self, secret: &[u8], owner: &[u8]) -> Vec<u8> {
        let nonce: [u8; NONCE_BYTES] = rand::random();
        let sealed =
            self.0[0].cipher.encrypt(&nonce.into(), Payload { msg: secret, aad: owner }).expect("secrets are short");
        [&nonce[..], &sealed].concat()
    }

    /// `None` if another key sealed it, or it was altered.
    pub fn open(&self, sealed: &[u8], owner: &[u8]) -> Option<Vec<u8>> {
        let (nonce, sealed) = sealed.split_first_chunk::<NONCE_BYTES>()?;
        self.0.iter().find_map(|key| key.cipher.decrypt(nonce.into(), Payload { msg: sealed, aad: owner }).ok())
    }

    /// A secret that is the same each time, and so need not be stored.
    pub fn derive(&self, owner: &[u8]) -> String {
        const_hex::encode(&self.0[0].deriver.clone().chain_update(owner).finalize().into_bytes()[..DERIVED_BYTES])
    }

    pub fn has_derived(&self, secret: &str, owner: &[u8]) -> bool {
        const_hex::decode_to_array::<_, DERIVED_BYTES>(secret).is_ok_and(|secret| {
            self.0.iter().any(|key| key.deriver.clone().chain_update(owner).verify_truncated_left(&secret).is_ok())
        })
    }
}

impl FromStr for MasterKey {
    type Err = Invalid;

    fn from_str(list: &str) -> Result<Self, Invalid> {
        let parse = |hex: &str| {
            let key: [u8; 32] = const_hex::decode_to_array(hex.trim())
                .map_err(|_| Invalid("it must be 64 hex digits; make one with `openssl rand -hex 32`".into()))?;
            let deriver =
                hmac::KeyInit::new_from_slice(&[b"derive", &key[..]].concat()).expect("HMAC takes a key of any length");
            Ok(Key { cipher: XChaCha20Poly1305::new(&key.into()), deriver })
        };
        list.split(',').map(parse).collect::<Result<_, _>>().map(Self)
    }
}
