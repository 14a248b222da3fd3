//! Reads `Cache-Control`, `CDN-Cache-Control`, and the other fields that state freshness.

use weir_platform::http::{HeaderMap, HeadersExt};
use weir_platform::time::{Millis, SECOND};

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
        self.pairs().any(|(held, _)| held.trim_end() == name)
    }

    /// The first of its name. One that cannot be read is zero, which errs towards stale.
    pub fn span(&self, name: &str) -> Option<Millis> {
        let (held, value) = self.pairs().find(|(held, _)| held.trim_end() == name)?;
        Some(seconds(value.trim_matches('"')).filter(|_| held == name).unwrap_or(0))
    }

    pub fn lifetime(&self) -> Option<Millis> {
        self.span("s-maxage").or_else(|| self.span("max-age"))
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
