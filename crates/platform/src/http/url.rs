//! URLs from the config, from callers and from the origin.

use http::Uri;

/// An `http:` or `https:` URL with a host. Its fragment is dropped.
pub fn parse_url(text: &str) -> Option<Uri> {
    let url: Uri = text.trim().parse().ok()?;
    let is_http = matches!(url.scheme_str(), Some("http" | "https"));
    (is_http && url.host().is_some_and(|host| !host.is_empty())).then_some(url)
}

/// Checks the URL of a server that Weir calls, and drops any trailing slash.
pub fn base_url(text: &str) -> Result<String, &'static str> {
    if text.trim().contains(['?', '#', '@', '\\', ' ']) {
        return Err("must be a host and an optional path, with no user, query or space");
    }
    let url = parse_url(text).ok_or("must start with https:// or http://, followed by a host")?;
    Ok(url.to_string().trim_end_matches('/').into())
}

/// What follows `base` in `url`, if that is at or below it.
pub fn below<'a>(base: &str, url: &'a str) -> Option<&'a str> {
    let (start, rest) = url.split_at_checked(base.len())?;
    let is_whole = rest.is_empty() || rest.starts_with(['/', '?', '#']);
    (is_whole && start.eq_ignore_ascii_case(base)).then_some(rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_base_url_is_a_host_and_perhaps_a_path() {
        assert_eq!(base_url(" HTTPS://a.test/blog/ ").as_deref(), Ok("https://a.test/blog"));
        for text in ["a.test", "redis://a.test", "https:///a", "https://u@a.test", "http://a/?b"] {
            assert!(base_url(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_longer_host_is_not_below_a_base() {
        assert_eq!(below("https://a.test", "https://A.test/b?c"), Some("/b?c"));
        for url in ["https://a.test.other.test/", "https://a.test@other.test/", "https://a.test:1"]
        {
            assert_eq!(below("https://a.test", url), None, "{url}");
        }
    }
}
