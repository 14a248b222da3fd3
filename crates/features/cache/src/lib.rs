//! A cache with two faces: [`page`]s at the gateway, and [`value`]s through the API.
//!
//! Both keep entries in Redis through `store`, where one lease lets one caller fill an entry.
//! A [`purge`] touches no entry: it is written to a log, against which each read is judged.
//! Pages are also kept in the isolate's `memory` and in the data centre's `edge` cache, where they
//! are served only as long as Redis vouches for them.

pub mod config;
mod edge;
mod memory;
mod names;
pub mod page;
pub mod purge;
pub mod sharing;
mod store;
pub mod value;

use std::collections::BTreeMap;
use std::ops::Deref;

use weir_platform::config::{Named, NotDefined, Section};
use weir_platform::edge_cache::EdgeCache;
use weir_platform::http::{Response, guess_media_type};
use weir_platform::origin::Origin;
use weir_platform::secrets::Secrets;
use weir_platform::semaphore::Semaphore;
use weir_platform::single_flight::InFlight;
use weir_redis::Redis;

use self::config::CacheRule;
use self::memory::Memory;

pub const MAX_TAGS: usize = 256;

pub struct Caches {
    rules: &'static Section<CacheRule>,
    redis: &'static Redis,
    origin: &'static Origin,
    secrets: &'static Secrets,
    edge: &'static EdgeCache,
    memory: Memory,
    /// Each cache's origin calls while Redis is down.
    outage_fills: BTreeMap<&'static str, Semaphore>,
    /// Spaces out the tries to make room in a full Redis.
    relief: InFlight,
}

/// One cache of the config.
#[derive(Clone, Copy)]
pub struct Cache {
    pub name: &'static str,
    pub rule: &'static CacheRule,
    shared: &'static Caches,
}

impl Caches {
    pub fn new(
        rules: &'static Section<CacheRule>,
        redis: &'static Redis,
        origin: &'static Origin,
        secrets: &'static Secrets,
        edge: &'static EdgeCache,
    ) -> Self {
        let semaphore =
            |cache: Named<CacheRule>| (cache.name, Semaphore::new(cache.outage_fills as usize));
        let outage_fills = rules.named().map(semaphore).collect();
        let (memory, relief) = Default::default();
        Self { rules, redis, origin, secrets, edge, memory, outage_fills, relief }
    }

    pub fn find(&'static self, name: &str) -> Result<Cache, NotDefined> {
        self.rules.find(name).map(|Named { name, rule }| Cache { name, rule, shared: self })
    }

    fn all(&'static self) -> impl Iterator<Item = Cache> {
        self.rules.named().map(move |Named { name, rule }| Cache { name, rule, shared: self })
    }

    /// What the pages in this isolate's memory take.
    pub fn bytes(&self) -> usize {
        self.memory.bytes()
    }
}

impl Cache {
    /// The configured answer of a cache that spares its origin while Redis is down.
    pub fn fallback_response(self) -> Option<Response> {
        let text = self.rule.fallback.as_ref()?;
        let content_type =
            self.rule.fallback_type.as_deref().unwrap_or_else(|| guess_media_type(text));
        Some(
            Response::text(200, content_type, text.clone())
                .with("cache-control", "no-store")
                .degraded_if(true),
        )
    }
}

impl Deref for Cache {
    type Target = CacheRule;

    fn deref(&self) -> &CacheRule {
        self.rule
    }
}
