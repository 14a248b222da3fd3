//! `[limits.*]`.

use std::borrow::Cow;
use std::fmt;
use std::net::IpAddr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use weir_platform::address::DEFAULT_IPV6_PREFIX;
use weir_platform::config::{Rule, Section, Span, choices};
use weir_platform::input::Whole;
use weir_platform::time::{DAY, Millis};
use weir_platform::{Checked, Invalid};

pub use crate::network::Network;

/// Keeps every sum exact in Lua's doubles, and within the 15 digits that `RateLimit` can carry.
pub const MAX_UNITS: u64 = 1_000_000_000_000;
/// The open reservations that one key keeps, and so the largest concurrency limit. This and the
/// next are also in `lua/limit/`.
pub(crate) const MAX_RESERVATIONS: usize = 10_000;
pub(crate) const MAX_LOCKOUT: Millis = 30 * DAY;
/// Up to this limit, counting in each isolate would be almost no limit at all.
const MAX_LIMIT_IN_DATABASE: u64 = 20;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LimitRule {
    #[serde(default)]
    pub algorithm: Algorithm,
    /// The units allowed in each `per`, or in flight at once.
    pub limit: u64,
    /// Required, except for a concurrency limit.
    per: Option<Per>,
    /// How long a concurrency limit's slot stays taken if nothing frees it.
    lease: Option<Span>,
    /// Once refused, a key stays refused this long, and twice as long each time within a day.
    pub lockout: Option<Span>,
    /// False admits requests without waiting for Redis, and charges them afterwards. Default: true.
    exact: Option<bool>,
    /// A token bucket's capacity. Default: the limit.
    pub burst: Option<u64>,
    /// While Redis is down: count in D1, count in each isolate, allow all, or answer 503.
    /// Default: "database" for a limit of 20 or less, and otherwise "local".
    on_outage: Option<OnOutage>,
    /// Other limits, by the name of a plan.
    #[serde(default)]
    pub plans: Section<Plan>,
    /// Decide and record, but let everything through.
    #[serde(default)]
    pub shadow: bool,
    /// Addresses and networks that skip this limit at the gateway.
    #[serde(default)]
    pub allow: Vec<Network>,
    /// Addresses and networks that get 403 at the gateway. The narrower entry of the two lists wins.
    #[serde(default)]
    pub deny: Vec<Network>,
    /// IPv6 addresses that share this many bits are one client. Default: 56.
    pub ipv6_prefix: Option<u8>,
    /// Also send `X-RateLimit-Limit`, `-Remaining` and `-Reset` at the gateway.
    #[serde(default)]
    pub x_headers: bool,
}

/// A limit that a call brings with it, for a name that weir.toml does not have.
#[derive(Clone, Copy, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Rule")]
pub struct RuleInCode {
    /// The units allowed in each `per`.
    limit: Units,
    per: Per,
    #[serde(default)]
    pub(crate) algorithm: Algorithm,
    /// A token bucket's capacity. Default: the limit.
    burst: Option<Units>,
}

type Units = Whole<0, { MAX_UNITS as i64 }>;

impl From<&RuleInCode> for LimitRule {
    fn from(&RuleInCode { limit, per, algorithm, burst }: &RuleInCode) -> Self {
        let (limit, burst) = (limit.get(), burst.map(Whole::get));
        Self { algorithm, limit, per: Some(per), burst, ..Self::default() }
    }
}

choices! {
    pub enum Algorithm {
        SlidingWindow = "sliding-window",
        FixedWindow = "fixed-window",
        TokenBucket = "token-bucket",
        Concurrency = "concurrency",
    }
}

choices! {
    pub enum OnOutage { Local = "local", Database = "database", Allow = "allow", Deny = "deny" }
}

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Plan(pub u64);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Per {
    Span(Millis),
    Month,
}

#[derive(PartialEq, Eq)]
pub enum Listed {
    Allowed,
    Denied,
}

impl LimitRule {
    /// How long a unit counts: `per`, or a concurrency limit's lease.
    pub fn period(&self) -> Per {
        self.per.unwrap_or(Per::Span(self.lease.unwrap_or_default().millis()))
    }

    /// The length of the window, which for a month depends on the time. A concurrency limit has none.
    pub fn window_ms(&self, now: impl FnOnce() -> Millis) -> Option<Millis> {
        let (start, end) = match self.per? {
            Per::Span(span) => (0, span),
            Per::Month => crate::usage::window(Per::Month, now()),
        };
        Some(end - start)
    }

    /// The most that a plan or a key's own limit may be.
    pub fn largest_limit(&self) -> u64 {
        if self.is_concurrency() { MAX_RESERVATIONS as u64 } else { MAX_UNITS }
    }

    pub fn is_concurrency(&self) -> bool {
        self.algorithm == Algorithm::Concurrency
    }

    pub fn is_exact(&self) -> bool {
        self.exact != Some(false)
    }

