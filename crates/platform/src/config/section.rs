//! A table of named rules, such as `[limits.*]`.

use std::collections::BTreeMap;
use std::ops::Deref;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Checked, Invalid, suggest};

pub trait Rule {
    /// What one is called: "limit", for `[limits.*]`.
    const KIND: &'static str;

    /// The result of every check of its settings. An error's path starts inside the rule.
    fn checks(&self) -> Vec<Checked>;
}

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
pub struct Section<T>(BTreeMap<String, T>);

/// A rule and its name.
pub struct Named<T: 'static> {
    pub name: &'static str,
    pub rule: &'static T,
}

/// The config has no rule of the name that was asked for.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotDefined(pub String);

impl NotDefined {
    /// For a name that was given in `field`.
    pub fn at(self, field: &str) -> Invalid {
        Invalid::new(field, self.0)
    }
}

impl<T: Rule> Section<T> {
    /// In order of name.
    pub fn named(&'static self) -> impl Iterator<Item = Named<T>> {
        self.0.iter().map(|(name, rule)| Named { name, rule })
    }

    pub fn names(&self) -> Vec<&str> {
        self.0.keys().map(String::as_str).collect()
    }

    pub fn find(&'static self, name: &str) -> Result<Named<T>, NotDefined> {
        let (name, rule) = self.0.get_key_value(name).ok_or_else(|| self.not_defined(name))?;
        Ok(Named { name, rule })
    }

    /// For a name in another rule's `field`.
    pub fn require(&self, field: &str, name: &str) -> Result<&T, Invalid> {
        self.0.get(name).ok_or_else(|| self.not_defined(name).at(field))
    }

    fn not_defined(&self, name: &str) -> NotDefined {
        let advice = suggest(name, self.names());
        NotDefined(format!("the {} {name:?} is not defined; {advice}", T::KIND))
    }

    /// Every error in the section. `more` checks a rule against the rest of the config.
    pub fn errors(&self, more: impl Fn(&T) -> Vec<Checked>) -> Vec<Invalid> {
        let of_rule = |(name, rule): (&String, &T)| {
            let path = format!("{}s.{name}", T::KIND);
            let checks = [check_name(name)].into_iter().chain(rule.checks()).chain(more(rule));
            checks.filter_map(move |checked| Some(checked.err()?.within(&path)))
        };
        self.0.iter().flat_map(of_rule).collect()
    }
}

/// Names go into URLs, headers and Redis keys as they are.
pub fn check_name(name: &str) -> Checked {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    let starts_well = name.starts_with(|char: char| char.is_ascii_alphanumeric());
    let advice = "a name is up to 64 letters, digits, - and _, and starts with no - or _";
    Invalid::unless(is_plain && starts_well && name.len() <= 64, "", advice)
}

impl<T> Default for Section<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> Deref for Section<T> {
    type Target = BTreeMap<String, T>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T> Clone for Named<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Named<T> {}

impl<T> Deref for Named<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.rule
    }
}
