//! Page views: who made one, and whether it is a person's.

use schemars::JsonSchema;
use serde::Deserialize;
use weir_counter::Counter;
use weir_counter::add::Add;
use weir_platform::http::{Request, Response};
use weir_platform::input::Key;
use weir_platform::{Checked, Context, Invalid, address};

use super::config::Route;
use super::route::Matched;
use crate::app::App;
use crate::config::Config;

/// One device's addresses within a network change by the day; the network's prefix does not.
const IPV6_PREFIX: u8 = 64;

/// Parts of the user agents of crawlers, monitors and link previews, in lower case. Plain HTTP
/// clients are not here: apps use them, and so does anyone trying a counter out.
const BOTS: &[&str] = &[
    "bot",
    "crawl",
    "spider",
    "slurp",
    "archiver",
    "fetcher",
    "scrapy",
    "headless",
    "phantomjs",
    "lighthouse",
    "pingdom",
    "uptime",
    "statuscake",
    "monitor",
    "preview",
    "externalhit",
    "externalagent",
    "whatsapp/",
    "embedly",
    "mediapartners",
    "googleother",
    "google-",
    // A contact address, which no browser gives.
    "http://",
    "https://",
];

/// For each first letter of a word in [`BOTS`], a bit for each second letter.
#[expect(clippy::indexing_slicing, reason = "a constant is checked as it is compiled")]
const BOT_STARTS: [u32; 32] = {
    let (mut starts, mut index) = ([0; 32], 0);
    while index < BOTS.len() {
        let word = BOTS[index].as_bytes();
        starts[word[0] as usize % 32] |= 1 << (word[1] % 32);
        index += 1;
    }
    starts
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Count {
    pub counter: String,
    /// May use the path's parameters, as in "post:{id}". Default: the path.
    pub key: Option<String>,
}

impl Count {
    /// The key under which a view of `path` is counted.
    pub fn count_key(&self, matched: &Matched, path: &str) -> String {
        let filled = self.pieces().map(|(text, param)| {
            [text, param.and_then(|name| matched.param(name)).unwrap_or_default()].concat()
        });
        Some(filled.collect::<String>())
            .filter(|key| !key.is_empty())
            .unwrap_or_else(|| path.into())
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
    {
        record(cx, request, counter, count.count_key(matched, request.path()));
    }
}

/// Counts a page view off the response path. `key` can be as long as a URL.
pub fn record(cx: &Context, request: &Request, counter: Counter, key: String) {
    if !counter.count_bots && !is_by_person(request) {
        return;
    }
    if key.len() > Key::MAX_BYTES {
        return counter.note_dropped(cx, 1, "a key is over 512 bytes");
    }
    // Not the user agent too, which one client could change to count without end.
    let visitor = || address::network(address::of(request), IPV6_PREFIX);
    let visitor = counter.knows_visitors().then(visitor);
    counter.add_view(cx, Add { key, by: 1, visitor, at: cx.now() });
}

fn is_by_person(request: &Request) -> bool {
    let is_ahead_of_time = |name| {
        let purpose = request.header(name).unwrap_or_default().to_ascii_lowercase();
        purpose.contains("prefetch") || purpose.contains("preview")
    };
    !is_bot(request.header("user-agent").unwrap_or_default())
        && !["sec-purpose", "purpose"].into_iter().any(is_ahead_of_time)
}

fn is_bot(mut agent: String) -> bool {
    agent.make_ascii_lowercase();
    let agent = agent.as_bytes();
    // One pass, which a table lets past nearly every position: this runs on every view.
    agent.array_windows().enumerate().any(|(at, &[first, second])| {
        let (before, rest) = agent.split_at(at);
        let seconds = BOT_STARTS.get(usize::from(first % 32)).copied().unwrap_or_default();
        seconds >> (second % 32) & 1 == 1
            && BOTS.iter().any(|word| rest.starts_with(word.as_bytes()))
            // Cubot makes phones.
            && !before.ends_with(b"cu")
    })
}