    pub fn on_outage(&self) -> OnOutage {
        let is_small = self.limit <= MAX_LIMIT_IN_DATABASE;
        self.on_outage.unwrap_or(if is_small { OnOutage::Database } else { OnOutage::Local })
    }

    /// How long a reservation can be settled.
    pub(crate) fn reservation_life(&self) -> Millis {
        self.lease.map_or(DAY, Span::millis)
    }

    fn check_period(&self) -> Checked {
        let wrong = |field, advice| Err(Invalid::new(field, advice));
        match (self.is_concurrency(), self.per, self.lease) {
            (true, Some(_), _) => wrong("per", "a concurrency limit has a lease in place of this"),
            (true, _, None) => {
                wrong("lease", "is required; write the longest that a request may take")
            }
            (true, _, Some(lease)) => lease.check("lease", 1..=DAY),
            (false, _, Some(_)) => wrong("lease", "needs algorithm = \"concurrency\""),
            (false, None, _) => wrong("per", Invalid::REQUIRED),
            (false, Some(Per::Span(span)), _) => Span(span).check("per", 1..=366 * DAY),
            (false, Some(Per::Month), _) => {
                let advice = "a month needs algorithm = \"fixed-window\"; or write \"30d\"";
                Invalid::unless(self.algorithm == Algorithm::FixedWindow, "per", advice)
            }
        }
    }

    /// The most that can be spent at once under `limit`.
    pub fn capacity(&self, limit: u64) -> u64 {
        self.burst.filter(|_| limit > 0).unwrap_or(limit)
    }

    pub fn largest_cost(&self) -> u64 {
        let limits = self.plans.values().map(|plan| plan.0).chain([self.limit]);
        limits.map(|limit| self.capacity(limit)).max().unwrap_or_default()
    }

    pub fn ipv6_prefix(&self) -> u8 {
        self.ipv6_prefix.unwrap_or(DEFAULT_IPV6_PREFIX)
    }

    pub fn listed(&self, address: IpAddr) -> Option<Listed> {
        let narrowest = |list: &[Network]| {
            list.iter().filter(|net| net.0.contains(&address)).map(|net| net.0.prefix_len()).max()
        };
        match (narrowest(&self.allow), narrowest(&self.deny)) {
            (None, None) => None,
            (allowed, denied) if allowed > denied => Some(Listed::Allowed),
            _ => Some(Listed::Denied),
        }
    }
}

impl Rule for LimitRule {
    const KIND: &'static str = "limit";

    fn checks(&self) -> Vec<Checked> {
        let largest = self.largest_limit();
        let may_burst = self.burst.is_none() || self.algorithm == Algorithm::TokenBucket;
        let mut checks = vec![
            self.check_period(),
            Invalid::check_range("limit", self.limit, 0..=largest),
            self.lockout.map_or(Ok(()), |lockout| lockout.check("lockout", 1..=MAX_LOCKOUT)),
            Invalid::unless(
                self.is_exact() || !self.is_concurrency(),
                "exact",
                "a concurrency limit is always exact",
            ),
            Invalid::check_range("burst", self.burst.unwrap_or(1), 1..=MAX_UNITS),
            Invalid::unless(may_burst, "burst", "needs algorithm = \"token-bucket\""),
            Invalid::check_range("ipv6_prefix", self.ipv6_prefix(), 16..=128),
        ];
        checks.extend(
            self.plans
                .errors(|plan| vec![Invalid::check_range("", plan.0, 0..=largest)])
                .into_iter()
                .map(Err),
        );
        checks
    }
}

impl Rule for Plan {
    const KIND: &'static str = "plan";

    fn checks(&self) -> Vec<Checked> {
        // The largest limit depends on the algorithm, so `LimitRule` checks it.
        Vec::new()
    }
}

impl fmt::Display for LimitRule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shadow = if self.shadow { ", in shadow" } else { "" };
        let (limit, per) = (self.limit, self.period());
        match self.algorithm {
            Algorithm::Concurrency => write!(out, "{limit} at once (lease {per}{shadow})"),
            algorithm => write!(out, "{limit} per {per} ({}{shadow})", algorithm.as_str()),
        }
    }
}

impl fmt::Display for Per {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Self::Span(span) = self { Span(*span).fmt(out) } else { out.write_str("month") }
    }
}

impl Serialize for Per {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(self)
    }
}

impl Serialize for Algorithm {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(self.as_str())
    }
}

impl<'de> Deserialize<'de> for Per {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let text = Span::read_text(input)?;
        if text.strip_prefix('1').unwrap_or(&text).trim().eq_ignore_ascii_case("month") {
            return Ok(Self::Month);
        }
        text.parse().map(|span: Span| Self::Span(span.millis())).map_err(D::Error::custom)
    }
}

impl JsonSchema for Per {
    fn schema_name() -> Cow<'static, str> {
        "Per".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "examples": ["10s", "1m", "1h", "1d", "month"] })
    }
}
