//! Builds the features, once per isolate, and gives each what it needs.

use weir_cache::Caches;
use weir_counter::Counters;
use weir_limit::Limits;
use weir_lock::Locks;
use weir_platform::Context;
use weir_platform::context::Isolate;
use weir_platform::edge_cache::EdgeCache;
use weir_platform::host::Host;
use weir_platform::origin::Origin;
use weir_platform::secrets::Secrets;
use weir_queue::Queues;
use weir_redis::{Redis, Settings};
use weir_snapshot::Snapshots;
use weir_topic::Topics;

use crate::config::Config;
use crate::gateway::jwt::Jwt;
use crate::gateway::keyless::{Allowance, Replies};
use crate::metrics::Reporter;

/// Every text binding that Weir reads.
pub const BINDINGS: [&str; 11] = [
    "UPSTASH_REDIS_REST_URL",
    "UPSTASH_REDIS_REST_TOKEN",
    "CACHE_REDIS_REST_URL",
    "CACHE_REDIS_REST_TOKEN",
    "WEIR_API_KEY",
    "WEIR_ADMIN_KEY",
    "WEIR_SECRET",
    "WEIR_WEBHOOK_SECRET",
    "WEIR_ORIGIN_SECRET",
    "WEIR_JWT_SECRET",
    "WEIR_CONFIG",
];

pub struct App {
    pub config: &'static Config,
    isolate: &'static Isolate,
    pub secrets: &'static Secrets,
    pub origin: &'static Origin,
    pub edge: &'static EdgeCache,
    pub redis: &'static Redis,
    pub cache_redis: Option<&'static Redis>,

    pub limits: Limits,
    pub counters: &'static Counters,
    pub snapshots: Snapshots,
    pub caches: Caches,
    pub locks: Locks,
    pub queues: &'static Queues,
    pub topics: Topics,
    pub metrics: Reporter,

    pub jwt: Jwt,
    pub allowance: Allowance,
    pub replies: Replies,
}

/// These last as long as the isolate, and work that outlives its request borrows them.
fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

impl App {
    /// `has_bound_origin` says that a service binding or a wrapped handler is the origin. The error
    /// says which binding or config line is wrong, and holds no secret.
    pub fn new(
        config_text: &str,
        binding: &dyn Fn(&str) -> Option<String>,
        has_bound_origin: bool,
    ) -> Result<&'static Self, String> {
        // A pasted secret often ends in a newline.
        let binding = |name: &str| {
            binding(name).map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
        };
        let (source, text) = match binding("WEIR_CONFIG") {
            Some(text) => ("WEIR_CONFIG", text),
            None => ("weir.toml", config_text.into()),
        };
        let config = Config::parse_for(&text, has_bound_origin)
            .map_err(|error| format!("{source} {error}"))?;
        let config = leak(config);

        let connect = |name, index| {
            let (prefix, timeout, key_locking) =
                (&*config.redis.prefix, config.redis.timeout.millis(), config.redis.key_locking);
            let redis = Redis::from_bindings(
                name,
                &binding,
                Settings { prefix, timeout, key_locking, index },
            );
            redis.map(|redis| redis.map(leak))
        };
        let redis = connect("UPSTASH", 0)?
            .ok_or("UPSTASH_REDIS_REST_URL and UPSTASH_REDIS_REST_TOKEN are not set")?;
        let cache_redis = connect("CACHE", 1)?;
        let secrets = leak(Secrets::from_bindings(&binding)?);
        let isolate = leak(Isolate::new(config.workers_plan));
        let edge = leak(EdgeCache::new(secrets, redis.identity()));
        let origin = leak(Origin {
            url: config.origin.as_deref(),
            is_bound: has_bound_origin,
            secret: binding("WEIR_ORIGIN_SECRET"),
            secrets,
        });

        let windows = config
            .rankings
            .values()
            .filter_map(|ranking| Some((&*ranking.counter, ranking.window.0?)));
        let counters = leak(Counters::new(&config.counters, windows.collect(), redis, secrets));
        let queues = leak(Queues::new(
            &config.queues,
            redis,
            origin,
            binding("WEIR_WEBHOOK_SECRET").as_deref(),
        ));
        Ok(leak(Self {
            limits: Limits::new(&config.limits, redis, secrets, edge),
            snapshots: Snapshots::new(redis, counters, origin),
            caches: Caches::new(
                &config.caches,
                cache_redis.unwrap_or(redis),
                origin,
                secrets,
                edge,
            ),
            locks: Locks::new(redis),
            topics: Topics::new(&config.topics, redis, queues),
            metrics: Reporter::new(&isolate.metrics, counters, redis),
            jwt: Jwt::new(&config.jwt, binding("WEIR_JWT_SECRET"), origin, edge),
            allowance: Allowance::new()?,
            replies: Replies::new(edge),
            config,
            isolate,
            secrets,
            origin,
            edge,
            redis,
            cache_redis,
            counters,
            queues,
        }))
    }

    /// Starts an invocation.
    pub fn context(&self, host: Box<dyn Host>) -> Context {
        Context::new(self.isolate, host)
    }
}
