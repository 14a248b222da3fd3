//! A request for units: of which limit, and for whom.

use std::net::IpAddr;
use std::ops::Deref;
use std::rc::Rc;

use weir_platform::config::{Named, Rule, check_name};
use weir_platform::{Invalid, address};

use crate::Limits;
use crate::config::{Algorithm, LimitRule, Network, Per, Plan, RuleInCode};

/// Starts the text that stands for a key which is not shown.
const HANDLE_PREFIX: &str = "weir-handle:";
/// The metrics' label for every rule in code. No limit in the config can have this name.
pub const IN_CODE_LABEL: &str = "_in_code";

/// A limit and its name.
#[derive(Clone)]
pub enum Limit {
    Configured(Named<LimitRule>),
    InCode(Rc<(String, LimitRule, RuleInCode)>),
}

impl Limit {
    pub fn name(&self) -> &str {
        match self {
            Self::Configured(limit) => limit.name,
            Self::InCode(limit) => &limit.0,
        }
    }

    pub fn metric_label(&self) -> &'static str {
        if let Self::Configured(limit) = self { limit.name } else { IN_CODE_LABEL }
    }

    pub(crate) fn rule_in_code(&self) -> Option<RuleInCode> {
        if let Self::InCode(limit) = self { Some(limit.2) } else { None }
    }

    pub fn plan(&self, name: &str) -> Result<Named<Plan>, Invalid> {
        match self {
            Self::Configured(limit) => {
                limit.rule.plans.find(name).map_err(|error| error.at("plan"))
            }
            Self::InCode(_) => Err(Invalid::new("plan", "needs a limit that is in weir.toml")),
        }
    }
}

impl Deref for Limit {
    type Target = LimitRule;

    fn deref(&self) -> &LimitRule {
        match self {
            Self::Configured(limit) => limit.rule,
            Self::InCode(limit) => &limit.1,
        }
    }
}

impl From<Named<LimitRule>> for Limit {
    fn from(limit: Named<LimitRule>) -> Self {
        Self::Configured(limit)
    }
}

/// Whether a key may be shown in the lists of refused keys and of plans. An address always may.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Secrecy {
    /// Shown if it is too short to be a token.
    #[default]
    Unknown,
    Secret,
    Public,
}

/// A request for units of one limit.
#[derive(Clone)]
pub struct Check {
    pub limit: Limit,
    /// `<limit's name>:<keyed hash of the key>`.
    pub id: String,
    pub cost: u64,
    pub plan: Option<Named<Plan>>,
    /// Whether the cost is an estimate, to be settled later.
    pub reserve: bool,
    /// The gateway route, for the list of refused keys.
    pub route: Option<&'static str>,
    pub secrecy: Secrecy,
    /// Empty if only the id is known.
    pub key: String,
    /// The id of an address as the caller wrote it, under which it may have a plan.
    written_id: Option<String>,
}

/// The settings that an answer depends on, and that can differ between two checks of one id.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Policy(&'static str, u64, Option<u64>, Per, Algorithm);

impl Check {
    pub(crate) fn of_id(limit: Limit, id: String, cost: u64) -> Self {
        let (plan, reserve, route, secrecy, key, written_id) = Default::default();
        Self { limit, id, cost, plan, reserve, route, secrecy, key, written_id }
    }

    pub fn plan_name(&self) -> &'static str {
        self.plan.map_or("", |plan| plan.name)
    }

    /// A slot of a concurrency limit is always a reservation, since a settle frees it.
    pub fn reserves(&self) -> bool {
        self.reserve || self.limit.is_concurrency()
    }

    /// The limit, as far as it can be known without Redis and D1.
    pub(crate) fn configured_limit(&self) -> u64 {
        self.plan.map_or(self.limit.limit, |plan| plan.0)
    }

    pub fn policy(&self) -> Policy {
        let rule = &*self.limit;
        Policy(self.plan_name(), rule.limit, rule.burst, rule.period(), rule.algorithm)
    }

    /// The ids whose plan applies. The first that has one wins.
    pub(crate) fn ids(&self) -> impl Iterator<Item = &str> {
        [Some(&*self.id), self.written_id.as_deref()].into_iter().flatten()
    }

    /// The key as an operator may see it.
    pub(crate) fn label(&self) -> Option<String> {
        (!self.key.is_empty()).then(|| label(&self.key, self.secrecy))
    }
}

