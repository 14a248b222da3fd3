//! Signatures to the Standard Webhooks specification.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use weir_platform::http;
use weir_platform::secrets::MIN_KEY_LENGTH;

/// One key for each secret in `WEIR_WEBHOOK_SECRET`, which has several during a rotation.
pub struct Signer(Vec<Hmac<Sha256>>);

impl Signer {
    /// The error says what is wrong with the binding, and holds no secret.
    pub fn new(listed: Option<&str>) -> Result<Self, &'static str> {
        let listed = listed.ok_or("WEIR_WEBHOOK_SECRET is not set, so no job is pushed")?;
        let read = |secret: &str| {
            let encoded = secret.strip_prefix("whsec_").unwrap_or(secret).trim_end_matches('=');
            let key = STANDARD_NO_PAD.decode(encoded).ok();
            Hmac::new_from_slice(&key.filter(|key| key.len() >= MIN_KEY_LENGTH)?).ok()
        };
        let keys: Option<Vec<_>> = http::list(listed).map(read).collect();
        keys.filter(|keys| !keys.is_empty()).map(Self).ok_or(
            "WEIR_WEBHOOK_SECRET must be whsec_ and then 16 bytes or more in base64, so no job is \
             pushed",
        )
    }

    /// The value of `webhook-signature`.
    pub fn sign(&self, id: &str, timestamp: &str, body: &str) -> String {
        let sign = |key: &Hmac<Sha256>| {
            let mut mac = key.clone();
            [id, ".", timestamp, ".", body].iter().for_each(|part| mac.update(part.as_bytes()));
            format!("v1,{}", STANDARD.encode(mac.finalize().into_bytes()))
        };
        self.0.iter().map(sign).collect::<Vec<_>>().join(" ")
    }
}
