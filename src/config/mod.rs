//! `weir.toml`: its types, and the checks that a build and the Worker both run.

mod source;

use schemars::JsonSchema;
use serde::Deserialize;
use weir_cache::config::CacheRule;
use weir_counter::config::CounterRule;
use weir_limit::config::LimitRule;
use weir_platform::config::{Section, Span, WorkersPlan};
use weir_platform::origin::check_target;
use weir_platform::time::SECOND;
use weir_platform::{Invalid, http};
use weir_queue::config::QueueRule;
use weir_snapshot::config::{RankingRule, SnapshotRule};
use weir_topic::config::TopicRule;

use crate::gateway::config::{Route, route_errors};
use crate::gateway::jwt::JwtSettings;

/// Weir's configuration.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The site behind the gateway. Omit it on a Worker route to use the zone's own origin.
    pub origin: Option<String>,
    /// "paid" lets one invocation make more subrequests and D1 queries.
    pub workers_plan: WorkersPlan,
    pub redis: RedisSettings,
    pub jwt: JwtSettings,
    pub limits: Section<LimitRule>,
    pub counters: Section<CounterRule>,
    pub rankings: Section<RankingRule>,
    pub snapshots: Section<SnapshotRule>,
    pub caches: Section<CacheRule>,
    pub queues: Section<QueueRule>,
    pub topics: Section<TopicRule>,
    /// The first match wins. An unmatched request passes to the origin untouched.
    pub routes: Vec<Route>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RedisSettings {
    /// The longest that a request waits for Redis. Default: 500ms.
    pub timeout: Span,
    /// Starts every key, so that deployments can share a database. Default: weir.
    pub prefix: String,
    /// False for a Redis other than Upstash's, which saves each new isolate two trips. Default: true.
    pub key_locking: bool,
}

impl Default for RedisSettings {
    fn default() -> Self {
        Self { timeout: Span(500), prefix: "weir".into(), key_locking: true }
    }
}

impl Config {
    /// The error has a line for each mistake, such as `line 14: routes[0].cache: ...`.
    pub fn parse(text: &str) -> Result<Self, String> {
        Self::parse_for(text, false)
    }

    /// With `has_bound_origin`, snapshots and pushes may name paths although `origin` is not set.
    pub fn parse_for(text: &str, has_bound_origin: bool) -> Result<Self, String> {
        let mut config = source::read(text, |config: &Self| config.errors(has_bound_origin))?;
        config.origin = config.origin.and_then(|origin| http::base_url(&origin).ok());
        Ok(config)
    }

    /// Whether any route reads a bearer token's claims.
    pub fn uses_jwt(&self) -> bool {
        self.routes.iter().flat_map(|route| &route.limits).any(|limit| limit.reads_jwt())
    }

    /// Each feature checks its own rules. What one rule says of another is checked here.
    fn errors(&self, has_bound_origin: bool) -> Vec<Invalid> {
        let (prefix, has_origin) = (&self.redis.prefix, has_bound_origin || self.origin.is_some());
        let is_prefix =
            (1..=64).contains(&prefix.len()) && prefix.bytes().all(|byte| byte.is_ascii_graphic());
        let origin = self.origin.as_deref().map(http::base_url).transpose();
        let own = [
            origin.map(drop).map_err(|cause| Invalid::new("origin", cause)),
            self.jwt
                .jwks_url
                .as_ref()
                .map_or(Ok(()), |url| check_target("jwt.jwks_url", url, has_origin)),
            self.redis.timeout.check("redis.timeout", 10..=20 * SECOND),
            Invalid::unless(
                is_prefix,
                "redis.prefix",
                "must be 1 to 64 ASCII characters, no spaces",
            ),
        ];
        [
            own.into_iter().filter_map(Result::err).collect(),
            self.limits.errors(|_| Vec::new()),
            self.caches.errors(|_| Vec::new()),
            self.counters.errors(|counter| {
                let limits = counter.beacon.iter().map(|beacon| &beacon.limit);
                limits.map(|name| self.limits.require("beacon.limit", name).map(drop)).collect()
            }),
            self.rankings.errors(|ranking| {
                vec![self.counters.require("counter", &ranking.counter).map(drop)]
            }),
            self.snapshots.errors(|snapshot| vec![check_target("url", &snapshot.url, has_origin)]),
            self.queues.errors(|queue| {
                queue.push.iter().map(|url| check_target("push", url, has_origin)).collect()
            }),
            self.topics.errors(|topic| {
                let listed = topic.queues.iter().enumerate();
                listed
                    .map(|(at, name)| self.queues.require(&format!("queues[{at}]"), name).map(drop))
                    .collect()
            }),
            route_errors(self),
        ]
        .concat()
    }
}
