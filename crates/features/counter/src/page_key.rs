//! The one key of a page, however its address was spelled. `pageKey` in the command must agree.

use percent_encoding::percent_decode_str;
use unicode_normalization::UnicodeNormalization;

/// Decoded, in NFC, and with no trailing slash.
///
/// `%25`, `%2F` and escapes that are not UTF-8 stay, or two pages could get one key.
pub fn page_key(path: &str) -> String {
    let mut key = String::with_capacity(path.len());
    let mut rest = path;
    while let Some((text, escapes)) = rest.find('%').map(|at| rest.split_at(at)) {
        key.push_str(text);
        let count =
            escapes.as_bytes().as_chunks().0.iter().take_while(|three| is_decoded(three)).count();
        let is_slash = escapes.get(..3).is_some_and(|escape| escape.eq_ignore_ascii_case("%2F"));
        let (run, after) = escapes.split_at(if is_slash { 3 } else { (3 * count).max(1) });
        match percent_decode_str(run).decode_utf8() {
            Ok(decoded) if !is_slash => key.push_str(&decoded),
            _ => key.push_str(&run.to_ascii_uppercase()),
        }
        rest = after;
    }
    key.push_str(rest);
    key.truncate(key.trim_end_matches('/').len().max(1));
    to_nfc(key)
}

pub fn to_lower_case(key: &str) -> String {
    to_nfc(key.to_lowercase())
}

/// Whether an origin could resolve the key to another page, which would let a visitor choose what
/// that page's views are counted under.
pub fn has_dot_segment(key: &str) -> bool {
    let pieces = key.split("%2F").flat_map(|piece| piece.split(['/', '\\']));
    pieces.filter_map(|piece| piece.split(';').next()).any(|piece| matches!(piece, "." | ".."))
}

fn is_decoded([percent, high, low]: &[u8; 3]) -> bool {
    let is_kept = *high == b'2' && matches!(low, b'5' | b'f' | b'F');
    *percent == b'%' && high.is_ascii_hexdigit() && low.is_ascii_hexdigit() && !is_kept
}

fn to_nfc(text: String) -> String {
    if text.is_ascii() { text } else { text.nfc().collect() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_page_meet_and_other_pages_stay_apart() {
        for (path, key) in [
            ("/", "/"),
            ("//", "/"),
            ("/About/", "/About"),
            ("/caf%c3%a9/", "/café"),
            ("/cafe%CC%81", "/café"),
            ("/%e9t%E9", "/%E9t%E9"),
            ("/a%2fb%20c", "/a%2Fb c"),
            ("/a%2520c", "/a%2520c"),
            ("/100%é%4", "/100%é%4"),
        ] {
            assert_eq!((&*page_key(path), &*page_key(key)), (key, key));
        }
    }
}
