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
use weir_platform::Context;
use weir_platform::time::Millis;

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
    app.metrics.before_read(cx);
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
        app.caches.relieve_if_was_full(&cx.afresh().leaving(reserve)).await;
    }
    app.metrics.send(cx).await;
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
    /// The note of a job's start in D1 is its lease. It also fails if an overlapping run has done
    /// the job since this one looked.
    async fn take(self) -> JobReport {
        if self.job.lease().is_none() {
            return self.work().await;
        }
        let (cx, is_forced) = (&self.cx, self.which == Which::All);
        let seen = if is_forced { END_OF_TIME } else { self.ran_at };
        let is_due = match history::start(cx, self.job, seen).await {
            Ok(has_started) => has_started,
            Err(_) if is_forced => true,
            Err(_) => {
                self.job.is_due(self.job.last_run_by_result(self.app, cx).await.as_ref(), cx.now())
            }
        };
        if is_due { self.work().await } else { self.skip(JobStatus::Busy) }
    }

    async fn work(&self) -> JobReport {
        let (cx, started) = (&self.cx, self.cx.now());
        let (result, mut error) = match self.job.run(self.app, cx, self.which).await {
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
