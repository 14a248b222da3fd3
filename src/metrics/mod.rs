//! Weir's own figures, over all isolates.
//!
//! `tally` sends an isolate's counts to the internal counter, or to the table in `store`.
//! `prometheus` and `history` read the sum of the two.

pub mod history;
pub mod prometheus;
mod store;
mod tally;

pub use store::prune;
pub use tally::Reporter;

use weir_counter::Audience;
use weir_counter::read::Totals;
use weir_platform::Context;
use weir_platform::metrics::REDIS_COMMANDS;
use weir_platform::time::HOUR;
use weir_redis::StoreError;

use crate::app::App;
use crate::config::Config;

const FEATURES: [&str; 8] =
    ["limit", "counter", "ranking", "snapshot", "cache", "lock", "queue", "topic"];

/// Each metric's name, what its label names, and its help text.
const METRICS: &[[&str; 3]] = &[
    ["limit_allowed", "limit", "Checks that were let through."],
    ["limit_refused", "limit", "Checks that were refused."],
    ["limit_shadow_refused", "limit", "Checks that only shadow mode let through."],
    ["cache_hit", "cache", "Fresh answers from the cache."],
    ["cache_stale", "cache", "Stale answers from the cache."],
    ["cache_miss", "cache", "Reads that found nothing to serve."],
    ["cache_bypass", "cache", "Requests that may not use the cache."],
    ["cache_bypass_cookie", "cache", "Bypasses for a cookie."],
    ["cache_bypass_header", "cache", "Bypasses for another header."],
    ["cache_bypass_authorization", "cache", "Bypasses for Authorization."],
    ["cache_bypass_method", "cache", "Bypasses for the method."],
    ["cache_bypass_other", "cache", "Bypasses for any other reason."],
    ["cache_evicted", "", "Entries removed to keep within the byte budget."],
    ["views_dropped", "counter", "Page views that could not be counted."],
    ["degraded", "feature", "Answers that Redis did not back."],
    [REDIS_COMMANDS, "", "Redis commands, with those inside scripts."],
];

/// One metric for one label.
struct Figure {
    metric: &'static [&'static str; 3],
    label: &'static str,
    /// In the internal counter.
    key: String,
}

fn key(metric: &str, label: &str) -> String {
    [metric, ":", label].concat()
}

/// Every figure that the config can give rise to.
fn figures(config: &'static Config) -> Vec<Figure> {
    let mut figures = Vec::new();
    for metric @ [name, kind, _] in METRICS {
        let labels = match *kind {
            "limit" => [config.limits.names(), vec![weir_limit::IN_CODE_LABEL]].concat(),
            "cache" => config.caches.names(),
            "counter" => config.counters.names(),
            "feature" => FEATURES.into(),
            _ => vec![""],
        };
        for label in labels {
            figures.push(Figure { metric, label, key: key(name, label) });
        }
    }
    figures
}

/// The internal counter's share of each figure.
async fn counted(
    app: &'static App,
    cx: &Context,
    figures: &[Figure],
) -> Result<Totals, StoreError> {
    let keys: Vec<&str> = figures.iter().map(|figure| &*figure.key).collect();
    app.counters.internal().totals(cx, &keys, Audience::KeyHolder).await
}

async fn totals(app: &'static App, cx: &Context, figures: &[Figure]) -> Result<Totals, StoreError> {
    let mut totals = counted(app, cx, figures).await?;
    let stored = store::running_totals(cx, cx.now() / HOUR).await?;
    totals
        .values
        .iter_mut()
        .zip(figures)
        .for_each(|(total, figure)| *total += stored.latest(&figure.key));
    Ok(totals)
}
