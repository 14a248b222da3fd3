//! Verifies a bearer token, for `by = "jwt:<claim>"` and `plan = "jwt:<claim>"`.
//!
//! Each key has one algorithm: HS256 for `WEIR_JWT_SECRET`, and RS256 or ES256 for a key from
//! `jwks_url`. A token's `alg` can only choose among those keys.

mod keys;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hmac::{Hmac, KeyInit, Mac};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use sha2::Sha256;
use weir_platform::Context;
use weir_platform::edge_cache::EdgeCache;
use weir_platform::http::{Request, bearer_token};
use weir_platform::origin::Origin;
use weir_platform::time::{Millis, SECOND};

use self::keys::KeySource;

const MAX_TOKEN_BYTES: usize = 16 << 10;
/// A token that was made just now may come from a clock that is ahead of this one.
const CLOCK_SKEW: Millis = 10 * SECOND;

/// How bearer tokens are verified. HS256 needs only the secret `WEIR_JWT_SECRET`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct JwtSettings {
    /// Where the issuer publishes its RS256 and ES256 keys.
    pub jwks_url: Option<String>,
    /// What a token's `iss` must be.
    pub issuer: Option<String>,
    /// What a token's `aud` must be or include.
    pub audience: Option<String>,
}

pub struct Jwt {
    settings: &'static JwtSettings,
    secret: Option<Hmac<Sha256>>,
    keys: Option<KeySource>,
}

/// What a verified token says.
pub struct Claims(Value);

#[derive(Deserialize)]
struct Header {
    alg: String,
    kid: Option<String>,
    /// Extensions that a verifier must understand. Weir knows none.
    crit: Option<IgnoredAny>,
}

impl Jwt {
    pub fn new(
        settings: &'static JwtSettings,
        secret: Option<String>,
        origin: &'static Origin,
        edge: &'static EdgeCache,
    ) -> Self {
        let secret = secret.and_then(|secret| Hmac::new_from_slice(secret.as_bytes()).ok());
        let keys = settings.jwks_url.as_deref().map(|url| KeySource::new(url, origin, edge));
        Self { settings, secret, keys }
    }

    pub fn is_set_up(&self) -> bool {
        self.secret.is_some() || self.keys.is_some()
    }

    /// `None` if the token is missing, expired, forged or meant for someone else.
    pub async fn verify(&self, cx: &Context, request: &Request) -> Option<Claims> {
        let authorization = request.header("authorization")?;
        let token = bearer_token(&authorization).filter(|token| token.len() <= MAX_TOKEN_BYTES)?;
        if !self.is_set_up() {
            cx.warn("jwt_not_set_up", "set WEIR_JWT_SECRET, or jwks_url in [jwt]");
        }
        let (message, signature) = token.rsplit_once('.')?;
        let (header, claims) = message.split_once('.')?;
        let (header, claims): (Header, _) = (decode(header)?, Claims(decode(claims)?));
        // These come first because they are free: they need no key and no fetch.
        if header.crit.is_some() || !claims.are_valid(self.settings, cx.now()) {
            return None;
        }
        let signature = URL_SAFE_NO_PAD.decode(signature).ok()?;
        let is_signed = match &*header.alg {
            "HS256" => self.secret.clone()?.chain_update(message).verify_slice(&signature).is_ok(),
            "RS256" | "ES256" => self.keys.as_ref()?.verify(cx, &header, message, &signature).await,
            _ => false,
        };
        is_signed.then_some(claims)
    }
}

impl Claims {
    /// A claim that is text or a number. Dots lead into objects, unless a claim has that very name.
    pub fn text(&self, name: &str) -> Option<String> {
        let nested = || name.split('.').try_fold(&self.0, |value, step| value.get(step));
        match self.0.get(name).or_else(nested)? {
            Value::String(text) => Some(text.clone()),
            Value::Number(number) => Some(number.to_string()),
            _ => None,
        }
    }

    fn are_valid(&self, settings: &JwtSettings, now: Millis) -> bool {
        let is_time = |name, holds: &dyn Fn(Millis) -> bool| {
            let to_millis = |seconds: f64| (seconds * SECOND as f64) as Millis;
            self.0.get(name).is_none_or(|claim| claim.as_f64().map(to_millis).is_some_and(holds))
        };
        let names = |name, wanted: &Option<String>| match (self.0.get(name), wanted) {
            (_, None) => true,
            (Some(Value::Array(all)), Some(wanted)) => all.iter().any(|one| one == wanted.trim()),
            (one, Some(wanted)) => one.is_some_and(|one| one == wanted.trim()),
        };
        is_time("exp", &|end| now < end)
            && is_time("nbf", &|start| start <= now + CLOCK_SKEW)
            && names("iss", &settings.issuer)
            && names("aud", &settings.audience)
    }
}

fn decode<T: DeserializeOwned>(part: &str) -> Option<T> {
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(part).ok()?).ok()
}
