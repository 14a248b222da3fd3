//! `/caches/{name}/touch` and `/caches/{name}/increment`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_cache::config::MAX_TTL;
use weir_cache::value::{Incremented, MAX_NUMBER};
use weir_platform::Invalid;
use weir_platform::input::{Key, Whole};

use super::find;
use crate::api::{Answer, Call, ok};

type Number = Whole<{ -MAX_NUMBER }, MAX_NUMBER>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TouchRequest {
    pub key: Key,
    /// The value's new lifetime, from now. Up to 30 days.
    pub ttl_ms: Whole<1, { MAX_TTL as i64 }>,
}

#[derive(Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TouchReply {
    /// False if the key has no fresh value.
    pub found: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct IncrementRequest {
    pub key: Key,
    /// Negative to subtract. Default: 1.
    pub by: Option<Number>,
    /// Nothing changes if the new value would be below this.
    pub min: Option<Number>,
    /// Nothing changes if the new value would be above this.
    pub max: Option<Number>,
}

#[derive(Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct IncrementReply {
    /// False if the key has no fresh value.
    pub found: bool,
    /// False if the value was not found, or would have crossed a bound.
    pub applied: bool,
    /// The value as it is now. Null if it was not found.
    pub value: Option<i64>,
    /// This caller is the one to set the missing value, and to send this with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lease: Option<String>,
}

pub async fn touch(call: Call) -> Answer {
    let (cache, TouchRequest { key, ttl_ms }) = (find(&call)?, call.json().await?);
    ok(&TouchReply { found: cache.touch(&call.cx, &key, ttl_ms.get()).await? })
}

pub async fn increment(call: Call) -> Answer {
    let (cache, IncrementRequest { key, by, min, max }) = (find(&call)?, call.json().await?);
    let [by, min, max] = [(by, 1), (min, -MAX_NUMBER), (max, MAX_NUMBER)]
        .map(|(given, default)| given.map_or(default, Number::signed));
    Invalid::unless(min <= max, "min", "must not be above max")?;
    let (applied, value, lease) = match cache.increment(&call.cx, &key, by, [min, max]).await? {
        Incremented::Applied(value) => (true, Some(value), None),
        Incremented::Refused(value) => (false, Some(value), None),
        Incremented::Missing(lease) => (false, None, lease.map(|lease| lease.to_string())),
    };
    ok(&IncrementReply { found: value.is_some(), applied, value, lease })
}
