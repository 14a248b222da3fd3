//! Errors in input, worded for the person who wrote it.

use std::fmt::Display;
use std::ops::RangeInclusive;

/// What is wrong with some input, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{path}{}{message}", if path.is_empty() { "" } else { ": " })]
pub struct Invalid {
    /// Like `routes[0].cache`; empty for the whole input.
    pub path: String,
    pub message: String,
}

pub type Checked = Result<(), Invalid>;

impl Invalid {
    pub const REQUIRED: &str = "is required";

    pub fn new(path: impl Into<String>, message: impl Into<String>) -> Self {
        Self { path: path.into(), message: message.into() }
    }

    pub fn unless(is_valid: bool, path: &str, message: impl Into<String>) -> Checked {
        if is_valid { Ok(()) } else { Err(Self::new(path, message)) }
    }

    pub fn check_range<N: PartialOrd + Display>(
        path: &str,
        number: N,
        range: RangeInclusive<N>,
    ) -> Checked {
        if range.contains(&number) {
            return Ok(());
        }
        let (min, max) = range.into_inner();
        Err(Self::new(path, format!("is {number}, but must be from {min} to {max}")))
    }

    pub fn check_count(path: &str, count: usize, max: usize) -> Checked {
        Self::unless(count <= max, path, format!("has {count} items; the limit is {max}"))
    }

    #[must_use]
    pub fn within(self, parent: &str) -> Self {
        let is_joined = parent.is_empty() || self.path.is_empty() || self.path.starts_with('[');
        Self { path: [parent, if is_joined { "" } else { "." }, &self.path].concat(), ..self }
    }

    /// Rewords one of serde's messages, which are written for Rust programmers.
    pub fn from_serde(path: &serde_path_to_error::Path, message: &str) -> Self {
        let path = if path.iter().len() == 0 { String::new() } else { path.to_string() };
        let field = |start| message.strip_prefix(start)?.strip_suffix('`');
        if let Some(name) = field("missing field `") {
            return Self::new(name, Self::REQUIRED).within(&path);
        }
        if let Some(name) = field("duplicate field `") {
            return Self::new(name, "is given twice").within(&path);
        }
        Self::new(path, reword(message).unwrap_or_else(|| message.into()))
    }
}

fn reword(message: &str) -> Option<String> {
    let (found, expected) = message.rsplit_once(", expected ")?;
    if let Some(name) = found.strip_prefix("unknown field `") {
        let (name, valid) = (name.strip_suffix('`')?, expected.split('`').skip(1).step_by(2));
        return Some(format!("unknown field {name:?}; {}", suggest(name, valid)));
    }
    let found = found.strip_prefix("invalid ")?;
    let found = match found.split_once(": ").map_or("sequence", |(_, found)| found) {
        "map" => "an object",
        "sequence" => "an array",
        long if long.len() > 50 => "text",
        found => found.split('`').nth(1).unwrap_or(found.trim_start_matches("string ")),
    };
    let expected = match expected {
        "u8" => "a whole number from 0 to 255",
        "u16" | "u32" | "u64" | "usize" => "a whole number, 0 or more",
        "i64" | "a JSON number" => "a whole number",
        "a string" => "text in quotes",
        "a boolean" => "true or false",
        "a sequence" => "an array",
        other if other == "a map" || other.starts_with("struct ") => "an object",
        other => other,
    };
    Some(format!("must be {expected}, not {found}"))
}

/// Advice for a name that is not among the `valid` ones.
pub fn suggest<'a>(wrong: &str, valid: impl IntoIterator<Item = &'a str>) -> String {
    const MAX_LISTED: usize = 20;
    const MAX_COMPARED_CHARS: usize = 64;
    let valid: Vec<&str> = valid.into_iter().collect();
    let wrong: String = wrong.chars().take(MAX_COMPARED_CHARS).collect();
    let wrong = wrong.to_ascii_lowercase();
    let distance = |name: &str| strsim::levenshtein(&wrong, &name.to_ascii_lowercase());
    let listed = valid.get(..MAX_LISTED).unwrap_or(&valid).join(", ");
    match valid.iter().min_by_key(|name| distance(name)) {
        None => "none is defined".into(),
        Some(nearest) if distance(nearest) <= nearest.len().div_ceil(2) => {
            format!("did you mean {nearest:?}? Valid: {listed}")
        }
        Some(_) => format!("valid: {listed}"),
    }
}
