//! `[caches.*]`.

use schemars::JsonSchema;
use serde::Deserialize;

use weir_platform::Context;
use weir_platform::config::{Rule, Span, choices};
use weir_platform::http::is_token;
use weir_platform::time::{DAY, HOUR, Millis, SECOND};
use weir_platform::{Checked, Invalid};

/// Bounds how long anything stays fresh, and each stale window.
pub const MAX_TTL: Millis = 30 * DAY;
/// As text in JSON it can double, and Upstash takes 10 MB at once.
pub const MAX_ENTRY_BYTES: usize = 4 << 20;
/// A quarter of Upstash's free plan, which leaves the rest to limits, counters and queues.
pub(crate) const DEFAULT_TOTAL_BYTES: u64 = 64 << 20;
const MAX_KEY_HEADERS: usize = 16;

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CacheRule {
    /// Freshness where the origin or the caller states none. Default: such a page is not stored,
    /// and such a value lasts an hour.
    pub ttl: Option<Span>,
    /// The longest that a page stays fresh, whatever the origin states. Default: 30d.
    pub max_ttl: Span,
    /// Freshness of a 404 or 410 that states none. Default: 10s.
    pub not_found_ttl: Span,
    /// How long a stale copy is served while one caller refreshes it. Default: 0s.
    pub stale_while_revalidate: Span,
    /// How long a stale page is served when the origin fails. Default: 0s.
    pub stale_if_error: Span,
    /// How long a page is served without asking Redis, and so how long a purge can take to reach
    /// every visitor. Default: 1s.
    pub memory: Span,
    /// With Redis down: "origin" (the default), or "degrade" to answer with `fallback`.
    pub on_outage: OnOutage,
    /// The body of a degraded answer. Default: a 503 instead.
    pub fallback: Option<String>,
    /// Its content type. Default: JSON, HTML or plain text, whichever it looks like.
    pub fallback_type: Option<String>,
    /// Origin calls that one isolate makes at once while Redis is down. Default: 16.
    pub outage_fills: u32,
    /// How long the origin may take. Default: 10s.
    pub origin_timeout: Span,
    /// How long one caller has to fill an entry before another is asked. Default: 10s.
    pub lease: Span,
    /// Each lifetime is shortened by a random share of up to this much. Default: 10.
    pub jitter_percent: u32,
    /// The largest body that is stored. Default: 1048576.
    pub max_bytes: u32,
    /// The most that this cache keeps in Redis. Default: the caches without this setting share
    /// 67108864 bytes, or have no limit in a Redis of their own.
    pub max_total_bytes: Option<u64>,
    /// Ignores well-known analytics and advertising cookies and parameters. Default: true.
    pub ignore_tracking: bool,
    /// More cookies that do not make a request personal. A final `*` matches any ending.
    pub ignore_cookies: Vec<String>,
    /// If set, only these cookies make a request personal. A final `*` matches any ending.
    pub private_cookies: Option<Vec<String>>,
    /// Request headers whose values tell pages apart, such as CF-IPCountry.
    pub key_headers: Vec<String>,
    /// More query parameters that are no part of a page's key. A final `*` matches any ending.
    pub ignore_params: Vec<String>,
    /// Stores an answer to `Authorization` if it is marked as shared. Default: false.
    pub share_authorized: bool,
    /// Changing it retires every entry. Text or a number.
    #[serde(deserialize_with = "Span::read_text")]
    #[schemars(extend("type" = ["string", "integer"]))]
    pub version: String,
}

choices! {
    pub enum OnOutage { Origin = "origin", Degrade = "degrade" }
}

impl Default for CacheRule {
    fn default() -> Self {
        Self {
            ttl: None,
            max_ttl: Span(MAX_TTL),
            not_found_ttl: Span(10 * SECOND),
            stale_while_revalidate: Span(0),
            stale_if_error: Span(0),
            memory: Span(SECOND),
            on_outage: OnOutage::Origin,
            fallback: None,
            fallback_type: None,
            outage_fills: 16,
            origin_timeout: Span(10 * SECOND),
            lease: Span(10 * SECOND),
            jitter_percent: 10,
            max_bytes: 1 << 20,
            max_total_bytes: None,
            ignore_tracking: true,
            ignore_cookies: Vec::new(),
            private_cookies: None,
            key_headers: Vec::new(),
            ignore_params: Vec::new(),
            share_authorized: false,
            version: String::new(),
        }
    }
}

impl CacheRule {
    /// Spreads out the ends of entries that were stored together.
    pub(crate) fn jittered(&self, cx: &Context, lifetime: Millis) -> Millis {
        let most = lifetime * Millis::from(self.jitter_percent) / 100;
        lifetime - cx.random() % (most + 1)
    }
}

/// Whether `name` is in a list such as `ignore_cookies`.
pub(crate) fn is_listed(patterns: &[impl AsRef<str>], name: &str) -> bool {
    patterns.iter().map(AsRef::as_ref).any(|pattern| match pattern.strip_suffix('*') {
        Some(start) => name.starts_with(start),
        None => name == pattern,
    })
}

impl Rule for CacheRule {
    const KIND: &'static str = "cache";

    fn checks(&self) -> Vec<Checked> {
        let is_printable = |text: &String| text.bytes().all(|byte| (b' '..=b'~').contains(&byte));
        vec![
            self.ttl.map_or(Ok(()), |ttl| ttl.check("ttl", 1..=MAX_TTL)),
            self.max_ttl.check("max_ttl", 1..=MAX_TTL),
            self.not_found_ttl.check("not_found_ttl", 0..=MAX_TTL),
            self.stale_while_revalidate.check("stale_while_revalidate", 0..=MAX_TTL),
            self.stale_if_error.check("stale_if_error", 0..=MAX_TTL),
            self.memory.check("memory", 0..=HOUR),
            self.origin_timeout.check("origin_timeout", 10..=100 * SECOND),
            self.lease.check("lease", 10..=HOUR),
            Invalid::check_range("outage_fills", self.outage_fills, 1..=1000),
            Invalid::check_range("jitter_percent", self.jitter_percent, 0..=50),
            Invalid::check_range("max_bytes", self.max_bytes, 1..=MAX_ENTRY_BYTES as u32),
            self.max_total_bytes.map_or(Ok(()), |bytes| {
                Invalid::check_range("max_total_bytes", bytes, 64_000..=1 << 40)
            }),
            check_names("private_cookies", self.private_cookies.as_deref().unwrap_or_default()),
            Invalid::check_count("key_headers", self.key_headers.len(), MAX_KEY_HEADERS),
            Invalid::unless(
                self.key_headers.iter().all(|name| is_token(name) && !name.contains('*')),
                "key_headers",
                "must list whole header names, as in [\"CF-IPCountry\"]",
            ),
            check_names("ignore_cookies", &self.ignore_cookies),
            check_names("ignore_params", &self.ignore_params),
            Invalid::unless(
                self.fallback_type.as_ref().is_none_or(is_printable),
                "fallback_type",
                "must be a media type, such as text/plain",
            ),
        ]
    }
}

fn check_names(field: &str, patterns: &[String]) -> Checked {
    let is_name = |pattern: &String| {
        let name = pattern.strip_suffix('*').unwrap_or(pattern);
        !pattern.is_empty() && !name.contains(['*', ' ', ',', '='])
    };
    Invalid::unless(
        patterns.iter().all(is_name),
        field,
        "must list names, as in [\"_ga\", \"utm_*\"]",
    )
}
