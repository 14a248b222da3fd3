//! A field's values in JSON. A parsed document would keep only the last of a repeated name.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

/// `None` if the text is not JSON, or the field is an object. `name` is folded.
pub fn values(text: &str, name: &str) -> Option<Vec<String>> {
    let (mut found, mut input) = (Vec::new(), serde_json::Deserializer::from_str(text));
    Search { rest_of_name: name, found: &mut found }.deserialize(&mut input).ok()?;
    input.end().ok().map(|()| found)
}

struct Search<'a> {
    /// What the keys that led here have not matched. Empty at the field itself.
    rest_of_name: &'a str,
    found: &'a mut Vec<String>,
}

impl Search<'_> {
    fn note<E>(self, value: impl ToString) -> Result<(), E> {
        self.found.extend(self.rest_of_name.is_empty().then(|| value.to_string()));
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Search<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Search<'_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("JSON")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        if self.rest_of_name.is_empty() {
            return Err(Error::custom("the field is an object"));
        }
        while let Some(key) = members.next_key::<String>()? {
            match self.rest_of_name.strip_prefix(&super::fold(&key)) {
                Some(rest_of_name) => {
                    members.next_value_seed(Search { rest_of_name, found: self.found })?
                }
                None => members.next_value::<IgnoredAny>().map(drop)?,
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let Self { rest_of_name, found } = self;
        while items.next_element_seed(Search { rest_of_name, found })?.is_some() {}
        Ok(())
    }

    fn visit_str<E>(self, value: &str) -> Result<(), E> {
        self.note(value)
    }

    fn visit_u64<E>(self, value: u64) -> Result<(), E> {
        self.note(value)
    }

    fn visit_i64<E>(self, value: i64) -> Result<(), E> {
        self.note(value)
    }

    fn visit_f64<E>(self, value: f64) -> Result<(), E> {
        self.note(value)
    }

    fn visit_bool<E>(self, value: bool) -> Result<(), E> {
        self.note(value)
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }
}
