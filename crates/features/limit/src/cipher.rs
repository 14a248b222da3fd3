//! Keeps addresses and keys unreadable in Redis and D1, and reservations unforgeable.

use std::net::IpAddr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use chacha20poly1305::aead::{Aead, KeyInit, Payload};
use chacha20poly1305::{XChaCha20Poly1305, XNonce};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};
use weir_platform::secrets::Secrets;
use weir_platform::{Context, json};

const NONCE_BYTES: usize = 24;
const TAG_DIGITS: usize = 5;

pub(crate) struct Cipher {
    aead: XChaCha20Poly1305,
    mask_key: String,
    /// Starts every masked address, so that a ban under another `WEIR_SECRET` matches nobody.
    pub tag: String,
}

impl Cipher {
    pub fn new(secrets: &Secrets) -> Self {
        let key = Sha256::digest(secrets.hash(&["limit cipher"]));
        let tag = secrets.hash(&["limit tag"]).chars().take(TAG_DIGITS).collect();
        Self { aead: XChaCha20Poly1305::new(&key), mask_key: secrets.hash(&["limit mask"]), tag }
    }

    /// URL-safe text that only [`Self::decrypt`] with the same `purpose` can read.
    pub fn encrypt(&self, cx: &Context, purpose: &str, value: &impl Serialize) -> String {
        let mut nonce = [0; NONCE_BYTES];
        nonce.as_chunks_mut().0.fill_with(|| cx.random().to_le_bytes());
        let text = json::to_string(value);
        let payload = Payload { msg: text.as_bytes(), aad: purpose.as_bytes() };
        // It fails only past 256 GB.
        let encrypted = self.aead.encrypt(&nonce.into(), payload).unwrap_or_default();
        URL_SAFE_NO_PAD.encode([&nonce[..], &encrypted].concat())
    }

    /// `None` if the text was altered, or made under another `WEIR_SECRET`.
    pub fn decrypt<T: DeserializeOwned>(&self, purpose: &str, text: &str) -> Option<T> {
        let bytes = URL_SAFE_NO_PAD.decode(text).ok()?;
        let (nonce, msg) = bytes.split_first_chunk::<NONCE_BYTES>()?;
        let payload = Payload { msg, aad: purpose.as_bytes() };
        serde_json::from_slice(&self.aead.decrypt(&XNonce::from(*nonce), payload).ok()?).ok()
    }

    /// The tag, `4` or `6`, and then the address in hex, with each byte hidden by a keyed hash of
    /// those before it. Addresses that share their first bits still do so afterwards, which lets a
    /// script match an address to a banned network without being able to read either.
    pub fn mask(&self, address: IpAddr) -> String {
        let (family, bytes): (char, &[u8]) = match address {
            IpAddr::V4(address) => ('4', &address.octets()),
            IpAddr::V6(address) => ('6', &address.octets()),
        };
        let mut masked = String::with_capacity(TAG_DIGITS + 1 + 2 * bytes.len());
        masked.push_str(&self.tag);
        masked.push(family);
        let mut earlier = Sha256::new_with_prefix(&self.mask_key).chain_update([family as u8]);
        for byte in bytes {
            let [pad, ..]: [u8; 32] = earlier.clone().finalize().into();
            let digits = [(byte ^ pad) >> 4, (byte ^ pad) & 15];
            masked.extend(digits.iter().filter_map(|&digit| char::from_digit(digit.into(), 16)));
            earlier.update([*byte]);
        }
        masked
    }
}
