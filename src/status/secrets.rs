//! Whether the secrets are set and strong. No finding holds any part of one.

use super::{Findings, Level, warn_if};
use crate::app::App;
use weir_platform::secrets::{Access, MIN_KEY_LENGTH};

const MIN_SECRET_LENGTH: usize = 32;
const SET_IT: &str = "Make one with `openssl rand -hex 32`, and set it with `wrangler secret put`.";

pub fn check(app: &App, is_on_loopback: bool, findings: &mut Findings) {
    let secrets = app.secrets;
    for (name, access) in [("WEIR_API_KEY", Access::Api), ("WEIR_ADMIN_KEY", Access::Admin)] {
        let keys = || secrets.keys.iter().filter(|key| key.access == access);
        let (level, detail) = if keys().next().is_none() {
            (Level::Warn, "is not set, so only the admin key opens the API")
        } else if keys().any(|key| key.length < MIN_KEY_LENGTH) {
            (Level::Fail, "has a key of under 16 characters, which opens nothing")
        } else if !keys().any(|key| key.is_local) {
            (Level::Ok, "is set")
        } else if is_on_loopback {
            (Level::Ok, "has a development key, which works only on localhost")
        } else {
            (Level::Fail, "has a development key, which opens nothing here")
        };
        findings.add(level, name, detail, SET_IT);
    }

    let is_short = secrets.secret_length < MIN_SECRET_LENGTH;
    let detail = match is_short {
        true => "has under 32 characters; whoever guesses it can tell visitors from their hashes",
        false => "is set",
    };
    findings.add(warn_if(is_short), "WEIR_SECRET", detail, SET_IT);

    if let Some(secret) = &app.origin.secret {
        let is_short = secret.len() < MIN_KEY_LENGTH;
        let detail =
            if is_short { "has under 16 characters, so it could be guessed" } else { "is set" };
        findings.add(warn_if(is_short), "WEIR_ORIGIN_SECRET", detail, SET_IT);
    }

    if app.config.uses_jwt() && !app.jwt.is_set_up() {
        let detail =
            "is not set, and [jwt] has no jwks_url, so callers are limited by address alone";
        let advice = "Set it to the secret that signs your HS256 tokens, or set jwks_url in [jwt].";
        findings.add(Level::Fail, "WEIR_JWT_SECRET", detail, advice);
    }

    if app.config.queues.values().any(|queue| queue.push.is_some()) {
        let cause = app.queues.signing_error();
        let level = if cause.is_some() { Level::Fail } else { Level::Ok };
        let advice = "Set it to whsec_ followed by the output of `openssl rand -base64 32`.";
        findings.add(level, "WEIR_WEBHOOK_SECRET", cause.unwrap_or("is set"), advice);
    }
}
