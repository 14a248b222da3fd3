//! Path patterns such as `/posts/{id}`, and the spellings of a path that meet them.

use std::borrow::Cow;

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
}

enum Part {
    /// In lower case.
    Literal(String),
    Param(String),
    Rest(String),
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
        let fits = match self.parts.last() {
            Some(Part::Rest(_)) => segments.len() + 1 >= self.parts.len(),
            _ => segments.len() == self.parts.len(),
        };
        fits && self.parts.iter().zip(segments).all(|(part, segment)| match part {
            Part::Literal(literal) => is_same_word(literal, segment),
            Part::Param(_) | Part::Rest(_) => true,
        })
    }

    /// The parameters' values in a path that matches.
    pub fn capture(&self, Segments(segments): &Segments) -> Vec<(&str, String)> {
        let values = self.parts.iter().enumerate().filter_map(|(at, part)| match part {
            Part::Literal(_) => None,
            Part::Param(name) => Some((&**name, segments.get(at)?.to_string())),
            Part::Rest(name) => Some((&**name, segments.get(at..)?.join("/"))),
        });
        values.collect()
    }

    pub fn param_names(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().filter_map(|part| match part {
            Part::Literal(_) => None,
            Part::Param(name) | Part::Rest(name) => Some(&**name),
        })
    }
}

/// Letter by letter, since `str::to_lowercase` spells a Greek sigma by its place in the word.
pub fn to_lower_case(text: &str) -> String {
    text.chars().flat_map(char::to_lowercase).collect()
}

fn is_same_word(lower_case: &str, segment: &str) -> bool {
    lower_case.eq_ignore_ascii_case(segment)
        || (!segment.is_ascii() && to_lower_case(segment) == lower_case)
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let text = text.trim().to_owned();
        if !text.starts_with('/') || text.contains(['?', '#']) {
            return Err(format!("{text:?} must start with / and have no query"));
        }
        let mut pattern = Self { text: text.clone(), parts: Vec::new() };
        for segment in Segments::of(&text).0 {
            if matches!(pattern.parts.last(), Some(Part::Rest(_))) {
                return Err(format!("in {text:?}, nothing may follow the {{*rest}} segment"));
            }
            let param = segment.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
            let name = param.map(|param| param.trim_start_matches('*'));
            pattern.parts.push(match name {
                Some(name) if pattern.param_names().any(|held| held == name) => {
                    return Err(format!("in {text:?}, two parameters are called {name:?}"));
                }
                Some(name) if check_name(name).is_ok() => match param == Some(name) {
                    true => Part::Param(name.into()),
                    false => Part::Rest(name.into()),
                },
                // Other routers' wildcards would otherwise match nothing, and limit nothing.
                _ if segment.contains(['{', '}', '*']) || segment.starts_with(':') => {
                    return Err(format!(
                        "{segment:?} is not understood; write {{id}} for one whole segment, or \
                         {{*rest}} for the remainder"
                    ));
                }
                _ => Part::Literal(to_lower_case(&segment)),
            });
        }
        Ok(pattern)
    }
}
