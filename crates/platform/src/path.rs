//! The many spellings of one path.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

/// A path's segments, unescaped, without the empty ones. They need not be UTF-8.
pub fn segments(path: &str) -> impl Iterator<Item = Cow<'_, [u8]>> {
    let written = path.split('/').filter(|segment| !segment.is_empty());
    written.map(|segment| percent_decode_str(segment).into())
}

/// Resolves `.` and `..`.
pub fn without_dots<'a>(segments: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut resolved = Vec::new();
    for segment in segments {
        match segment {
            "." => {}
            ".." => drop(resolved.pop()),
            _ => resolved.push(segment),
        }
    }
    resolved
}

/// A path and its query, which may be empty.
pub fn split_target(target: &str) -> (&str, &str) {
    target.split_once('?').unwrap_or((target, ""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn segments_are_unescaped_after_the_path_is_split() {
        let found: Vec<_> = segments("//a%2Fb/%E9/").collect();
        assert_eq!(found, [&b"a/b"[..], b"\xe9"]);
    }

    #[test]
    fn dots_never_lead_above_the_root() {
        assert_eq!(without_dots("../a/./b/../c".split('/')), ["a", "c"]);
    }
}
