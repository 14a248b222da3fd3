//! Path patterns such as `/posts/{id}`, and the spellings of a path that meet them.

use std::borrow::Cow;
use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Deserialize;
use weir_platform::config::check_name;
use weir_platform::path::{self, without_dots};

#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Pattern {
    pub text: String,
    #[schemars(skip)]
    parts: Vec<Part>,
    /// `{*name}`, which has no suffix or extension.
    #[schemars(skip)]
    rest: Option<Part>,
}

/// One segment, `prefix{param}suffix{.extension}`. Any piece may be missing. Text is in lower case.
struct Part {
    prefix: String,
    param: Option<String>,
    suffix: String,
    extension: Option<String>,
}

/// A path's segments, unescaped, without the empty ones.
pub struct Segments<'a>(Vec<Cow<'a, str>>);

impl<'a> Segments<'a> {
    pub fn of(path: &'a str) -> Self {
        let to_text = |segment| match segment {
            Cow::Borrowed(bytes) => String::from_utf8_lossy(bytes),
            Cow::Owned(bytes) => String::from_utf8_lossy(&bytes).into_owned().into(),
        };
        Self(path::segments(path).map(to_text).collect())
    }

    /// The path as some origins read it, where that differs: nginx splits at an escaped slash and
    /// then resolves dots, IIS does so at a backslash, and Tomcat drops `;parameters`, which can
    /// come before or after a proxy's splitting.
    pub fn other_readings(&self) -> Vec<Segments<'_>> {
        let is_odd = |text: &str| text.contains(['/', '\\', ';']) || matches!(text, "." | "..");
        if !self.0.iter().any(|segment| is_odd(segment)) {
            return Vec::new();
        }
        vec![self.resolved(|segment| segment), self.resolved(without_parameters)]
    }

    fn resolved(&self, before_splitting: fn(&str) -> &str) -> Segments<'_> {
        let pieces = self.0.iter().flat_map(|segment| before_splitting(segment).split(['/', '\\']));
        let pieces = pieces.map(without_parameters).filter(|piece| !piece.is_empty());
        Segments(without_dots(pieces).into_iter().map(Cow::from).collect())
    }
}

fn without_parameters(segment: &str) -> &str {
    segment.split(';').next().unwrap_or_default()
}

impl Pattern {
    /// Allocates nothing, since a request is held against every route in turn.
    pub fn matches(&self, Segments(segments): &Segments) -> bool {
        let fits = match (&self.rest, segments.get(self.parts.len()..)) {
            (_, None) => false,
            (None, Some(more)) => more.is_empty(),
            (Some(rest), Some(more)) => {
                after(more.first().map_or("", |first| first), &rest.prefix).is_some()
            }
        };
        fits && self.parts.iter().zip(segments).all(|(part, segment)| part.read(segment).is_some())
    }

    /// The parameters' values in a path that matches.
    pub fn capture(&self, Segments(segments): &Segments) -> Vec<(&str, String)> {
        let mut values = Vec::new();
        for (part, segment) in self.parts.iter().zip(segments) {
            let (value, extension) = part.read(segment).unwrap_or_default();
            values.extend(part.param.as_deref().map(|name| (name, value.into())));
            values.extend(part.extension.as_deref().map(|name| (name, extension.into())));
        }
        if let Some(Part { prefix, param: Some(name), .. }) = &self.rest {
            let rest = segments.get(self.parts.len()..).unwrap_or_default().join("/");
            values.push((name, after(&rest, prefix).unwrap_or_default().into()));
        }
        values
    }

    pub fn param_names(&self) -> impl Iterator<Item = &str> {
        let parts = self.parts.iter().chain(&self.rest);
        parts.flat_map(|part| [part.param.as_deref(), part.extension.as_deref()]).flatten()
    }

