//! JSON in and out, with errors that name the field.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Invalid;

pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Invalid> {
    let not_json = |error| Invalid::new("", format!("not valid JSON: {error}"));
    let mut input = serde_json::Deserializer::from_slice(bytes);
    match serde_path_to_error::deserialize(&mut input) {
        Ok(value) => input.end().map(|()| value).map_err(not_json),
        Err(error) if error.inner().is_data() => {
            let text = error.inner().to_string();
            let message = text.rsplit_once(" at line ").map_or(&*text, |(message, _)| message);
            Err(Invalid::from_serde(error.path(), message))
        }
        Err(error) => Err(not_json(error.into_inner())),
    }
}

/// Weir's own types always serialise, since their maps have text keys.
pub fn to_string<T: Serialize + ?Sized>(value: &T) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use crate::input::{Key, Whole};

    #[derive(Debug, serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Item {
        key: Key,
        cost: Option<Whole<1, 9>>,
    }

    #[test]
    fn a_whole_number_may_be_written_with_a_point() {
        let item: Item = super::parse(br#"{"key": "k", "cost": 2.0}"#).unwrap();
        assert_eq!((&*item.key, item.cost.unwrap().get()), ("k", 2));
    }

    #[test]
    fn an_error_names_the_field_and_the_cause() {
        for (text, expected) in [
            ("[{}]", "[0].key: is required"),
            (r#"[{"key": 7}]"#, "[0].key: must be text in quotes, not 7"),
            (r#"[{"key": "k", "key": "l"}]"#, "[0].key: is given twice"),
            (r#"[{"cost": "5"}]"#, "[0].cost: must be a whole number, not \"5\""),
            (r#"[{"cost": 1.5}]"#, "[0].cost: must be a whole number, 0 or more, not 1.5"),
            (r#"[{"cost": 10}]"#, "[0].cost: is 10, but must be from 1 to 9"),
            (r#"[{"cots": 1}]"#, "[0].cots: unknown field \"cots\"; did you mean \"cost\"?"),
            (r#"[["k"]]"#, "[0]: must be an object, not an array"),
            ("{}", "must be an array, not an object"),
            ("[] x", "not valid JSON: trailing characters"),
        ] {
            let error = super::parse::<Vec<Item>>(text.as_bytes()).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
    }
}
