//! A page's URL, and the URLs that its response names.

use std::borrow::Cow;

use weir_platform::http::{Request, parse_url};
use weir_platform::path::{split_target, without_dots};

use crate::config::CacheRule;
use crate::sharing::is_ignored_param;

fn name_of(pair: &str) -> &str {
    pair.split('=').next().unwrap_or_default()
}

pub(crate) fn without_ignored_params<'a>(rule: &CacheRule, url: &'a str) -> Cow<'a, str> {
    let Some((start, query)) = url.split_once('?') else { return url.into() };
    let kept = query.split('&').filter(|pair| !is_ignored_param(rule, name_of(pair)));
    match kept.collect::<Vec<_>>().as_slice() {
        [] => start.into(),
        kept => format!("{start}?{}", kept.join("&")).into(),
    }
}

/// A redirect's `location` with the ignored parameters of the request, which the origin never saw.
/// `None` if there are none to add, or if it leads to another site, whose URL may be signed.
pub(super) fn with_ignored_params(
    rule: &CacheRule,
    (host, query): (&str, &str),
    location: &str,
) -> Option<String> {
    let bare = |host: &str| host.to_ascii_lowercase().trim_start_matches("www.").to_owned();
    let (url, fragment) = location.split_at(location.find('#').unwrap_or(location.len()));
    let (start, own_query) = split_target(url);
    if start
        .split_once("//")
        .is_some_and(|(_, rest)| rest.split('/').next().map(bare) != Some(bare(host)))
    {
        return None;
    }
    let is_lost = |name| {
        is_ignored_param(rule, name) && !own_query.split('&').any(|own| name_of(own) == name)
    };
    let lost: Vec<_> = query.split('&').filter(|pair| is_lost(name_of(pair))).collect();
    let separator = if own_query.is_empty() { "" } else { "&" };
    (!lost.is_empty())
        .then(|| format!("{start}?{own_query}{separator}{}{fragment}", lost.join("&")))
}

/// Whether following `location` would find the same entry again.
pub(super) fn is_same_page(rule: &CacheRule, request: &Request, location: &str) -> bool {
    let location = location.split('#').next().unwrap_or_default().trim();
    let has_same_scheme =
        parse_url(location).is_none_or(|url| url.scheme_str() == Some(request.scheme()));
    let is_same_target = |target: String| {
        without_ignored_params(rule, &target)
            == without_ignored_params(rule, request.path_and_query())
    };
    location.is_empty()
        || (has_same_scheme && resolve(request, location).is_some_and(is_same_target))
}

/// The path and query that `reference` names, unless it is on another host.
pub fn resolve(request: &Request, reference: &str) -> Option<String> {
    let reference = reference.split('#').next()?;
    let url = parse_url(reference).or_else(|| parse_url(&["https:", reference].concat()));
    let (path, query) = match &url {
        Some(url) if *url.authority()? != request.host() => return None,
        Some(url) => (url.path(), url.query().unwrap_or_default()),
        None => split_target(reference),
    };
    let whole = match path {
        "" if query.is_empty() => return None,
        "" => request.path().into(),
        _ if path.starts_with('/') => path.into(),
        _ => format!("{}/{path}", request.path().rsplit_once('/')?.0),
    };
    let segments = without_dots(whole.split('/').skip(1));
    Some(format!("/{}{}{query}", segments.join("/"), if query.is_empty() { "" } else { "?" }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_within_the_site_gets_the_ignored_parameters_back() {
        let request = ("site.test", "p=1&utm_source=a&gclid=b");
        for (location, expected) in [
            ("/new", Some("/new?utm_source=a&gclid=b")),
            ("/new?p=1&gclid=own#top", Some("/new?p=1&gclid=own&utm_source=a#top")),
            ("https://WWW.site.test/", Some("https://WWW.site.test/?utm_source=a&gclid=b")),
            ("//files.test/a?signed", None),
            ("/new?utm_source&gclid", None),
        ] {
            let changed = with_ignored_params(&CacheRule::default(), request, location);
            assert_eq!(changed.as_deref(), expected);
        }
    }
}
