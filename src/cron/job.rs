//! The jobs that a config calls for, and when each is due.

use serde::Serialize;
use serde_json::Value;
use weir_counter::Pruned;
use weir_counter::flush::Flushed;
use weir_platform::Context;
use weir_platform::config::Named;
use weir_platform::sql::SqlError;
use weir_platform::time::{HOUR, Millis, SECOND};
use weir_snapshot::config::{RankingRule, SnapshotRule};

use super::{LastRun, Which};
use crate::app::App;
use crate::config::Config;
use crate::gateway::invalidate;
use crate::metrics;

/// Runs start a little late, each by its own amount. Without slack a job would slip a minute.
const SLACK: Millis = 30 * SECOND;
/// D1 ends a query after this long.
const RANKING_LEASE: Millis = 30 * SECOND;
const TIME_TO_STORE: Millis = 5 * SECOND;

#[derive(Clone, Copy)]
pub enum Job {
    Flush,
    Ranking(Named<RankingRule>),
    Snapshot(Named<SnapshotRule>),
    Prune,
    Queues,
}

/// The order of a run. Rankings need the flush, and queues may use all the calls that are left.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Flush,
    Builds,
    Queues,
    /// A build that would have left queues too few calls. It gets what they did not use.
    Leftover,
    /// A job that did not finish last time may end this run too.
    Unfinished,
}

fn to_value(result: impl Serialize) -> Value {
    serde_json::to_value(result).unwrap_or_default()
}

impl Job {
    /// Weir has a counter of its own, so every config has a flush and pruning.
    pub fn all(config: &'static Config) -> Vec<Self> {
        let mut jobs = vec![Self::Flush, Self::Prune];
        jobs.extend(config.rankings.named().map(Self::Ranking));
        jobs.extend(config.snapshots.named().map(Self::Snapshot));
        let has_queues = !config.queues.is_empty() || !config.topics.is_empty();
        jobs.extend(has_queues.then_some(Self::Queues));
        jobs
    }

    pub fn name(self) -> String {
        match self {
            Self::Flush => "flush".into(),
            Self::Ranking(ranking) => ["ranking:", ranking.name].concat(),
            Self::Snapshot(snapshot) => ["snapshot:", snapshot.name].concat(),
            Self::Prune => "prune".into(),
            Self::Queues => "queues".into(),
        }
    }

    pub fn stage(self) -> Stage {
        match self {
            Self::Flush => Stage::Flush,
            Self::Ranking(_) | Self::Snapshot(_) | Self::Prune => Stage::Builds,
            Self::Queues => Stage::Queues,
        }
    }

    /// The Redis calls and fetches, or the D1 queries, that it needs to get anywhere.
    pub fn calls(self) -> u32 {
        match self {
            Self::Flush | Self::Ranking(_) => 5,
            Self::Snapshot(_) | Self::Prune => 3,
            Self::Queues => 16,
        }
    }

    /// `None` for a job that is safe to overlap, and cheaper without a lease.
    pub fn lease(self) -> Option<Millis> {
        match self {
            Self::Ranking(_) => Some(RANKING_LEASE),
            Self::Snapshot(snapshot) => Some(snapshot.timeout.millis() + TIME_TO_STORE),
            Self::Flush | Self::Prune | Self::Queues => None,
        }
    }

    pub fn is_due(self, last: Option<&LastRun>, now: Millis) -> bool {
        let every = match self {
            Self::Flush | Self::Queues => return true,
            Self::Ranking(ranking) => ranking.every.millis(),
            Self::Snapshot(snapshot) => snapshot.every.millis(),
            Self::Prune => HOUR,
        };
        last.is_none_or(|last| {
            // After a failure it waits as long as it has been failing: no time, then ever longer.
            let failing_for = last.failing_since.map(|since| last.ran_at.saturating_sub(since));
            let wait = failing_for.unwrap_or(every).min(every);
            now + SLACK.min(every / 2) >= last.ran_at + wait
        })
    }

    /// Stands in for the history while D1 is down, so that the origin is not called every minute.
    pub async fn last_run_by_result(self, app: &'static App, cx: &Context) -> Option<LastRun> {
        let Self::Snapshot(rule) = self else { return None };
        let ran_at = app.snapshots.built_at(cx, rule).await?;
        Some(LastRun { ran_at, ..LastRun::default() })
    }

    pub async fn run(self, app: &'static App, cx: &Context, which: Which) -> Result<Value, String> {
        match self {
            Self::Flush => flush(app, cx).await,
            Self::Ranking(ranking) => app.snapshots.build_ranking(cx, ranking).await,
            Self::Snapshot(rule) => app.snapshots.build_snapshot(cx, rule).await,
            Self::Prune => prune(app, cx).await.map(to_value).map_err(|error| error.to_string()),
            Self::Queues => maintain_queues(app, cx, which == Which::All).await,
        }
    }
}

/// Empties the outboxes into Redis, and then moves the counts in Redis to D1.
async fn flush(app: &'static App, cx: &Context) -> Result<Value, String> {
    // A failure here must not stop the flush, which is what makes room in a full Redis.
    let purged =
        invalidate::make_missed_purges(app, &cx.afresh().leaving(Job::Flush.calls())).await;
    let sent = app
        .counters
        .send_outbox(&cx.afresh().leaving(Job::Flush.calls().max(cx.calls_left() / 4)))
        .await;
    let flushed = app.counters.flush(cx).await.map_err(|error| error.to_string())?;
    purged.and(sent.map_err(|error| error.to_string()))?;
    match flushed {
        Flushed { damaged: 0, .. } => Ok(to_value(flushed)),
        Flushed { keys, damaged, .. } => {
            Err(format!("stored {keys} keys, and threw away {damaged} damaged values"))
        }
    }
}

async fn prune(app: &'static App, cx: &Context) -> Result<Pruned, SqlError> {
    // The flush reports a Redis that is down, and old marks can wait for the next hour.
    let _ = app.counters.trim_marks(cx).await;
    metrics::prune(cx).await?;
    app.counters.prune(cx).await
}

/// Publishes the events that an outage left in D1, then restores, pushes and prunes the queues.
pub async fn maintain_queues(
    app: &'static App,
    cx: &Context,
    is_forced: bool,
) -> Result<Value, String> {
    #[derive(Serialize)]
    struct Report {
        published: usize,
        #[serde(flatten)]
        queues: weir_queue::Maintained,
    }
    let published = app.topics.publish_backlog(cx).await;
    let mut queues = app.queues.maintain(cx, is_forced).await;
    queues.errors.extend(published.as_ref().err().map(|error| format!("topics: {error}")));
    match published {
        Ok(published) if queues.errors.is_empty() => Ok(to_value(Report { published, queues })),
        _ => Err(queues.errors.join("; ")),
    }
}
