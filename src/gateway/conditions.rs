//! What a route may ask of a request besides its path and method: a host, and query parameters.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;

const ANY: &str = "*";

/// A host name, such as "api.example.com", or "*.example.com" for every host below that one.
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct HostPattern(String);

/// Query parameters that a request must have, each with its value, or "*" for any.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct QueryPattern(BTreeMap<String, String>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    No,
    /// It depends on the origin: a parameter has several values, or is in another letter case.
    Maybe,
    Yes,
}

impl HostPattern {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// `host` is in lower case, as the runtime gives it.
    pub fn matches(&self, host: &str) -> bool {
        // `example.com.` is the same host.
        let host = host.trim_end_matches('.');
        self.0.strip_prefix(ANY).map_or(self.0 == host, |domain| host.ends_with(domain))
    }
}

impl TryFrom<String> for HostPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let host = text.trim().trim_end_matches('.').to_ascii_lowercase();
        let is_label = |label: &str| {
            let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
            !label.is_empty() && label.bytes().all(is_plain)
        };
        if host.strip_prefix("*.").unwrap_or(&host).split('.').all(is_label) {
            return Ok(Self(host));
        }
        Err(format!(
            "{text:?} must be an ASCII host name with no scheme, port or path, such as \
             \"api.example.com\" or \"*.example.com\""
        ))
    }
}

impl QueryPattern {
    pub fn fit(&self, query: &str) -> Fit {
        let fit_of = |(name, wanted): (&String, &String)| {
            let given = form_urlencoded::parse(query.as_bytes());
            let given = given.filter(|(key, _)| key.eq_ignore_ascii_case(name));
            let fits = given.map(|(key, value)| match wanted == ANY || *wanted == value {
                true if key == *name => Fit::Yes,
                false if !value.trim().eq_ignore_ascii_case(wanted) => Fit::No,
                _ => Fit::Maybe,
            });
            fits.reduce(|one, other| if one == other { one } else { Fit::Maybe }).unwrap_or(Fit::No)
        };
        self.0.iter().map(fit_of).min().unwrap_or(Fit::Yes)
    }

    /// Whether every query that fits `other` fits this.
    pub fn covers(&self, other: &Self) -> bool {
        self.0.iter().all(|(name, wanted)| {
            other.0.get(name).is_some_and(|value| wanted == ANY || wanted == value)
        })
    }
}

impl fmt::Display for QueryPattern {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(at, (name, value))| {
            write!(out, "{}{name}={value}", if at == 0 { '?' } else { '&' })
        })
    }
}