fn label(key: &str, secrecy: Secrecy) -> String {
    const MIN_TOKEN_CHARS: usize = 16;
    const MAX_SHOWN_CHARS: usize = 200;
    let length = key.chars().count();
    let is_shown = match secrecy {
        Secrecy::Unknown => length < MIN_TOKEN_CHARS || key.starts_with("route:"),
        known => known == Secrecy::Public,
    };
    let (start, end) = match is_shown || key.parse::<Network>().is_ok() {
        true if length <= MAX_SHOWN_CHARS => return key.into(),
        true => (MAX_SHOWN_CHARS, 0),
        false => ((length / 8).min(4), (length / 8).min(4)),
    };
    key.chars().take(start).chain(['…']).chain(key.chars().skip(length - end)).collect()
}

pub(crate) fn handle_of(id: &str) -> String {
    [HANDLE_PREFIX, id.rsplit(':').next().unwrap_or_default()].concat()
}

/// The keyed hash in a handle.
pub(crate) fn hash_in(handle: &str) -> Option<&str> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    let hash = handle.trim().strip_prefix(HANDLE_PREFIX)?;
    (hash.len() == 22 && hash.bytes().all(is_plain)).then_some(hash)
}

/// The address in a key that names one client: an address, or an IPv6 network of the limit's size.
pub fn address_in(key: &str, rule: &LimitRule) -> Option<IpAddr> {
    let Some((start, bits)) = key.trim().split_once('/') else { return address::parse(key) };
    address::parse(start).filter(|start| start.is_ipv6() && bits.parse() == Ok(rule.ipv6_prefix()))
}

impl Limits {
    /// A limit that a call brings with it.
    pub fn in_code(&self, name: &str, rule: RuleInCode) -> Result<Limit, Invalid> {
        if self.rules.contains_key(name) {
            let advice =
                format!("the limit {name:?} is in weir.toml; leave the rule out, or rename it");
            return Err(Invalid::new("rule", advice));
        }
        check_name(name).map_err(|error| error.within("name"))?;
        let is_rate = rule.algorithm != Algorithm::Concurrency;
        Invalid::unless(is_rate, "rule.algorithm", "a concurrency limit must be in weir.toml")?;
        let whole = LimitRule::from(&rule);
        whole
            .checks()
            .into_iter()
            .try_for_each(|checked| checked.map_err(|at| at.within("rule")))?;
        Ok(Limit::InCode(Rc::new((name.into(), whole, rule))))
    }

    /// A check of `key`, exactly as it is written.
    pub fn new_check(&self, limit: impl Into<Limit>, key: &str, cost: u64) -> Check {
        let limit = limit.into();
        let id = self.id_of(&limit, key);
        Check { key: key.into(), ..Check::of_id(limit, id, cost) }
    }

    /// A check of a key from the API, where an address means the client that the gateway sees.
    pub fn check_of_key(&self, limit: Limit, key: &str, cost: u64) -> Check {
        let client =
            address_in(key, &limit).map(|at| address::network(Some(at), limit.ipv6_prefix()));
        match client.filter(|client| client != key) {
            Some(client) => {
                let written_id = Some(self.id_of(&limit, key));
                Check { written_id, ..self.new_check(limit, &client, cost) }
            }
            None => self.new_check(limit, key, cost),
        }
    }

    /// [`Self::check_of_key`] for an operator, who may give a handle in place of the key.
    pub fn check_of_key_or_handle(&self, limit: Limit, text: &str, cost: u64) -> Check {
        let Some(hash) = hash_in(text) else { return self.check_of_key(limit, text, cost) };
        let id = [limit.name(), ":", hash].concat();
        Check::of_id(limit, id, cost)
    }

    fn id_of(&self, limit: &Limit, key: &str) -> String {
        [limit.name(), ":", &self.secrets.hash(&["limit", limit.name(), key])].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_shows_at_most_a_quarter_of_what_may_be_a_secret() {
        for (key, secrecy, expected) in [
            ("user-7", Secrecy::Unknown, "user-7"),
            ("user-7", Secrecy::Secret, "…"),
            ("sk_live_0123456789abcdefghijklmnop", Secrecy::Unknown, "sk_l…mnop"),
            ("密密密密密密密密密", Secrecy::Secret, "密…密"),
            ("2001:db8:1234:5600::/56", Secrecy::Secret, "2001:db8:1234:5600::/56"),
            ("ada.lovelace@example.com", Secrecy::Public, "ada.lovelace@example.com"),
        ] {
            assert_eq!(label(key, secrecy), expected);
        }
    }
}
