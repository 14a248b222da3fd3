//! Redis over Upstash's REST protocol.
//!
//! An [`Op`] is one thing to ask. The operations of concurrent requests share a `trip`, and those
//! of one [`Script`] share one call of it. Each `lane` has its own trips, deadline and `breaker`.

mod args;
mod breaker;
mod error;
mod lane;
mod op;
mod script;
mod subscribe;
mod trip;
mod waiter;

use std::cell::{Cell, RefCell};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use weir_platform::time::Millis;
use weir_platform::{Context, http};

pub use self::args::{Arg, Key, Words};
pub use self::error::{Outage, RedisError, StoreError};
use self::lane::Lanes;
pub use self::op::Op;
use self::script::Programs;
pub use self::script::Script;
pub use self::subscribe::{Subscription, Woken};
pub use self::waiter::{Waiter, Wake};

pub type Reply = Result<Value, RedisError>;

#[derive(Clone, Copy)]
pub struct Settings {
    /// Starts every key.
    pub prefix: &'static str,
    pub timeout: Millis,
    /// Whether to try Upstash's key-locking flag, which stock Redis refuses.
    pub key_locking: bool,
    /// 0 or 1. It tells this database from the isolate's other one.
    pub index: u8,
}

/// One isolate's client for one database.
pub struct Redis {
    settings: Settings,
    url: String,
    pipeline_url: String,
    authorization: String,
    lanes: Lanes,
    programs: Programs,
    /// Makes a replica catch up with this isolate's writes before it answers.
    sync_token: RefCell<Option<String>>,
    no_subscriptions_until: Cell<Millis>,
    /// Tells cron to make room.
    was_full: Cell<bool>,
}

impl Redis {
    /// `None` if neither `<name>_REDIS_REST_URL` nor its token is set.
    pub fn from_bindings(
        name: &str,
        binding: &dyn Fn(&str) -> Option<String>,
        settings: Settings,
    ) -> Result<Option<Self>, String> {
        let [url_name, token_name] =
            ["URL", "TOKEN"].map(|part| format!("{name}_REDIS_REST_{part}"));
        let (url, token) = match (binding(&url_name), binding(&token_name)) {
            (None, None) => return Ok(None),
            (None, _) => return Err(format!("{url_name} is not set")),
            (_, None) => return Err(format!("{token_name} is not set")),
            (Some(url), Some(token)) => (url, token),
        };
        let url = http::base_url(&url).map_err(|cause| format!("{url_name} {cause}"))?;
        // The runtime's own complaint about a bad header would put the token in the log.
        if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(format!("{token_name} holds a space or a character that is not ASCII"));
        }
        Ok(Some(Self {
            settings,
            pipeline_url: format!("{url}/pipeline"),
            url,
            authorization: format!("Bearer {token}"),
            lanes: Lanes::default(),
            programs: Programs::new(settings.key_locking),
            sync_token: RefCell::default(),
            no_subscriptions_until: Cell::new(0),
            was_full: Cell::new(false),
        }))
    }

    /// The longest that a request waits for a small operation.
    pub fn timeout(&self) -> Millis {
        self.settings.timeout
    }

    /// Notes that a write was refused for lack of room.
    pub fn note_full(&self) {
        self.was_full.set(true);
    }

    /// Whether a write has been refused for lack of room since this was last asked.
    pub fn take_was_full(&self) -> bool {
        self.was_full.take()
    }

    /// False for the database that holds only cached data.
    pub fn holds_state(&self) -> bool {
        self.settings.index == 0
    }

    /// What every key starts with.
    pub fn prefix(&self) -> &str {
        self.settings.prefix
    }

    /// Names the data that this client works on.
    pub fn identity(&self) -> String {
        [&self.url, " ", self.settings.prefix].concat()
    }

    /// `<prefix>:<part>:<part>...`. Only the last part may be a caller's text, or two different
    /// lists could give one key.
    pub fn key(&self, parts: &[&str]) -> Key {
        let mut key = String::with_capacity(64);
        key.push_str(self.settings.prefix);
        parts.iter().for_each(|part| key.extend([":", part]));
        Key(key)
    }

    /// Sends `op`, and reads the reply as a `T`: an array as a struct, tuple or `Vec`, and nil as
    /// `None`. Operations that are awaited together share a trip.
    pub async fn run<T: DeserializeOwned>(
        &'static self,
        cx: &Context,
        op: Op,
    ) -> Result<T, RedisError> {
        let reply = self.send(cx, op).await?;
        serde_json::from_value(reply).map_err(|_| RedisError::unreadable(cx))
    }

    /// The source of a script whose digest this client has sent.
    pub fn source_of(&self, digest: &str) -> Option<String> {
        self.programs.source_of(digest)
    }
}

/// Reads a boolean in a script's reply, where true is 1 and false is nil.
pub fn flag<'de, D: Deserializer<'de>>(input: D) -> Result<bool, D::Error> {
    Ok(Option::<u8>::deserialize(input)? == Some(1))
}

/// Bytes as a Redis value. The protocol is JSON, which would damage anything but UTF-8.
pub fn encode_bytes(bytes: &[u8]) -> String {
    STANDARD.encode(bytes)
}

pub fn decode_bytes(text: &str) -> Option<Vec<u8>> {
    STANDARD.decode(text).ok()
}
