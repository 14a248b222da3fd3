//! `[rankings.*]` and `[snapshots.*]`.

use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use weir_counter::config::MAX_KEEP_HOURLY;
use weir_platform::config::{Rule, Span};
use weir_platform::time::{DAY, HOUR, MINUTE, Millis, SECOND};
use weir_platform::{Checked, Invalid};

pub const MAX_TOP: u32 = 1000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RankingRule {
    pub counter: String,
    /// Whole hours, such as "7d": the current UTC hour and those before it. Default: "all".
    #[serde(default)]
    pub window: Window,
    /// How many keys it lists. Default: 10.
    #[serde(default = "default_top")]
    pub top: u32,
    /// How often cron rebuilds it. Default: 5m.
    #[serde(default = "default_every")]
    pub every: Span,
    /// Makes it a trending list: a count of this age scores half. Default: none.
    pub half_life: Option<Span>,
}

/// A span such as "7d", or "all".
#[derive(Clone, Copy, Default, JsonSchema)]
#[schemars(with = "String")]
pub struct Window(pub Option<Span>);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SnapshotRule {
    /// A path on the origin, or a whole URL. Only cron ever calls it.
    pub url: String,
    /// How often cron fetches it. Default: 5m.
    #[serde(default = "default_every")]
    pub every: Span,
    /// The age up to which a copy is served when rebuilds fail. Default: a day, or three times `every` if longer.
    pub keep: Option<Span>,
    /// For the whole reply. Default: 20s.
    #[serde(default = "default_timeout")]
    pub timeout: Span,
    /// The body to serve when there is no copy. Default: none, and the answer is 503.
    pub fallback: Option<String>,
}

fn default_top() -> u32 {
    10
}

fn default_every() -> Span {
    Span(5 * MINUTE)
}

fn default_timeout() -> Span {
    Span(20 * SECOND)
}

fn check_every(every: Span) -> Checked {
    every.check("every", SECOND..=31 * DAY)
}

impl<'de> Deserialize<'de> for Window {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match Span::read_text(input)? {
            text if text.eq_ignore_ascii_case("all") => Ok(Self(None)),
            text => text.parse().map(|span| Self(Some(span))).map_err(D::Error::custom),
        }
    }
}

impl Rule for RankingRule {
    const KIND: &'static str = "ranking";

    fn checks(&self) -> Vec<Checked> {
        let window = match self.window.0 {
            Some(window) if !window.millis().is_multiple_of(HOUR) => Err(Invalid::new(
                "window",
                format!("is {window}, but must be whole hours or \"all\""),
            )),
            Some(window) => window.check("window", HOUR..=MAX_KEEP_HOURLY),
            None if self.half_life.is_some() => {
                Err(Invalid::new("half_life", "needs a `window`, such as \"7d\""))
            }
            None => Ok(()),
        };
        vec![
            window,
            check_every(self.every),
            Invalid::check_range("top", self.top, 1..=MAX_TOP),
            self.half_life.map_or(Ok(()), |span| span.check("half_life", MINUTE..=MAX_KEEP_HOURLY)),
        ]
    }
}

impl SnapshotRule {
    pub fn keep(&self) -> Millis {
        self.keep.map_or(DAY.max(3 * self.every.millis()), Span::millis)
    }

    /// A copy of this age has missed a rebuild, even if none was seen to fail.
    pub fn overdue_after(&self) -> Millis {
        self.every.millis() + 5 * MINUTE
    }
}

impl Rule for SnapshotRule {
    const KIND: &'static str = "snapshot";

    fn checks(&self) -> Vec<Checked> {
        vec![
            check_every(self.every),
            // A lease lasts a little longer than this, and must end before the next run.
            self.timeout.check("timeout", 10..=50 * SECOND),
            self.keep.map_or(Ok(()), |keep| keep.check("keep", SECOND..=400 * DAY)),
        ]
    }
}
