//! Bearer keys, the keyed hash that keeps visitors' addresses out of storage, and plain digests.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::http;

/// A shorter key could be guessed, so it opens nothing.
pub const MIN_KEY_LENGTH: usize = 16;

/// Marks the keys made for local development, which open nothing on a deployment.
pub const LOCAL_KEY_PREFIX: &str = "local-";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    Open,
    Api,
    Admin,
}

pub struct BearerKey {
    digest: [u8; 32],
    pub access: Access,
    pub length: usize,
    pub is_local: bool,
}

pub struct Secrets {
    hasher: Hmac<Sha256>,
    pub keys: Vec<BearerKey>,
    pub secret_length: usize,
}

impl Secrets {
    pub fn from_bindings(binding: &dyn Fn(&str) -> Option<String>) -> Result<Self, String> {
        let secret = binding("WEIR_SECRET")
            .ok_or("WEIR_SECRET is not set; it keeps visitors' addresses out of storage")?;
        let mut keys = Vec::new();
        for (name, access) in [("WEIR_API_KEY", Access::Api), ("WEIR_ADMIN_KEY", Access::Admin)] {
            let listed = binding(name).unwrap_or_default();
            keys.extend(http::list(&listed).map(|key| BearerKey {
                digest: Sha256::digest(key).into(),
                access,
                length: key.len(),
                is_local: key.starts_with(LOCAL_KEY_PREFIX),
            }));
        }
        Ok(Self {
            hasher: Hmac::new_from_slice(secret.as_bytes()).map_err(|error| error.to_string())?,
            keys,
            secret_length: secret.len(),
        })
    }

    /// What an `Authorization` header opens.
    pub fn access(&self, authorization: &str, on_loopback: bool) -> Access {
        self.matching(http::bearer_token(authorization).unwrap_or_default())
            .filter(|key| key.length >= MIN_KEY_LENGTH && (on_loopback || !key.is_local))
            .map(|key| key.access)
            .max()
            .unwrap_or(Access::Open)
    }

    /// Also true under a wrong scheme or none, which opens nothing but would leak just the same.
    pub fn is_weir_key(&self, authorization: &str) -> bool {
        const MAX_WORDS: usize = 8;
        let words = authorization.split([' ', '\t', ',']).filter(|word| !word.is_empty());
        // A key may itself hold spaces.
        let after_scheme = authorization.split_once(' ').map(|(_, token)| token.trim());
        words.take(MAX_WORDS).chain(after_scheme).any(|word| self.matching(word).next().is_some())
    }

    fn matching(&self, token: &str) -> impl Iterator<Item = &BearerKey> {
        // Digests have one length, so the comparison does not reveal a key's.
        let digest: [u8; 32] = Sha256::digest(token).into();
        self.keys.iter().filter(move |key| key.digest.ct_eq(&digest).into())
    }

    /// 22 URL-safe characters that stand for `parts` and cannot be reversed without the secret.
    pub fn hash(&self, parts: &[&str]) -> String {
        let mut hasher = self.hasher.clone();
        for part in parts {
            hasher.update(part.as_bytes());
            // Not UTF-8, so no part can imitate the boundary.
            hasher.update(&[0xff]);
        }
        shorten(&hasher.finalize().into_bytes(), 16)
    }
}

/// 22 URL-safe characters for any text. It is not keyed, so a new `WEIR_SECRET` does not change it.
pub fn digest(text: &str) -> String {
    shorten(&Sha256::digest(text), 16)
}

/// 24 URL-safe characters for a list of parts. Like [`digest`], it is not keyed.
pub fn digest_parts(parts: &[&[u8]]) -> String {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.len() as u64).to_le_bytes());
        hasher.update(part);
    }
    shorten(&hasher.finalize(), 18)
}

fn shorten(hash: &[u8], bytes: usize) -> String {
    URL_SAFE_NO_PAD.encode(hash.get(..bytes).unwrap_or_default())
}
