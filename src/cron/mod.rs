//! The schedule. Every run flushes counters and then does whatever else is due.
//!
//! `job` says what there is to do, and `history` remembers how each job last went.

pub mod history;
mod job;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

pub use self::history::{LastRun, last_runs};
pub use self::job::maintain_queues;
use self::job::{Job, Stage};
use crate::app::App;
use crate::config::Config;
use weir_lock::Acquired;
use weir_platform::Context;
use weir_platform::time::Millis;
use weir_redis::RedisError;

/// Later than any run, and still exact as a number in D1.
const END_OF_TIME: Millis = 1 << 52;

/// How one job went in one run.
#[derive(Debug, Serialize, JsonSchema)]
pub struct JobReport {
    /// `flush`, `ranking:<name>`, `prune`, `snapshot:<name>` or `queues`.
    pub name: String,
    pub status: JobStatus,
    pub duration_ms: Millis,
    /// What it did, in figures of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobStatus {
    Ok,
    Failed,
    /// Another run is doing it, or has just done it.
    Busy,
    /// This invocation may make no more calls. The job goes first in the next run.
    Deferred,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Which {
    Due,
    All,
}

/// The cron trigger. An error marks the run as failed.
pub async fn tick(app: &'static App, cx: &Context) -> Result<(), String> {
    let reports = run(app, cx, Which::Due).await;
    let describe = |job: JobReport| Some(format!("{}: {}", job.name, job.error?));
    let failures: Vec<_> = reports.into_iter().filter_map(describe).collect();
    if failures.is_empty() { Ok(()) } else { Err(failures.join("; ")) }
}

/// Every job that the config calls for.
pub fn job_names(config: &'static Config) -> Vec<String> {
    Job::all(config).into_iter().map(Job::name).collect()
}

/// A job that fails does not stop the others.
pub async fn run(app: &'static App, cx: &Context, which: Which) -> Vec<JobReport> {
    let cx = &cx.patient();
    app.metrics.before_cron(cx);
    // Without D1 nothing is known to be done, so everything is tried.
    let history = last_runs(app.config, cx).await.unwrap_or_default();
    let now = cx.now();
    let mut jobs = Vec::new();
    for job in Job::all(app.config) {
        let name = job.name();
        let last = history.iter().find(|last| last.name == name);
        if which == Which::All || job.is_due(last, now) {
            // The stalest goes first, so that a run with too much to do starves nothing.
            let is_suspect = last.is_some_and(LastRun::is_unfinished);
            let stage = if is_suspect { Stage::Unfinished } else { job.stage() };
            let place = (stage, last.map_or(0, |last| last.ran_at));
            let at = jobs.partition_point(|(held, _, _)| *held <= place);
            jobs.insert(at, (place, job, name));
        }
    }
    let mut reports = Vec::new();
    while !jobs.is_empty() {
        let ((stage, ran_at), job, name) = jobs.remove(0);
        let has_queues = jobs.iter().any(|(_, later, _)| matches!(later, Job::Queues));
        if stage == Stage::Builds && has_queues && !cx.can_afford(job.calls() + Job::Queues.calls())
        {
            let at = jobs.partition_point(|((held, _), _, _)| *held <= Stage::Leftover);
            jobs.insert(at, ((Stage::Leftover, ran_at), job, name));
            continue;
        }
        let needed: u32 = jobs.iter().map(|(_, job, _)| job.calls()).sum();
        // Work that grows with its backlog leaves the later jobs what they need, up to half.
        let reserve = needed.min(cx.calls_left() / 2);
        let turn = Turn { app, cx: cx.afresh().leaving(reserve), job, name, which, ran_at };
        reports.push(match cx.can_afford(job.calls()) {
            true => turn.take().await,
            false => turn.skip(JobStatus::Deferred),
        });
    }
    reports
}

/// One job's turn in a run.
struct Turn {
    app: &'static App,
    cx: Context,
    job: Job,
    name: String,
    which: Which,
    /// Of its last run, as this one found it.
    ran_at: Millis,
}

impl Turn {
    async fn take(self) -> JobReport {
        let cx = &self.cx;
        let Some(lease_ms) = self.job.lease() else { return self.work(0).await };
        let owner = cx.unique_id();
        let acquired = self.app.cron_leases.acquire(cx, &self.name, &owner, lease_ms).await;
        let fence = match &acquired {
            Ok(Acquired::Held(lease)) => lease.fence,
            Ok(Acquired::Busy(_)) => return self.skip(JobStatus::Busy),
            // Readers need a fresh copy in D1 all the more. A fence is a time in microseconds,
            // so this one takes its place among those that Redis gives.
            Err(_) => cx.now() * 1000,
        };
        let report = self.work_if_due(fence).await;
        // A lease that is not released runs out before the next run.
        if matches!(acquired, Ok(_) | Err(RedisError::MayHaveRun(_))) {
            let _ = self.app.cron_leases.release(&cx.afresh(), &self.name, &owner).await;
        }
        report
    }

    /// An overlapping run may have done the job, and released it, since this one looked.
    async fn work_if_due(&self, fence: u64) -> JobReport {
        let (cx, is_forced) = (&self.cx, self.which == Which::All);
        let seen = if is_forced { END_OF_TIME } else { self.ran_at };
        let is_due = match history::start(cx, self.job, seen).await {
            Ok(has_started) => has_started,
            Err(_) if is_forced => true,
            Err(_) => {
                self.job.is_due(self.job.last_run_by_result(self.app, cx).await.as_ref(), cx.now())
            }
        };
        if is_due { self.work(fence).await } else { self.skip(JobStatus::Busy) }
    }

    async fn work(&self, fence: u64) -> JobReport {
        let (cx, started) = (&self.cx, self.cx.now());
        let (result, mut error) = match self.job.run(self.app, cx, self.which, fence).await {
            Ok(result) => (Some(result), None),
            Err(error) => (None, Some(error)),
        };
        let duration_ms = cx.now().saturating_sub(started);
        let recorded =
            history::record(cx, &self.name, started, duration_ms, error.as_deref()).await;
        error = error.or(recorded.err().map(|error| format!("done, but not recorded: {error}")));
        if let Some(error) = &error {
            cx.warn("cron_failed", format_args!("{}: {error}", self.name));
        }
        let status = if error.is_some() { JobStatus::Failed } else { JobStatus::Ok };
        JobReport { name: self.name.clone(), status, duration_ms, result, error }
    }

    fn skip(&self, status: JobStatus) -> JobReport {
        JobReport { name: self.name.clone(), status, duration_ms: 0, result: None, error: None }
    }
}
