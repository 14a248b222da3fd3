//! An entry of a route's `limits`: who is limited, and what a request costs.

use std::fmt;
use std::ops::RangeInclusive;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use weir_limit::Secrecy;
use weir_platform::http::is_token;
use weir_platform::{Checked, Invalid, suggest};

use super::body_field::FieldName;
use super::config::Route;
use super::cost_scanner::MAX_TOKEN_BYTES;
use crate::config::Config;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RouteLimit {
    pub name: String,
    #[serde(default)]
    pub by: By,
    /// The units that one request uses, or with `cost_from` reserves. Default: 1.
    pub cost: Option<u64>,
    pub plan: Option<PlanClaim>,
    /// Keeps the charge only for these statuses, as in [401, 403, "5xx"].
    pub only_status: Option<Vec<Statuses>>,
    pub cost_from: Option<CostFrom>,
}

/// Who is limited: "ip" (the default), "route", "country", "header:<name>", "cookie:<name>",
/// "param:<name>", "query:<name>", "body:<field>" or "jwt:<claim>".
#[derive(Default, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub enum By {
    #[default]
    Ip,
    Route,
    Country,
    Header(String),
    Cookie(String),
    Param(String),
    Query(String),
    Body(#[schemars(skip)] FieldName),
    Jwt(String),
}

/// "jwt:<claim>": the claim of a verified token that names the caller's plan.
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct PlanClaim(pub String);

/// A status such as 401, or a class such as "5xx".
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "Value")]
#[schemars(with = "Value", extend("type" = ["integer", "string"]))]
pub struct Statuses(RangeInclusive<u16>);

/// Where the response states the real cost: "header:<name>", or "json:<path>" with dots in the path.
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub enum CostFrom {
    Header(String),
    Json(Vec<String>),
}

impl By {
    /// Whether operators may be shown the keys of this kind.
    pub fn secrecy(&self) -> Secrecy {
        const SECRET_WORDS: [&str; 9] =
            ["auth", "code", "key", "otp", "pass", "pin", "secret", "session", "token"];
        let (name, otherwise) = match self {
            Self::Ip | Self::Route | Self::Country => return Secrecy::Public,
            Self::Cookie(_) => return Secrecy::Secret,
            Self::Header(name) | Self::Param(name) | Self::Query(name) => (name, Secrecy::Unknown),
            Self::Body(FieldName { written: name, .. }) | Self::Jwt(name) => {
                (name, Secrecy::Public)
            }
        };
        let name = name.to_ascii_lowercase();
        if SECRET_WORDS.iter().any(|word| name.contains(word)) {
            Secrecy::Secret
        } else {
            otherwise
        }
    }
}

impl RouteLimit {
    pub fn cost(&self) -> u64 {
        self.cost.unwrap_or(1)
    }

    /// Whether the charge depends on the response.
    pub fn reserves(&self) -> bool {
        self.only_status.is_some() || self.cost_from.is_some()
    }

    pub fn charges_for(&self, status: u16) -> bool {
        self.only_status.as_ref().is_none_or(|all| all.iter().any(|one| one.0.contains(&status)))
    }

    pub fn reads_jwt(&self) -> bool {
        matches!(self.by, By::Jwt(_)) || self.plan.is_some()
    }

    pub(super) fn check(&self, config: &Config, route: &Route) -> Checked {
        let rule = config.limits.require("name", &self.name)?;
        let largest = rule.largest_cost();
        if self.cost.is_some_and(|cost| !(1..=largest).contains(&cost)) {
            return Err(Invalid::new("cost", format!("must be from 1 to the limit's {largest}")));
        }
        let lacks_plans = format!("the limit {:?} has no `plans` to choose from", self.name);
        Invalid::unless(self.plan.is_none() || !rule.plans.is_empty(), "plan", lacks_plans)?;
        let is_slot = "a concurrency limit's slot is always freed, whatever the response";
        for (field, is_set) in
            [("only_status", self.only_status.is_some()), ("cost_from", self.cost_from.is_some())]
        {
            Invalid::unless(!is_set || !rule.is_concurrency(), field, is_slot)?;
        }
        let lists_some = self.only_status.as_ref().is_none_or(|all| !all.is_empty());
        Invalid::unless(lists_some, "only_status", "must list statuses, as in [401, \"5xx\"]")?;
        match &self.by {
            By::Param(name) => route.require_param("by", name),
            _ => Ok(()),
        }
    }
}

