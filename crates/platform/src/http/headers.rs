//! Header maps as text, and the header values that more than one feature reads.

use http::{HeaderMap, HeaderName, HeaderValue};

/// The runtime gives and takes headers as text, so Weir reads and writes them that way.
pub trait HeadersExt {
    /// The first line with this name. Workers joins repeated ones, except `set-cookie`.
    fn text(&self, name: &str) -> Option<&str>;

    fn lines(&self) -> impl Iterator<Item = (&str, &str)>;

    /// Adds a line. One that HTTP cannot carry is left out, since the runtime would throw on it.
    fn add(&mut self, name: &str, value: impl AsRef<str>);

    fn set(&mut self, name: &str, value: impl AsRef<str>);

    /// Keeps the lines whose names pass the test.
    fn keep(&mut self, is_kept: impl Fn(&str) -> bool);

    fn from_lines(lines: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> Self;

    /// The members of a comma-separated field.
    fn list(&self, name: &str) -> impl Iterator<Item = &str> {
        list(self.text(name).unwrap_or_default())
    }
}

fn as_text(value: &HeaderValue) -> &str {
    str::from_utf8(value.as_bytes()).unwrap_or_default()
}

impl HeadersExt for HeaderMap {
    fn text(&self, name: &str) -> Option<&str> {
        self.get(name).map(as_text)
    }

    fn lines(&self) -> impl Iterator<Item = (&str, &str)> {
        self.iter().map(|(name, value)| (name.as_str(), as_text(value)))
    }

    fn add(&mut self, name: &str, value: impl AsRef<str>) {
        if let (Ok(name), Ok(value)) =
            (name.parse::<HeaderName>(), HeaderValue::from_bytes(value.as_ref().as_bytes()))
        {
            let _ = self.try_append(name, value);
        }
    }

    fn set(&mut self, name: &str, value: impl AsRef<str>) {
        self.remove(name);
        self.add(name, value);
    }

    fn keep(&mut self, is_kept: impl Fn(&str) -> bool) {
        let dropped: Vec<_> = self.keys().filter(|name| !is_kept(name.as_str())).cloned().collect();
        dropped.into_iter().for_each(|name| drop(self.remove(name)));
    }

    fn from_lines(lines: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> Self {
        let mut headers = Self::new();
        lines.into_iter().for_each(|(name, value)| headers.add(name.as_ref(), value));
        headers
    }
}

/// Changes to the headers of a message that passes through without entering Wasm. Names are
/// removed first, and then lines are added.
#[derive(Default)]
pub struct HeaderEdits {
    pub removed: Vec<String>,
    pub added: Vec<(String, String)>,
}

impl HeaderEdits {
    /// Replaces a header, or with `None` removes it.
    pub fn set(&mut self, name: &str, value: Option<&str>) {
        self.removed.push(name.into());
        self.added.retain(|(added, _)| added != name);
        self.added.extend(value.map(|value| (name.into(), value.into())));
    }

    pub fn is_empty(&self) -> bool {
        self.removed.is_empty() && self.added.is_empty()
    }
}

/// The members of a comma-separated list.
pub fn list(field: &str) -> impl Iterator<Item = &str> {
    field.split(',').map(str::trim).filter(|member| !member.is_empty())
}

/// Whether the text could be the name of a header, a cookie or a method.
pub fn is_token(text: &str) -> bool {
    text.parse::<http::Method>().is_ok()
}

/// The names and values in a `Cookie` header.
pub fn cookies(header: &str) -> impl Iterator<Item = (&str, &str)> {
    header.split(';').filter(|pair| !pair.trim().is_empty()).map(|pair| {
        let (name, value) = pair.split_once('=').unwrap_or(("", pair));
        (name.trim(), value.trim())
    })
}

pub fn bearer_token(authorization: &str) -> Option<&str> {
    let (scheme, token) = authorization.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// Whether `If-None-Match` names a body with this `ETag`, by RFC 9110's weak comparison.
pub fn matches_etag(if_none_match: &str, etag: Option<&str>) -> bool {
    fn opaque(etag: &str) -> &str {
        etag.strip_prefix("W/").unwrap_or(etag)
    }
    let is_match = |listed| listed == "*" || Some(opaque(listed)) == etag.map(opaque);
    // The whole field is tried too, because an entity tag may itself hold a comma.
    is_match(if_none_match) || list(if_none_match).any(is_match)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_that_http_cannot_carry_is_left_out() {
        let headers = HeaderMap::from_lines([("A", "é"), ("b", "x\r\ny: z"), ("c d", "e")]);
        assert_eq!(headers.lines().collect::<Vec<_>>(), [("a", "é")]);
    }

    #[test]
    fn entity_tags_match_weakly() {
        for field in ["*", r#""a,b""#, r#"W/"a,b""#] {
            assert!(matches_etag(field, Some(r#"W/"a,b""#)), "{field}");
        }
        assert!(matches_etag(r#""x", "y""#, Some(r#""y""#)));
        assert!(!matches_etag(r#""xy""#, Some(r#""y""#)) && !matches_etag(r#""x""#, None));
    }
}
