use schemars::JsonSchema;
use serde::Deserialize;

use weir_platform::config::Rule;
use weir_platform::{Checked, Invalid};

/// Each can take three trips, and the free plan allows 50.
const MAX_QUEUES: usize = 10;

/// A stream of events that readers follow.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TopicRule {
    /// How many of the newest events can be read. Default: 10000.
    pub keep: u64,
    /// The most that those events take in Redis. Past it the oldest are dropped. Default: an equal
    /// share of 24 MB among the topics that do not set this, and 4 MB for `purges`.
    pub max_bytes: Option<u64>,
    /// Each event also becomes a job in these queues.
    pub queues: Vec<String>,
}

impl TopicRule {
    pub const DEFAULT: Self = Self { keep: 10_000, max_bytes: None, queues: Vec::new() };
}

impl Default for TopicRule {
    fn default() -> Self {
        Self::DEFAULT
    }
}

impl Rule for TopicRule {
    const KIND: &'static str = "topic";

    fn checks(&self) -> Vec<Checked> {
        let mut checks = vec![
            Invalid::check_range("keep", self.keep, 1..=10_000_000),
            weir_queue::config::check_max_bytes(self.max_bytes),
            Invalid::unless(
                self.queues.len() <= MAX_QUEUES,
                "queues",
                format!("may list {MAX_QUEUES} at most"),
            ),
        ];
        checks.extend(self.queues.iter().enumerate().map(|(index, name)| {
            let is_new = !self.queues.iter().take(index).any(|earlier| earlier == name);
            Invalid::unless(
                is_new,
                &format!("queues[{index}]"),
                format!("{name:?} is listed twice"),
            )
        }));
        checks
    }
}
