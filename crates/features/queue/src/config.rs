use schemars::JsonSchema;
use serde::Deserialize;
use weir_platform::config::{Rule, Span, choices};
use weir_platform::time::{DAY, HOUR, Millis, SECOND};
use weir_platform::{Checked, Invalid};

pub const MAX_LEASE: Millis = DAY;
pub const MAX_DELAY: Millis = 366 * DAY;

/// Room for a few of the largest payloads.
const LEAST_BYTES: u64 = 512 << 10;

/// For a queue's or a topic's `max_bytes`.
pub fn check_max_bytes(max_bytes: Option<u64>) -> Checked {
    Invalid::check_range("max_bytes", max_bytes.unwrap_or(LEAST_BYTES), LEAST_BYTES..=1 << 40)
}

/// Divides `total` among the queues or topics whose `max_bytes` is not set.
pub fn equal_share(total: u64, settings: impl Iterator<Item = Option<u64>>) -> u64 {
    (total / settings.filter(Option::is_none).count().max(1) as u64).max(LEAST_BYTES)
}

/// A queue of jobs, each delivered at least once.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct QueueRule {
    /// How long a claim hides a job from other consumers. Default: 30s.
    pub lease: Span,
    /// How often a job is claimed before it becomes a dead letter. Default: 10.
    pub attempts: u64,
    /// The longest wait before the first retry. It doubles with each attempt. Default: 1s.
    pub backoff: Span,
    /// Where the doubling stops. Default: 1h.
    pub max_backoff: Span,
    /// A queue that holds this many jobs and dead letters refuses more. Default: 1000000.
    pub max_jobs: u64,
    /// The most that its jobs take in Redis. Past it a durable queue keeps them in D1, and any other
    /// refuses them. Default: an equal share of 48 MB among the queues that do not set this.
    pub max_bytes: Option<u64>,
    /// How long a job's `unique` keeps duplicates out.
    pub unique_until: UniqueUntil,
    /// False keeps jobs in Redis only: cheaper, and lost with Redis. Default: true.
    pub durable: bool,
    /// A URL, or a path on the origin, to which each job is posted.
    pub push: Option<String>,
    /// How long that URL has to answer. Default: 15s.
    pub push_timeout: Span,
}

choices! {
    pub enum UniqueUntil { Finish = "finish", Start = "start" }
}

impl Default for QueueRule {
    fn default() -> Self {
        Self {
            lease: Span(30 * SECOND),
            attempts: 10,
            backoff: Span(SECOND),
            max_backoff: Span(HOUR),
            max_jobs: 1_000_000,
            max_bytes: None,
            unique_until: UniqueUntil::Finish,
            durable: true,
            push: None,
            push_timeout: Span(15 * SECOND),
        }
    }
}

impl QueueRule {
    /// From half the doubled wait to all of it, so that jobs which failed together spread out.
    pub fn backoff_after(&self, attempt: u64, random: u64) -> Millis {
        let doubled = self.backoff.millis().saturating_mul(1 << attempt.saturating_sub(1).min(40));
        let longest = doubled.min(self.max_backoff.max(self.backoff).millis());
        longest - random % (longest / 2 + 1)
    }
}

impl Rule for QueueRule {
    const KIND: &'static str = "queue";

    fn checks(&self) -> Vec<Checked> {
        vec![
            self.lease.check("lease", 1..=MAX_LEASE),
            self.backoff.check("backoff", 0..=MAX_DELAY),
            self.max_backoff.check("max_backoff", 0..=MAX_DELAY),
            // A first try runs after the response, where Workers allow 30 s in all.
            self.push_timeout.check("push_timeout", 100..=25 * SECOND),
            // A finished job's mark has three digits for its attempt.
            Invalid::check_range("attempts", self.attempts, 1..=999),
            Invalid::check_range("max_jobs", self.max_jobs, 1..=100_000_000),
            check_max_bytes(self.max_bytes),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_queues_without_a_setting_take_a_share() {
        assert_eq!(equal_share(48 << 20, [None, Some(1), None].into_iter()), 24 << 20);
        assert_eq!(equal_share(48 << 20, [None; 1000].into_iter()), LEAST_BYTES);
    }

    #[test]
    fn the_back_off_doubles_up_to_its_cap_and_jitter_takes_at_most_half() {
        let rule = QueueRule::default();
        assert_eq!([1, 2, 999].map(|attempt| rule.backoff_after(attempt, 0)), [1000, 2000, HOUR]);
        assert_eq!([500, 501].map(|random| rule.backoff_after(1, random)), [500, 1000]);
    }
}
