//! Each job's last run, in D1.

use serde::Deserialize;

use super::job::Job;
use crate::config::Config;
use weir_platform::Context;
use weir_platform::sql::{SqlError, Statement};
use weir_platform::time::Millis;

const ALL: &str = "SELECT * FROM cron_jobs";
const UNFINISHED: &str = "did not finish; the platform may have ended the run";

// A start from before `?5` has outlived its lease with no record, so it counts as a failed run.
const START: &str = "
    INSERT INTO cron_jobs (name, started_at) VALUES (?1, ?2)
    ON CONFLICT DO UPDATE SET
      started_at = ?2, ran_at = iif(started_at < ?5, started_at, ran_at),
      error = iif(started_at < ?5, ?4, error),
      failing_since = coalesce(failing_since, iif(started_at < ?5, started_at, NULL))
    WHERE ran_at <= ?3 AND (started_at IS NULL OR started_at < ?5)";

// A run that ends late does not replace one that started after it.
const RECORD: &str = "
    INSERT INTO cron_jobs (name, ran_at, duration_ms, error, succeeded_at, failing_since)
    VALUES (?1, ?2, ?3, ?4, iif(?4 IS NULL, ?2, NULL), iif(?4 IS NULL, NULL, ?2))
    ON CONFLICT DO UPDATE SET
      ran_at = excluded.ran_at, duration_ms = excluded.duration_ms, error = excluded.error,
      started_at = iif(started_at > ?2, started_at, NULL),
      succeeded_at = coalesce(excluded.succeeded_at, succeeded_at),
      failing_since = iif(?4 IS NULL, NULL, coalesce(failing_since, ?2))
    WHERE excluded.ran_at >= ran_at";

#[derive(Clone, Debug, Default, Deserialize)]
pub struct LastRun {
    /// `flush`, `ranking:<name>`, `prune`, `snapshot:<name>` or `queues`.
    pub name: String,
    /// When it started.
    pub ran_at: Millis,
    pub duration_ms: Millis,
    pub error: Option<String>,
    /// When the last run without an error started.
    pub succeeded_at: Option<Millis>,
    /// When the first of an unbroken series of failed runs started.
    pub failing_since: Option<Millis>,
    /// Of a run that has not been recorded.
    pub(super) started_at: Option<Millis>,
}

impl LastRun {
    pub(super) fn is_unfinished(&self) -> bool {
        self.error.as_deref() == Some(UNFINISHED)
    }
}

/// Of the config's jobs that have run, in order of name. Costs one query.
pub async fn last_runs(config: &'static Config, cx: &Context) -> Result<Vec<LastRun>, SqlError> {
    let jobs = Job::all(config);
    let mut runs: Vec<LastRun> = cx.sql(Statement::new(ALL)).await?.decode()?;
    runs.retain_mut(|run| {
        let Some(job) = jobs.iter().find(|job| job.name() == run.name) else { return false };
        // Until its lease ends, the job may still be running.
        if let Some(at) = run.started_at.filter(|at| at + job.lease().unwrap_or(0) < cx.now()) {
            (run.ran_at, run.error) = (at, Some(UNFINISHED.into()));
            run.failing_since.get_or_insert(at);
        }
        run.ran_at > 0
    });
    Ok(runs)
}

/// Notes that a job is starting. False if it is under way, or has run later than `seen`.
pub(super) async fn start(cx: &Context, job: Job, seen: Millis) -> Result<bool, SqlError> {
    let statement =
        Statement::new(START).bind(job.name()).bind(cx.now()).bind(seen).bind(UNFINISHED);
    let statement = statement.bind(cx.now() - job.lease().unwrap_or(0));
    Ok(cx.sql(statement).await?.changes > 0)
}

pub(super) async fn record(
    cx: &Context,
    name: &str,
    ran_at: Millis,
    duration_ms: Millis,
    error: Option<&str>,
) -> Result<(), SqlError> {
    let statement = Statement::new(RECORD).bind(name).bind(ran_at).bind(duration_ms).bind(error);
    cx.sql(statement).await.map(drop)
}
