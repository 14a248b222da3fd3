//! `/caches`.

mod atomic;

use std::rc::Rc;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use weir_cache::config::{MAX_ENTRY_BYTES, MAX_TTL, OnOutage};
use weir_cache::page::PageError;
use weir_cache::purge::{Announcement, PurgeError, PurgeRequest};
use weir_cache::value::{Found, Put, ValueError, Written};
use weir_cache::{Cache, MAX_TAGS};
use weir_platform::Invalid;
use weir_platform::http::{Body, HeadersExt, Response};
use weir_platform::input::{Key, Whole};

use self::atomic::{IncrementReply, IncrementRequest, TouchReply, TouchRequest, increment, touch};
use super::{Answer, Call, Endpoint, Param, endpoint, ok};
use crate::problem::Problem;

pub const ENDPOINTS: &[Endpoint] = &[
    endpoint!(GET "/caches/{name}", Api, "getValue", get)
        .query(&[Param::KEY, Param::flag("lease")])
        .describe(|op| {
            op.raw_reply(
                "The value. One caller's 404 or stale hit has Weir-Lease",
                "application/octet-stream",
            )
        }),
    endpoint!(PUT "/caches/{name}", Api, "putValue", put)
        .query(&[
            Param::KEY,
            Param::key("tag").up_to(MAX_TAGS),
            Param::number("ttl_ms", 1, MAX_TTL),
            Param::flag("if_absent").meaning("Stores it only if the key has no fresh value"),
        ])
        .describe(|op| {
            op.header("Weir-Lease", "From the read that missed")
                .raw_body()
                .reply::<PutReply>(200, "Whether it was stored; 409 if the lease is out of date")
        }),
    endpoint!(POST "/caches/{name}/get", Api, "getValues", get_many)
        .describe(|op| op.body::<GetRequest>().reply::<GetReply>(200, "Entries")),
    endpoint!(POST "/caches/{name}/set", Api, "setValues", set_many)
        .describe(|op| op.body::<CacheSetRequest>().reply::<CacheSetReply>(200, "Outcomes")),
    endpoint!(POST "/caches/{name}/touch", Api, "touchValue", touch)
        .describe(|op| op.body::<TouchRequest>().reply::<TouchReply>(200, "Whether it was found")),
    endpoint!(POST "/caches/{name}/increment", Api, "incrementValue", increment)
        .describe(|op| op.body::<IncrementRequest>().reply::<IncrementReply>(200, "The outcome")),
    endpoint!(POST "/caches/{name}/purge", Api, "purge", purge)
        .describe(|op| op.body::<PurgeRequest>().reply::<PurgeReply>(200, "The purge holds")),
];

impl From<ValueError> for Problem {
    fn from(error: ValueError) -> Self {
        match error {
            ValueError::TooLarge => Self::new(413, error),
            ValueError::NoMemory => Self::new(503, error),
            ValueError::NotANumber => Self::new(409, error).about("key"),
            ValueError::Redis(error) => error.into(),
        }
    }
}

impl From<PurgeError> for Problem {
    fn from(error: PurgeError) -> Self {
        match error {
            PurgeError::Invalid(error) => error.into(),
            PurgeError::Redis(error) => error.into(),
        }
    }
}

pub const MAX_ENTRIES: usize = 100;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetRequest {
    /// Up to 100.
    #[schemars(length(max = MAX_ENTRIES))]
    pub keys: Vec<Key>,
    /// False for a caller that will not compute what is missing. Default: true.
    pub lease: Option<bool>,
}

#[derive(Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetReply {
    /// In the order of `keys`.
    pub entries: Vec<FoundEntry>,
    /// True if Redis is down, so that nothing was found.
    pub degraded: bool,
}