/// The two halves of `kind:name`, with the kind in lower case.
fn split_kind(text: &str) -> (String, &str) {
    let (kind, name) = text.split_once(':').unwrap_or((text, ""));
    (kind.trim().to_ascii_lowercase(), name.trim())
}

fn unknown(text: &str, valid: &[&str]) -> String {
    format!("unknown value {text:?}; {}", suggest(text, valid.iter().copied()))
}

impl TryFrom<String> for By {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        const VALID: &[&str] = &[
            "ip",
            "route",
            "country",
            "header:<name>",
            "cookie:<name>",
            "param:<name>",
            "query:<name>",
            "body:<field>",
            "jwt:<claim>",
        ];
        let (kind, name) = split_kind(&text);
        let by = match (&*kind, name) {
            ("ip", "") => Some(Self::Ip),
            ("route", "") => Some(Self::Route),
            ("country", "") => Some(Self::Country),
            (_, "") => None,
            ("header", _) if is_token(name) => Some(Self::Header(name.to_ascii_lowercase())),
            ("cookie", _) if is_token(name) => Some(Self::Cookie(name.into())),
            ("param", _) if is_token(name) => Some(Self::Param(name.into())),
            ("query", _) => Some(Self::Query(name.into())),
            ("body", _) => FieldName::new(name).map(Self::Body),
            ("jwt", _) => Some(Self::Jwt(name.into())),
            _ => None,
        };
        by.ok_or_else(|| unknown(&text, VALID))
    }
}

impl TryFrom<String> for PlanClaim {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match split_kind(&text) {
            (kind, claim) if kind == "jwt" && !claim.is_empty() => Ok(Self(claim.into())),
            _ => Err(unknown(&text, &["jwt:<claim>"])),
        }
    }
}

impl TryFrom<Value> for Statuses {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let text = value
            .as_str()
            .map_or_else(|| value.to_string(), |text| text.trim().to_ascii_lowercase());
        let range = match text.strip_suffix("xx") {
            Some(class) => {
                class.parse::<u8>().ok().map(u16::from).map(|class| class * 100..=class * 100 + 99)
            }
            None => text.parse().ok().map(|status| status..=status),
        };
        let range = range.filter(|range| (100..600).contains(range.start()));
        range.map(Self).ok_or_else(|| {
            format!("{value} is not a status such as 401, or a class such as \"5xx\"")
        })
    }
}

impl TryFrom<String> for CostFrom {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (kind, name) = split_kind(&text);
        let is_key = |key: &str| {
            (1..=MAX_TOKEN_BYTES).contains(&key.len()) && !key.contains(['[', ']', '$', '"', '\\'])
        };
        match &*kind {
            "header" if is_token(name) => Ok(Self::Header(name.to_ascii_lowercase())),
            "json" if name.split('.').all(is_key) => {
                Ok(Self::Json(name.split('.').map(String::from).collect()))
            }
            _ => Err(format!(
                "{text:?} is not understood; write \"header:x-tokens\" or \"json:usage.total_tokens\""
            )),
        }
    }
}

impl fmt::Display for By {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip => write!(out, "address"),
            Self::Route => write!(out, "the whole route"),
            Self::Country => write!(out, "country"),
            Self::Header(name) => write!(out, "the header {name}"),
            Self::Cookie(name) => write!(out, "the cookie {name}"),
            Self::Param(name) => write!(out, "the parameter {name}"),
            Self::Query(name) => write!(out, "the query parameter {name}"),
            Self::Body(field) => write!(out, "the body's field {}", field.written),
            Self::Jwt(claim) => write!(out, "the token's claim {claim}"),
        }
    }
}