    /// Whether this matches every path that `other` does. It tries examples of `other`, whose
    /// parameters are filled with a character that no pattern's text holds.
    pub fn covers(&self, other: &Self) -> bool {
        let deep = "/\0".repeat(self.parts.len() + 1);
        let fillings =
            [("\0", "", ""), ("\0.\0", "", "\0"), ("\0", ".\0", "/\0"), ("\0.\0", ".\0", &deep)];
        fillings.into_iter().all(|(value, extension, rest)| {
            let example = |part: &Part| {
                let value = part.param.as_ref().map_or("", |_| value);
                let extension = part.extension.as_ref().map_or("", |_| extension);
                [&part.prefix, value, &part.suffix, extension].concat()
            };
            let rest = other.rest.as_ref().map_or(String::new(), |part| part.prefix.clone() + rest);
            let rest = rest.split('/').filter(|segment| !segment.is_empty()).map(Cow::from);
            self.matches(&Segments(
                other.parts.iter().map(example).map(Cow::from).chain(rest).collect(),
            ))
        })
    }
}

impl Part {
    /// The values of the parameter and of the extension, if the segment matches.
    fn read<'a>(&self, segment: &'a str) -> Option<(&'a str, &'a str)> {
        let value = |text: &'a str| {
            let value = before(after(text, &self.prefix)?, &self.suffix)?;
            (value.is_empty() == self.param.is_none()).then_some(value)
        };
        let split = self.extension.as_ref().and_then(|_| segment.rsplit_once('.'));
        split
            .and_then(|(stem, extension)| Some((value(stem)?, extension)))
            .or_else(|| Some((value(segment)?, "")))
    }

    /// Also says whether the parameter is a `{*name}`.
    fn parse(segment: &str) -> Option<(Self, bool)> {
        let extended = segment.strip_suffix('}').and_then(|text| text.rsplit_once("{."));
        let (stem, extension) = extended.map_or((segment, None), |(stem, name)| (stem, Some(name)));
        let (prefix, param, suffix) = match stem.split_once('{') {
            Some((prefix, more)) => {
                more.split_once('}').map(|(name, suffix)| (prefix, Some(name), suffix))?
            }
            None => (stem, None, ""),
        };
        let is_rest = param.is_some_and(|name| name.starts_with('*'));
        let param = param.map(|name| name.trim_start_matches('*'));
        // Other routers' wildcards would otherwise match nothing, and limit nothing.
        let is_plain = |text: &str| !text.contains(['{', '}', '*', '\0']);
        let is_valid = is_plain(prefix)
            && is_plain(suffix)
            && !stem.is_empty()
            && !stem.starts_with(':')
            && param.iter().chain(&extension).all(|name| check_name(name).is_ok())
            && (!is_rest || (suffix.is_empty() && extension.is_none()));
        let (prefix, suffix) = (to_lower_case(prefix), to_lower_case(suffix));
        let (param, extension) = (param.map(String::from), extension.map(String::from));
        is_valid.then_some((Self { prefix, param, suffix, extension }, is_rest))
    }
}

/// Letter by letter, since `str::to_lowercase` spells a Greek sigma by its place in the word.
pub fn to_lower_case(text: &str) -> String {
    text.chars().flat_map(char::to_lowercase).collect()
}

/// What follows `prefix`, if the text starts with it in any letter case.
fn after<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    let (mut rest, mut wanted) = (text.chars(), prefix.chars());
    while !wanted.as_str().is_empty() {
        rest.next()?.to_lowercase().all(|char| wanted.next() == Some(char)).then_some(())?;
    }
    Some(rest.as_str())
}