#[derive(Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FoundEntry {
    pub key: Key,
    pub found: bool,
    /// The value, if it is UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    /// The value, if it is not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base64: Option<String>,
    pub stale: bool,
    /// This caller is the one to compute the value, and to send this with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lease: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CacheSetRequest {
    /// Up to 100.
    #[schemars(length(max = MAX_ENTRIES))]
    pub entries: Vec<NewEntry>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewEntry {
    pub key: Key,
    /// A string is stored as its text; any other JSON, `null` too, as it is written.
    #[serde(default, deserialize_with = "even_if_null")]
    pub value: Option<Box<RawValue>>,
    /// Any bytes, in place of `value`.
    pub base64: Option<String>,
    /// Up to 256.
    #[serde(default)]
    #[schemars(length(max = MAX_TAGS))]
    pub tags: Vec<Key>,
    /// Up to 30 days. Default: the cache's `ttl`, or an hour.
    pub ttl_ms: Option<Whole<1, { MAX_TTL as i64 }>>,
    /// From the read that missed. With it, the entry is refused if it may be out of date.
    pub lease: Option<String>,
    /// Stores it only if the key has no fresh value.
    #[serde(default)]
    pub if_absent: bool,
}

#[derive(Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CacheSetReply {
    /// For each entry. False if a purge or another write came after its lease, or if
    /// `if_absent` found a value.
    pub stored: Vec<bool>,
}

#[derive(Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PutReply {
    /// False if `if_absent` found a value.
    pub stored: bool,
}

#[derive(Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PurgeReply {
    pub purged: bool,
    /// False if the `purges` topic may not have been told. The purge holds all the same.
    pub published: bool,
    /// True if an outage kept it from being published.
    pub degraded: bool,
}

fn even_if_null<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Box<RawValue>>, D::Error> {
    Deserialize::deserialize(input).map(Some)
}

fn find(call: &Call) -> Result<Cache, Problem> {
    Ok(call.app.caches.find(&call.name)?)
}

fn fallback(cache: Cache) -> Answer {
    cache.fallback_response().ok_or_else(|| PageError::OriginSpared.into())
}

async fn get(call: Call) -> Answer {
    let (cache, query) = (find(&call)?, &call.query);
    let wants_lease = query.get("lease").unwrap_or(true) && call.request.method() == "GET";
    let missing = |degraded| {
        Response::from(
            Problem::new(404, "the cache holds no value for this key")
                .about("key")
                .degraded_if(degraded),
        )
    };
    let Some(mut found) = cache.get(&call.cx, &[query.key()?], wants_lease).await? else {
        let is_light = cache.on_outage == OnOutage::Origin;
        return if is_light { Ok(missing(true).degraded_if(true)) } else { fallback(cache) };
    };
    let Found { value, is_stale, lease } = found.pop().unwrap_or_default();
    let to_response = |bytes: Rc<[u8]>| {
        Response::new(200, Body::Bytes(bytes)).with("content-type", "application/octet-stream")
    };
    let mut response = value.map_or_else(|| missing(false), to_response);
    if is_stale {
        response.headers.add("weir-stale", "1");
    }
    if let Some(lease) = lease {
        response.headers.add("weir-lease", lease.to_string());
    }
    Ok(response)
}

async fn get_many(call: Call) -> Answer {
    let (cache, GetRequest { keys, lease }) = (find(&call)?, call.json().await?);
    Invalid::check_count("keys", keys.len(), MAX_ENTRIES)?;
    let found = cache.get(&call.cx, &keys, lease.unwrap_or(true)).await?;
    let degraded = found.is_none();
    let mut found = found.unwrap_or_default().into_iter();
    let is_heavy = degraded && cache.on_outage == OnOutage::Degrade;
    let fallback = cache.fallback.as_deref().filter(|_| is_heavy).map(str::as_bytes);
    if is_heavy && fallback.is_none() {
        return self::fallback(cache);
    }
    let to_entry = |key| {
        let Found { value, is_stale, lease } = found.next().unwrap_or_default();
        let bytes = value.as_deref().or(fallback);
        let text = bytes.and_then(|bytes| str::from_utf8(bytes).ok());
        FoundEntry {
            key,
            found: bytes.is_some(),
            value: text.map(String::from),
            base64: bytes.filter(|_| text.is_none()).map(weir_redis::encode_bytes),
            stale: is_stale,
            lease: lease.map(|lease| lease.to_string()),
        }
    };
    let entries = keys.into_iter().map(to_entry).collect();
    ok(&GetReply { entries, degraded })
}

