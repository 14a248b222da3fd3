//! Lengths of time as people write them.

use std::borrow::Cow;
use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::time::{DAY, HOUR, MINUTE, Millis, SECOND};
use crate::{Checked, Invalid};

/// Ten years, so that adding a span to a time never overflows.
const MAX: Millis = 3660 * DAY;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub Millis);

impl Span {
    pub fn millis(self) -> Millis {
        self.0
    }

    pub fn check(self, field: &str, range: RangeInclusive<Millis>) -> Checked {
        Invalid::check_range(field, self, Self(*range.start())..=Self(*range.end()))
    }

    /// The text of a setting that is a span or a word, such as `"all"`.
    pub fn read_text<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
        Ok(match Value::deserialize(input)? {
            Value::String(text) => text.trim().into(),
            other => other.to_string(),
        })
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_number = |text: &str| text.bytes().all(|byte| b"0123456789. ".contains(&byte));
        let mut units = text.split(|char: char| !char.is_ascii_alphabetic());
        if text.starts_with(|char: char| char.is_ascii_digit()) && is_number(text) {
            return Err(format!(
                "{text} is ambiguous without a unit; write \"{text}s\" for seconds"
            ));
        }
        if units.any(|unit| unit == "M") {
            let minutes = text.replace('M', "m");
            return Err(format!(
                "{text:?} is ambiguous; write {minutes:?} for minutes, or days such as \"30d\" \
                 for months"
            ));
        }
        let mut plain = text.to_ascii_lowercase();
        if plain.contains(['y']) && !plain.contains("day") || plain.contains("month") {
            return Err(format!("{text:?} has no fixed length; write days, such as \"30d\""));
        }
        if plain.starts_with(|char: char| char.is_ascii_alphabetic()) {
            plain.insert(0, '1');
        }
        let span = humantime::parse_duration(&plain).ok();
        span.filter(|span| span.subsec_nanos() % 1_000_000 == 0)
            .and_then(|span| Millis::try_from(span.as_millis()).ok())
            .filter(|millis| *millis <= MAX)
            .map(Self)
            .ok_or_else(|| {
                format!(
                    "{text:?} is not a time of up to 3660d, such as \"500ms\", \"10s\" or \"1h\""
                )
            })
    }
}

impl fmt::Display for Span {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(DAY, "d"), (HOUR, "h"), (MINUTE, "m"), (SECOND, "s")];
        let fits = |(size, _): &(Millis, &str)| self.0 > 0 && self.0.is_multiple_of(*size);
        let (size, unit) = units.into_iter().find(fits).unwrap_or((1, "ms"));
        write!(out, "{}{unit}", self.0 / size)
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Self::read_text(input)?.parse().map_err(D::Error::custom)
    }
}

impl JsonSchema for Span {
    fn schema_name() -> Cow<'static, str> {
        "Span".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "examples": ["500ms", "10s", "5m", "1h", "7d"] })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_is_read_as_people_write_it_unless_it_is_ambiguous() {
        for text in ["1h", "1 Hour", "hour", "60 minutes", "3600s"] {
            assert_eq!(text.parse(), Ok(Span(HOUR)), "{text}");
        }
        for (text, cause) in [("60", "ambiguous"), ("1M", "ambiguous"), ("1y", "no fixed length")] {
            assert!(text.parse::<Span>().unwrap_err().contains(cause), "{text}");
        }
    }
}
