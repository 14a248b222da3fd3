//! Instants and spans, both in milliseconds.

use std::time::{Duration, UNIX_EPOCH};

use chrono::{DateTime, SecondsFormat};

/// A span, or an instant counted from the Unix epoch.
pub type Millis = u64;

pub const SECOND: Millis = 1000;
pub const MINUTE: Millis = 60 * SECOND;
pub const HOUR: Millis = 60 * MINUTE;
pub const DAY: Millis = 24 * HOUR;

pub fn to_date(at: Millis) -> DateTime<chrono::Utc> {
    i64::try_from(at).ok().and_then(DateTime::from_timestamp_millis).unwrap_or_default()
}

pub fn to_rfc3339(at: Millis) -> String {
    to_date(at).to_rfc3339_opts(SecondsFormat::Millis, true)
}

/// `None` for anything but an RFC 3339 time in 1970 or later.
pub fn from_rfc3339(text: &str) -> Option<Millis> {
    DateTime::parse_from_rfc3339(text).ok()?.timestamp_millis().try_into().ok()
}

pub fn to_http_date(at: Millis) -> String {
    httpdate::fmt_http_date(UNIX_EPOCH + Duration::from_millis(at))
}

/// Any of HTTP's three date formats, in any letter case.
pub fn from_http_date(text: &str) -> Option<Millis> {
    let mut follows_letter = false;
    let capitalise = |char: char| match std::mem::replace(&mut follows_letter, char.is_alphabetic())
    {
        true => char.to_ascii_lowercase(),
        false => char.to_ascii_uppercase(),
    };
    let text = text.chars().map(capitalise).collect::<String>().replace("Gmt", "GMT");
    let since_epoch = httpdate::parse_http_date(&text).ok()?.duration_since(UNIX_EPOCH).ok()?;
    Some(since_epoch.as_secs() * SECOND)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn http_dates_are_read_in_every_format_and_letter_case() {
        for text in [
            "Sun, 06 Nov 1994 08:49:37 GMT",
            "SUNDAY, 06-NOV-94 08:49:37 gmt",
            "Sun Nov  6 08:49:37 1994",
        ] {
            assert_eq!(from_http_date(text), Some(784_111_777 * SECOND), "{text}");
        }
        assert_eq!(from_http_date("0"), None);
    }
}