async fn put(call: Call) -> Answer {
    let (cache, query) = (find(&call)?, &call.query);
    let lease = call.request.header("weir-lease").map(|text| text.parse()).transpose();
    let put = Put {
        key: query.key()?,
        tags: query.keys("tag"),
        ttl: query.get("ttl_ms"),
        lease: lease.map_err(|cause| Problem::invalid("Weir-Lease", cause))?,
        if_absent: query.get("if_absent").unwrap_or(false),
        value: call.bytes(cache.max_bytes as usize).await?,
    };
    match cache.put(&call.cx, vec![put]).await?.pop() {
        Some(Written::Stored) => ok(&PutReply { stored: true }),
        Some(Written::Present) => ok(&PutReply { stored: false }),
        Some(Written::Superseded) => Err(Problem::new(409, "another write came after this lease")),
        _ => Err(Problem::new(409, "a purge came after this lease; read again")),
    }
}

impl NewEntry {
    fn check(self, cache: Cache) -> Result<Put, Invalid> {
        let value = match (self.value.as_deref().map(RawValue::get), self.base64) {
            (Some(json), None) if json.starts_with('"') => {
                let text = serde_json::from_slice::<String>(json.as_bytes());
                text.map_err(|_| Invalid::new("value", "is not UTF-8; send base64"))?.into_bytes()
            }
            (Some(json), None) => json.into(),
            (None, Some(text)) => weir_redis::decode_bytes(&text)
                .ok_or_else(|| Invalid::new("base64", "is not padded, standard base64"))?,
            _ => return Err(Invalid::new("", "must have either value or base64")),
        };
        if value.len() > cache.max_bytes as usize {
            let cause = format!("is {} bytes long; the limit is {}", value.len(), cache.max_bytes);
            return Err(Invalid::new("value", cause));
        }
        Invalid::check_count("tags", self.tags.len(), MAX_TAGS)?;
        let lease = self.lease.map(|text| text.parse()).transpose();
        let lease = lease.map_err(|cause| Invalid::new("lease", cause))?;
        let Self { key, tags, ttl_ms, if_absent, .. } = self;
        Ok(Put { key, value, tags, ttl: ttl_ms.map(Whole::get), lease, if_absent })
    }
}

async fn set_many(call: Call) -> Answer {
    let cache = find(&call)?;
    let CacheSetRequest { entries } = call.json_up_to(MAX_ENTRY_BYTES).await?;
    Invalid::check_count("entries", entries.len(), MAX_ENTRIES)?;
    let check = |(index, entry): (usize, NewEntry)| {
        entry.check(cache).map_err(|fault| fault.within(&format!("entries[{index}]")))
    };
    let puts = entries.into_iter().enumerate().map(check).collect::<Result<_, _>>()?;
    let written = cache.put(&call.cx, puts).await?;
    let stored = written.into_iter().map(|written| written == Written::Stored).collect();
    ok(&CacheSetReply { stored })
}

async fn purge(call: Call) -> Answer {
    let (cache, request): (_, PurgeRequest) = (find(&call)?, call.json().await?);
    let routes = &call.app.config.routes;
    request
        .check_can_match(routes.iter().any(|route| route.cache.as_deref() == Some(cache.name)))?;
    cache.purge(&call.cx, &request).await?;
    let announcement = Announcement { cache: cache.name, purge: &request };
    let published = call.app.topics.announce_purge(&call.cx, &announcement).await.is_ok();
    Ok(Response::json(200, &PurgeReply { purged: true, published, degraded: !published })
        .degraded_if(!published))
}
