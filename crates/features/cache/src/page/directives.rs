//! Reads `Cache-Control`, `CDN-Cache-Control`, and the other fields that state freshness.

use weir_platform::http::{HeaderMap, HeadersExt};
use weir_platform::time::{Millis, SECOND};

use crate::sharing::Audience;

/// RFC 9111, section 1.2.2.
const MAX_SECONDS: u64 = 1 << 31;
const SPANS: [&str; 4] = ["max-age", "s-maxage", "stale-while-revalidate", "stale-if-error"];
const PROHIBITIONS: [&str; 3] = ["private", "no-store", "no-cache"];

pub struct Directives {
    /// Lower case, as `name` or `name=value`.
    members: Vec<String>,
    /// From `CDN-Cache-Control`, beside which `Expires` means nothing.
    pub is_targeted: bool,
}

impl Directives {
    pub fn of(headers: &HeaderMap) -> Self {
        let [general, targeted] = ["cache-control", "cdn-cache-control"]
            .map(|name| Self::parse(headers.text(name).unwrap_or_default()));
        let is_targeted = !targeted.members.is_empty() && targeted.is_dictionary();
        let (mut chosen, other) =
            if is_targeted { (targeted, general) } else { (general, targeted) };
        // Only a valid lifetime for CDNs overrides a prohibition, wherever that is written.
        if !(is_targeted && chosen.lifetime().is_some()) {
            let prohibitions = PROHIBITIONS.into_iter().filter(|name| other.has(name));
            chosen.members.extend(prohibitions.map(String::from));
        }
        Self { is_targeted, ..chosen }
    }

    fn parse(field: &str) -> Self {
        let (mut is_quoted, mut is_escaped) = (false, false);
        // People write semicolons too, and "private; max-age=60" must stay private.
        let is_separator = |char: char| {
            let was_escaped = std::mem::replace(&mut is_escaped, false);
            match char {
                _ if was_escaped => {}
                '\\' => is_escaped = is_quoted,
                '"' => is_quoted = !is_quoted,
                _ => return !is_quoted && (char == ',' || char == ';'),
            }
            false
        };
        let members = field.split(is_separator).map(str::trim).filter(|text| !text.is_empty());
        let mut members: Vec<_> = members.map(str::to_ascii_lowercase).collect();
        // A quote that never closes may have swallowed a prohibition.
        if is_quoted {
            members.push("no-store".into());
        }
        Self { members, is_targeted: false }
    }

    fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.members.iter().map(|member| member.split_once('=').unwrap_or((member, "")))
    }

    /// RFC 9213 asks for a Structured Field, with integers for spans.
    fn is_dictionary(&self) -> bool {
        self.pairs().all(|(name, value)| {
            name.starts_with(|char: char| char.is_ascii_lowercase() || char == '*')
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.*".contains(&byte))
                && (!SPANS.contains(&name) || seconds(value).is_some())
        })
    }

    pub fn has(&self, name: &str) -> bool {
        self.pairs().any(|(own, _)| own.trim_end() == name)
    }

    /// The first of its name. One that cannot be read is zero, which errs towards stale.
    pub fn span(&self, name: &str) -> Option<Millis> {
        let (own, value) = self.pairs().find(|(own, _)| own.trim_end() == name)?;
        Some(seconds(value.trim_matches('"')).filter(|_| own == name).unwrap_or(0))
    }

    pub fn lifetime(&self) -> Option<Millis> {
        self.span("s-maxage").or_else(|| self.span("max-age"))
    }

    /// Who may share the response whose `headers` these came from.
    pub fn audience(&self, headers: &HeaderMap) -> Audience {
        let has_expires = !self.is_targeted && headers.contains_key("expires");
        // `no-cache` states a lifetime of zero.
        let is_stated = self.lifetime().is_some() || has_expires || self.has("no-cache");
        Audience::of(is_stated, self.has("public") || self.has("s-maxage"))
    }
}

/// Digits only. Too many of them give the largest number.
pub fn number(text: &str) -> Option<u64> {
    let is_number = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then(|| text.parse().unwrap_or(u64::MAX))
}

/// A whole number of seconds, as milliseconds.
pub fn seconds(text: &str) -> Option<Millis> {
    Some(number(text)?.min(MAX_SECONDS) * SECOND)
}

/// A response's tags. Cloudflare removes `Cache-Tag` from what passes through its proxy.
pub fn tags(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    headers.list("weir-tag").chain(headers.list("cache-tag"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(general: &str, targeted: &str) -> Directives {
        let lines = [("cache-control", general), ("cdn-cache-control", targeted)];
        Directives::of(&HeaderMap::from_lines(lines))
    }

    #[test]
    fn a_lifetime_that_cannot_be_read_is_zero() {
        for (field, seconds) in [
            ("Public,MAX-AGE=0060", Some(60)),
            ("max-age=\"60\", max-age=5", Some(60)),
            ("max-age=60, s-maxage=5", Some(5)),
            ("x=\"a\\\", max-age=60\", max-age=5", Some(5)),
            ("max-age=99999999999999999999999", Some(MAX_SECONDS)),
            ("max-age=-60", Some(0)),
            ("max-age =60", Some(0)),
            ("public", None),
        ] {
            assert_eq!(parse(field, "").lifetime(), seconds.map(|span| span * SECOND), "{field}");
        }
    }

    #[test]
    fn a_prohibition_survives_odd_punctuation_and_an_invalid_cdn_header() {
        assert!(parse("private; max-age=60", "").has("private"));
        assert!(parse("max-age=60, x=\", private", "").has("no-store"));
        assert!(parse("no-store", "max-age=60, %%").has("no-store"));
        assert!(!parse("no-store", "max-age=60").has("no-store"));
    }

    #[test]
    fn only_public_or_s_maxage_with_a_lifetime_is_for_everyone() {
        for (field, audience) in [
            ("public", Audience::Ordinary),
            ("max-age=60, must-revalidate", Audience::AnyHeaders),
            ("max-age=60, public", Audience::Everyone),
            ("s-maxage=60", Audience::Everyone),
        ] {
            assert_eq!(parse(field, "").audience(&HeaderMap::new()), audience, "{field}");
        }
    }
}
