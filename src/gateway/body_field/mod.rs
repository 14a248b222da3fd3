//! Finds a field in a request's body, for `by = "body:<field>"`.
//!
//! A client must not be able to show Weir one name and the origin another. Origins differ in which
//! of two values they take, and in whether they trust `Content-Type`. So this gives every value
//! that some origin might read, and refuses a body that it cannot be sure of.

mod json;
mod multipart;

use unicode_normalization::UnicodeNormalization;
use weir_platform::http::{BodyError, Request};

use super::pattern::to_lower_case;
use crate::problem::Problem;

const MAX_BYTES: usize = 64 << 10;
/// Those in which ASCII is written as itself.
const CHARSETS: [&str; 5] = ["utf-8", "utf8", "us-ascii", "iso-8859-1", "windows-1252"];

pub struct FieldName {
    pub written: String,
    folded: String,
}

/// A copy of a request's body.
pub struct SmallBody {
    content_type: String,
    text: String,
}

/// The messages are for the client, and hold nothing that it sent.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Unreadable {
    #[error("The request's body is over the limit of 64 KB.")]
    TooLarge,
    #[error("The request's body must be in UTF-8, and not compressed.")]
    Encoded,
    #[error("The request's body is not a well-formed form or JSON document.")]
    Malformed,
}

impl From<Unreadable> for Problem {
    fn from(error: Unreadable) -> Self {
        let status = match error {
            Unreadable::TooLarge => 413,
            Unreadable::Encoded => 415,
            Unreadable::Malformed => 400,
        };
        Self::new(status, error)
    }
}

impl FieldName {
    /// `None` for a name without a letter.
    pub fn new(written: &str) -> Option<Self> {
        let folded = fold(written);
        (!folded.is_empty()).then(|| Self { written: written.into(), folded })
    }
}

impl SmallBody {
    /// Leaves the body to be sent on.
    pub async fn peek(request: &Request) -> Result<Self, Unreadable> {
        let coding = request.header("content-encoding");
        if coding.is_some_and(|coding| !coding.eq_ignore_ascii_case("identity")) {
            return Err(Unreadable::Encoded);
        }
        let bytes = request.source().peek(MAX_BYTES).await.map_err(|error| match error {
            BodyError::TooLarge => Unreadable::TooLarge,
            BodyError::Broken => Unreadable::Malformed,
        })?;
        let content_type = request.header("content-type").unwrap_or_default();
        Ok(Self { content_type, text: String::from_utf8_lossy(&bytes).into() })
    }

    /// The field's values, trimmed and in lower case. Many frameworks also take it from the query.
    pub fn values(&self, field: &FieldName, query: &str) -> Result<Vec<String>, Unreadable> {
        let (name, content_type) = (&*field.folded, self.content_type.to_ascii_lowercase());
        let is_multipart = content_type.contains("multipart/");
        // UTF-16 and UTF-32, which some JSON parsers detect by themselves, are full of zeros.
        if !has_plain_charset(&content_type) || (!is_multipart && self.text.contains('\0')) {
            return Err(Unreadable::Encoded);
        }
        let text = self.text.trim_start_matches('\u{feff}').trim_start();
        let is_json =
            text.starts_with(['{', '[']) || (!is_multipart && content_type.contains("json"));
        let mut values = [in_form(text, name), in_form(query, name)].concat();
        if is_json && !text.is_empty() {
            values.extend(json::values(text, name).ok_or(Unreadable::Malformed)?);
        }
        if is_multipart && !text.is_empty() {
            let fields = multipart::fields(&self.text, &self.content_type);
            let named = fields.ok_or(Unreadable::Malformed)?.into_iter();
            values.extend(named.filter(|field| fold(field.0) == name).map(|field| field.1.into()));
        }
        Ok(values.iter().map(|value| normalise(value)).collect())
    }
}

fn has_plain_charset(content_type: &str) -> bool {
    content_type.to_ascii_lowercase().split(';').skip(1).all(|parameter| {
        let charset = parameter.trim_start().strip_prefix("charset");
        charset.is_none_or(|charset| CHARSETS.contains(&charset.trim_matches(['=', '"', ' '])))
    })
}

fn in_form(form: &str, name: &str) -> Vec<String> {
    // Older parsers also split at a semicolon.
    let readings = [form, &form.replace(';', "&")];
    let fields = readings.iter().flat_map(|form| form_urlencoded::parse(form.as_bytes()));
    fields.filter(|(key, _)| fold(key) == name).map(|(_, value)| value.into()).collect()
}

/// One spelling for the names that frameworks take to be the same: `user[email]`, `User.Email`,
/// `user_email` and `user[email][0]`. PHP ends a name at a zero byte.
fn fold(name: &str) -> String {
    let name = name.split('\0').next().unwrap_or_default();
    let words = name.split(|char: char| !char.is_alphanumeric());
    let words = words.filter(|word| !word.bytes().all(|byte| byte.is_ascii_digit()));
    // By way of upper case, so that a long s is an s, as it is to Go.
    to_lower_case(&words.collect::<String>().to_uppercase())
}

/// Django reads a name in NFKC, so `ａlice` is `alice`. Laravel trims invisible characters.
fn normalise(value: &str) -> String {
    let is_invisible = |char: char| {
        char.is_control()
            || matches!(char, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}'..='\u{206f}' | '\u{feff}')
    };
    to_lower_case(value.nfkc().filter(|char| !is_invisible(*char)).collect::<String>().trim())
}
