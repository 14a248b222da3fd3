//! Types for API input that check their own limits, and state them in the OpenAPI document.

use std::borrow::Cow;
use std::ops::Deref;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Number;

use crate::Invalid;

/// Any text of 1 to 512 bytes. Letter case matters.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(extend("minLength" = 1, "maxLength" = Key::MAX_BYTES))]
pub struct Key(String);

impl Key {
    pub const MAX_BYTES: usize = 512;
}

impl TryFrom<String> for Key {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.len() {
            0 => Err("must not be empty".into()),
            1..=Self::MAX_BYTES => Ok(Self(text)),
            length => Err(format!("is {length} bytes long; the limit is {}", Self::MAX_BYTES)),
        }
    }
}

impl From<Key> for String {
    fn from(key: Key) -> Self {
        key.0
    }
}

impl Deref for Key {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

/// A whole number from `MIN` to `MAX`, which are within 2^53 of zero.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(try_from = "Number")]
pub struct Whole<const MIN: i64, const MAX: i64>(i64);

impl<const MIN: i64, const MAX: i64> Whole<MIN, MAX> {
    pub fn get(self) -> u64 {
        const { assert!(MIN >= 0) };
        self.0.cast_unsigned()
    }

    pub fn signed(self) -> i64 {
        self.0
    }
}

impl<const MIN: i64, const MAX: i64> TryFrom<Number> for Whole<MIN, MAX> {
    type Error = String;

    fn try_from(number: Number) -> Result<Self, String> {
        // Some languages write every number with a point, as in 2.0.
        let from_float = || number.as_f64().filter(|float| float.fract() == 0.0).map(|f| f as i64);
        match number.as_i64().or_else(from_float) {
            Some(whole) if whole >= 0 || MIN < 0 => Invalid::check_range("", whole, MIN..=MAX)
                .map(|()| Self(whole))
                .map_err(|invalid| invalid.message),
            _ if MIN < 0 => Err(format!("must be a whole number, not {number}")),
            _ => Err(format!("must be a whole number, 0 or more, not {number}")),
        }
    }
}

impl<const MIN: i64, const MAX: i64> JsonSchema for Whole<MIN, MAX> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("Whole{MIN}To{MAX}").into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "integer", "minimum": MIN, "maximum": MAX })
    }
}
