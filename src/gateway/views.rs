//! Page views: who made one, and whether it is a person's.

use schemars::JsonSchema;
use serde::Deserialize;
use weir_counter::add::Add;
use weir_counter::page_key::{self, page_key};
use weir_counter::{Counter, is_bot};
use weir_platform::http::{Request, Response};
use weir_platform::input::Key;
use weir_platform::{Checked, Context, Invalid, address};

use super::config::Route;
use super::pattern::Segments;
use super::route::Matched;
use crate::app::App;
use crate::config::Config;

/// The request headers in which a browser or a framework says why it asks.
const PURPOSE_HEADERS: [&str; 4] = ["sec-purpose", "purpose", "x-purpose", "x-moz"];
/// Next.js sends these only with a prefetch.
const PREFETCH_HEADERS: [&str; 2] = ["next-router-prefetch", "x-middleware-prefetch"];

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Count {
    pub counter: String,
    /// May use the path's parameters, as in "post:{id}". Default: the path.
    pub key: Option<String>,
    /// Counts under the key in lower case, for a site whose paths ignore letter case.
    #[serde(default, alias = "lowercase")]
    pub lower_case: bool,
}

impl Count {
    /// The key under which a view of `path` is counted.
    pub fn count_key(&self, matched: &Matched, path: &str) -> String {
        let page = page_key(path);
        // Taking parameters decodes them, and the escapes that are left in a page's key must stay.
        let escaped = page.replace('%', "%25");
        let params = self.key.as_ref().map(|_| matched.route.path.capture(&Segments::of(&escaped)));
        let value = |name| params.iter().flatten().find(|(param, _)| Some(*param) == name);
        let filled: String = self
            .pieces()
            .flat_map(|(text, name)| [text, value(name).map_or("", |(_, value)| value)])
            .collect();
        let key = if filled.is_empty() { page } else { filled };
        if self.lower_case { page_key::to_lower_case(&key) } else { key }
    }

    pub(super) fn checks(&self, config: &Config, route: &Route) -> Vec<Checked> {
        let mut checks = vec![config.counters.require("count.counter", &self.counter).map(drop)];
        for (text, param) in self.pieces() {
            checks.push(Invalid::unless(
                !text.contains(['{', '}']),
                "count.key",
                "has a brace without its partner",
            ));
            checks.extend(param.map(|name| route.require_param("count.key", name)));
        }
        checks
    }

    /// The key's template as runs of text, each with the parameter that follows it.
    fn pieces(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        self.key.as_deref().unwrap_or_default().split_inclusive('}').map(|piece| {
            match piece.strip_suffix('}').and_then(|piece| piece.split_once('{')) {
                Some((text, name)) => (text, Some(name.trim_start_matches('*'))),
                None => (piece, None),
            }
        })
    }
}

/// Counts the view if the route has a counter and the page was served.
pub fn count(
    app: &'static App,
    cx: &Context,
    request: &Request,
    matched: &Matched,
    response: &Response,
) {
    // One download or video comes as many 206s.
    let is_view =
        request.method() == "GET" && matches!(response.status, 200..=205 | 207..=299 | 304);
    if let Some(count) = matched.route.count.as_ref().filter(|_| is_view)
        && let Ok(counter) = app.counters.find(&count.counter)
        && !page_key::has_dot_segment(&page_key(request.path()))
    {
        let is_private = super::pages::has_credential(app, request, matched.route);
        record(app, cx, request, counter, count.count_key(matched, request.path()), is_private);
    }
}

/// Counts a page view off the response path. `key` can be as long as a URL.
pub fn record(
    app: &App,
    cx: &Context,
    request: &Request,
    counter: Counter,
    key: String,
    is_private: bool,
) {
    if !counter.count_bots && !is_by_person(request) {
        return;
    }
    if key.len() > Key::MAX_BYTES {
        return counter.note_dropped(cx, 1, "a key is over 512 bytes");
    }
    // Not the user agent too, which one client could change to count without end.
    let visitor = || address::network(address::of(request), address::DEFAULT_IPV6_PREFIX);
    let visitor = counter.knows_visitors().then(visitor);
    if counter.add_view(cx, Add { key, by: 1, visitor, at: cx.now(), is_private }) {
        app.metrics.ride_along(cx);
    }
}

fn is_by_person(request: &Request) -> bool {
    let is_ahead_of_time = |purpose: String| {
        let purpose = purpose.to_ascii_lowercase();
        purpose.contains("prefetch") || purpose.contains("preview")
    };
    !is_bot(&request.header("user-agent").unwrap_or_default())
        && !PURPOSE_HEADERS
            .into_iter()
            .filter_map(|name| request.header(name))
            .any(is_ahead_of_time)
        && !PREFETCH_HEADERS.into_iter().any(|name| request.header(name).is_some())
        && !request.source().is_verified_bot()
}
