//! An entry of a route's `limits`: who is limited, and what a request costs.

use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;
use weir_platform::http::is_token;
use weir_platform::{Checked, Invalid, suggest};

use super::body_field::FieldName;
use super::config::Route;
use crate::config::Config;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RouteLimit {
    pub name: String,
    #[serde(default)]
    pub by: By,
    /// The units that one request uses. Default: 1.
    pub cost: Option<u64>,
    pub plan: Option<PlanClaim>,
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

impl RouteLimit {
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
