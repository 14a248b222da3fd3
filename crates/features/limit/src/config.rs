//! `[limits.*]`.

use std::borrow::Cow;
use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use weir_platform::address::DEFAULT_IPV6_PREFIX;
use weir_platform::config::{Rule, Section, Span, choices};
use weir_platform::time::{DAY, Millis};
use weir_platform::{Checked, Invalid};

/// Keeps every sum exact in Lua's doubles, and within the 15 digits that `RateLimit` can carry.
pub const MAX_UNITS: u64 = 1_000_000_000_000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LimitRule {
    #[serde(default)]
    pub algorithm: Algorithm,
    /// The units allowed in each `per`.
    pub limit: u64,
    pub per: Per,
    /// A token bucket's capacity. Default: the limit.
    pub burst: Option<u64>,
    /// While Redis is down: enforce the limit in each isolate, allow all, or answer 503.
    #[serde(default)]
    pub on_outage: OnOutage,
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

choices! {
    pub enum Algorithm {
        SlidingWindow = "sliding-window",
        FixedWindow = "fixed-window",
        TokenBucket = "token-bucket",
    }
}

choices! {
    pub enum OnOutage { Local = "local", Allow = "allow", Deny = "deny" }
}

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Plan(pub u64);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Per {
    Span(Millis),
    Month,
}

/// An address, or a network such as "10.0.0.0/8".
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Network(#[schemars(with = "String")] IpNet);

#[derive(PartialEq, Eq)]
pub enum Listed {
    Allowed,
    Denied,
}

impl LimitRule {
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
        let per = match self.per {
            Per::Span(span) => Span(span).check("per", 1..=366 * DAY),
            Per::Month => {
                let advice = "a month needs algorithm = \"fixed-window\"; or write \"30d\"";
                Invalid::unless(self.algorithm == Algorithm::FixedWindow, "per", advice)
            }
        };
        let may_burst = self.burst.is_none() || self.algorithm == Algorithm::TokenBucket;
        let mut checks = vec![
            per,
            Invalid::check_range("limit", self.limit, 0..=MAX_UNITS),
            Invalid::check_range("burst", self.burst.unwrap_or(1), 1..=MAX_UNITS),
            Invalid::unless(may_burst, "burst", "needs algorithm = \"token-bucket\""),
            Invalid::check_range("ipv6_prefix", self.ipv6_prefix(), 16..=128),
        ];
        checks.extend(self.plans.errors(|_| Vec::new()).into_iter().map(Err));
        checks
    }
}

impl Rule for Plan {
    const KIND: &'static str = "plan";

    fn checks(&self) -> Vec<Checked> {
        vec![Invalid::check_range("", self.0, 0..=MAX_UNITS)]
    }
}

impl fmt::Display for LimitRule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let per =
            if let Per::Span(span) = self.per { Span(span).to_string() } else { "month".into() };
        let shadow = if self.shadow { ", in shadow" } else { "" };
        write!(out, "{} per {per} ({}{shadow})", self.limit, self.algorithm.as_str())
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

impl TryFrom<String> for Network {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (address, prefix) = text.trim().split_once('/').unwrap_or((text.trim(), ""));
        let parse = || {
            let written: IpAddr = address.parse().ok()?;
            let whole = IpNet::from(written.to_canonical());
            if prefix.is_empty() {
                return Some(whole);
            }
            // A mapped IPv4 network counts its prefix from the start of the IPv6 address.
            let mapped_bits = IpNet::from(written).prefix_len() - whole.prefix_len();
            IpNet::new(whole.addr(), prefix.parse::<u8>().ok()?.checked_sub(mapped_bits)?).ok()
        };
        parse().map(Self).ok_or_else(|| format!("{text:?} is not an address or a CIDR network"))
    }
}