/// What precedes `suffix`, if the text ends with it in any letter case.
fn before<'a>(text: &'a str, suffix: &str) -> Option<&'a str> {
    let (mut rest, mut wanted) = (text.chars(), suffix.chars());
    while !wanted.as_str().is_empty() {
        let mut lower = rest.next_back()?.to_lowercase().rev();
        lower.all(|char| wanted.next_back() == Some(char)).then_some(())?;
    }
    Some(rest.as_str())
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let text = text.trim().to_owned();
        if !text.starts_with('/') || text.contains(['?', '#']) {
            return Err(format!(
                "{text:?} must start with / and have no query; `host` and `query` are settings of their own"
            ));
        }
        let mut pattern = Self { text: text.clone(), parts: Vec::new(), rest: None };
        for segment in Segments::of(&text).0 {
            if pattern.rest.is_some() {
                return Err(format!("in {text:?}, nothing may follow the {{*rest}} segment"));
            }
            match Part::parse(&segment) {
                Some((part, true)) => pattern.rest = Some(part),
                Some((part, false)) => pattern.parts.push(part),
                None => {
                    return Err(format!(
                        "{segment:?} is not understood; write {{id}} for one segment or a part of \
                         one, {{.format}} for an optional extension, or {{*rest}} for the remainder"
                    ));
                }
            }
        }
        let mut seen = BTreeSet::new();
        let repeated = pattern.param_names().find(|name| !seen.insert(*name));
        match repeated {
            Some(name) => Err(format!("in {text:?}, two parameters are called {name:?}")),
            None => Ok(pattern),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pattern(text: &str) -> Pattern {
        Pattern::try_from(text.to_owned()).unwrap()
    }

    fn captured(text: &str, path: &str) -> Option<String> {
        let (pattern, segments) = (pattern(text), Segments::of(path));
        let values = pattern.capture(&segments).into_iter().map(|(_, value)| value);
        pattern.matches(&segments).then(|| values.collect::<Vec<_>>().join("|"))
    }

    #[test]
    fn a_parameter_can_be_part_of_a_segment() {
        for (text, path, expected) in [
            ("/login{.format}", "/LOGIN.json", Some("json")),
            ("/login{.format}", "/login", Some("")),
            ("/login{.format}", "/logins", None),
            ("/login.{format}", "/login", None),
            ("/posts/{id}{.format}", "/posts/v1.2.xml", Some("v1.2|xml")),
            ("/É{id}.Json", "/%C3%A9A.JSON", Some("A")),
            ("/a{id}a", "/aa", None),
            ("/login{*rest}", "/login.json/x", Some(".json/x")),
            ("/login{*rest}", "/", None),
            ("/{*rest}", "/", Some("")),
        ] {
            assert_eq!(captured(text, path).as_deref(), expected, "{text} on {path}");
        }
    }

    #[test]
    fn a_pattern_covers_another_exactly_when_no_path_tells_them_apart() {
        let segments = ["a", "a.b", "ab", "{x}", "a{x}", "{x}.b", "a.{x}", "a{.y}", "{x}{.y}"];
        let ends = ["", "/a", "/{z}", "/{*r}", "/a{*r}"];
        let patterns = segments.iter().flat_map(|first| ends.map(|end| format!("/{first}{end}")));
        let patterns: Vec<_> = patterns.chain(["/{*r}", "/a{*r}", "/"].map(String::from)).collect();
        let words = ["", "a", "c", "ab", "ac", "a.b", "a.c", "c.b", "a.c.c", "c.c.b"];
        let paths: Vec<_> = (0..1000)
            .map(|n| [n % 10, n / 10 % 10, n / 100].map(|at| *words.get(at).unwrap()).join("/"))
            .collect();
        let matched = |text: &String| -> (Pattern, Vec<bool>) {
            let pattern = pattern(text);
            let matched = paths.iter().map(|path| pattern.matches(&Segments::of(path))).collect();
            (pattern, matched)
        };
        let patterns: Vec<_> = patterns.iter().map(matched).collect();
        for (wide, in_wide) in &patterns {
            for (narrow, in_narrow) in &patterns {
                let expected = in_narrow.iter().zip(in_wide).all(|(narrow, wide)| !narrow || *wide);
                assert_eq!(wide.covers(narrow), expected, "{} over {}", wide.text, narrow.text);
            }
        }
    }
}
