//! Query parameters: how an endpoint declares them, and how it reads them.

use serde_json::{Value, json};
use weir_platform::input::Key;
use weir_platform::{Invalid, suggest};

#[derive(Clone, Copy)]
pub struct Param {
    name: &'static str,
    kind: Kind,
    is_required: bool,
    /// How often it may be given.
    max_count: usize,
    meaning: &'static str,
}

#[derive(Clone, Copy)]
enum Kind {
    Key,
    Text,
    Flag,
    Number(u64, u64),
    Choice(&'static [&'static str]),
}

impl Param {
    pub const KEY: Self = Self::key("key").required();

    const fn new(name: &'static str, kind: Kind) -> Self {
        Self { name, kind, is_required: false, max_count: 1, meaning: "" }
    }

    /// Text that passes as a [`Key`].
    pub const fn key(name: &'static str) -> Self {
        Self::new(name, Kind::Key)
    }

    pub const fn text(name: &'static str) -> Self {
        Self::new(name, Kind::Text)
    }

    pub const fn flag(name: &'static str) -> Self {
        Self::new(name, Kind::Flag)
    }

    pub const fn number(name: &'static str, min: u64, max: u64) -> Self {
        Self::new(name, Kind::Number(min, max))
    }

    pub const fn choice(name: &'static str, words: &'static [&'static str]) -> Self {
        Self::new(name, Kind::Choice(words))
    }

    pub const fn required(self) -> Self {
        Self { is_required: true, ..self }
    }

    pub const fn up_to(self, max_count: usize) -> Self {
        Self { max_count, ..self }
    }

    pub const fn meaning(self, meaning: &'static str) -> Self {
        Self { meaning, ..self }
    }

    fn check(&self, text: &str) -> Result<(), String> {
        match self.kind {
            Kind::Key => Key::try_from(text.to_owned()).map(drop),
            Kind::Flag if text.parse::<bool>().is_err() => Err("must be true or false".into()),
            Kind::Number(min, max)
                if !text.parse().is_ok_and(|number| (min..=max).contains(&number)) =>
            {
                Err(format!("must be a whole number from {min} to {max}"))
            }
            Kind::Choice(words) if !words.iter().any(|word| word.eq_ignore_ascii_case(text)) => {
                Err(format!("unknown value {text:?}; {}", suggest(text, words.iter().copied())))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn to_openapi(self) -> Value {
        let one = match self.kind {
            Kind::Key => json!({ "type": "string", "minLength": 1, "maxLength": Key::MAX_BYTES }),
            Kind::Text => json!({ "type": "string" }),
            Kind::Flag => json!({ "type": "boolean" }),
            Kind::Number(min, max) => json!({ "type": "integer", "minimum": min, "maximum": max }),
            Kind::Choice(words) => json!({ "type": "string", "enum": words }),
        };
        let schema = match self.max_count {
            1 => one,
            max => {
                json!({ "type": "array", "items": one, "minItems": u8::from(self.is_required), "maxItems": max })
            }
        };
        json!({ "name": self.name, "in": "query", "required": self.is_required, "description": self.meaning, "schema": schema })
    }
}

/// Parameters that are known to be as their endpoint declares them, if they are there.
#[derive(Default)]
pub struct Query(Vec<(String, String)>);

impl Query {
    pub fn parse(text: &str, declared: &[Param]) -> Result<Self, Invalid> {
        // Decoding would turn distinct broken keys into the same replacement character.
        if percent_encoding::percent_decode_str(text).decode_utf8().is_err() {
            return Err(Invalid::new("the query", "is not UTF-8"));
        }
        let query = Self(form_urlencoded::parse(text.as_bytes()).into_owned().collect());
        for (name, value) in &query.0 {
            let param = declared.iter().find(|param| param.name == name).ok_or_else(|| {
                let advice = suggest(name, declared.iter().map(|param| param.name));
                Invalid::new(name, format!("unknown parameter; {advice}"))
            })?;
            param.check(value).map_err(|cause| Invalid::new(name, cause))?;
        }
        match declared.iter().find(|param| query.all(param.name).count() > param.max_count) {
            Some(Param { name, max_count: 1, .. }) => {
                Err(Invalid::new(*name, "may be given only once"))
            }
            Some(Param { name, max_count, .. }) => {
                Err(Invalid::new(*name, format!("may be given {max_count} times at most")))
            }
            None => Ok(query),
        }
    }

    pub fn all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |(given, _)| given == name).map(|(_, value)| &**value)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.all(name).next()
    }

    /// A number or a flag.
    pub fn get<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.text(name)?.parse().ok()
    }

    pub fn keys(&self, name: &str) -> Vec<Key> {
        self.all(name).filter_map(|text| text.to_owned().try_into().ok()).collect()
    }

    /// The required parameter `key`.
    pub fn key(&self) -> Result<Key, Invalid> {
        self.keys("key").pop().ok_or_else(|| Invalid::new("key", Invalid::REQUIRED))
    }
}
