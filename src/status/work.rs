//! Whether cron runs, and whether work is piling up.

use super::{Findings, Level, warn_if};
use crate::app::App;
use crate::config::Config;
use crate::cron::{self, LastRun};
use weir_platform::Context;
use weir_platform::config::Span;
use weir_platform::time::{HOUR, MINUTE, Millis, SECOND};
use weir_queue::Depths;

/// Triggers come late now and then, and a crowded run defers jobs.
const GRACE: Millis = 5 * MINUTE;
/// Well before the buffer refuses new keys.
const MANY_KEYS: u64 = 250_000;
const MANY_BYTES: u64 = 16 << 20;
const LONG_WAIT: Millis = 15 * MINUTE;

const NOT_RUNNING: &str = "Check that wrangler.toml has the cron trigger `* * * * *`. \
    A new trigger can take 15 minutes to start.";

/// To the second, or from two minutes on to the minute.
fn roughly(span: Millis) -> Span {
    Span(span - span % if span < 2 * MINUTE { SECOND } else { MINUTE })
}

fn interval(config: &Config, job: &str) -> Millis {
    let every = match job.split_once(':') {
        Some(("ranking", name)) => config.rankings.get(name).map(|rule| rule.every),
        Some((_, name)) => config.snapshots.get(name).map(|rule| rule.every),
        None => (job == "prune").then_some(Span(HOUR)),
    };
    every.map_or(MINUTE, Span::millis)
}

pub fn check_cron(
    config: &'static Config,
    cx: &Context,
    runs: &[LastRun],
    findings: &mut Findings,
) {
    for job in cron::job_names(config) {
        let check = ["cron:", &job].concat();
        let Some(run) = runs.iter().find(|run| run.name == job) else {
            findings.add(Level::Warn, &check, "has never run", NOT_RUNNING);
            continue;
        };
        let age = cx.now().saturating_sub(run.ran_at);
        let ago = roughly(age.max(SECOND));
        if age > interval(config, &job) + GRACE {
            findings.add(Level::Fail, &check, &format!("has not run for {ago}"), NOT_RUNNING);
        } else if let Some(error) = &run.error {
            let advice = "Mend the cause. Cron tries again by itself, or at once after POST /cron.";
            findings.add(Level::Fail, &check, &format!("failed {ago} ago: {error}"), advice);
        } else {
            findings.ok(&check, &format!("ran {ago} ago, in {} ms", run.duration_ms));
        }
    }
}

pub async fn check_backlogs(
    app: &App,
    cx: &Context,
    queues: &[(&str, Depths)],
    findings: &mut Findings,
) {
    if let Ok(backlog) = app.counters.backlog(cx).await {
        let level = warn_if(backlog.keys >= MANY_KEYS || backlog.bytes >= MANY_BYTES);
        let detail = format!("keys that wait for a flush: {}", backlog.keys);
        let advice = "Check the flush job. On the paid plan, set workers_plan = \"paid\".";
        findings.add(level, "counters", &detail, advice);
    }
    for (name, Depths { ready, delayed, leased, blocked, dead, oldest_age_ms }) in queues {
        let mut detail = format!("{ready} ready, {delayed} delayed, {leased} leased, {dead} dead");
        let jobs = ready + delayed + leased + blocked + dead;
        let room = app.config.queues.get(*name).map_or(u64::MAX, |queue| queue.max_jobs);
        let (level, advice) = if jobs >= room {
            detail += "; it is full";
            (Level::Fail, "Add consumers, delete dead letters, or raise `max_jobs`.")
        } else if *oldest_age_ms >= LONG_WAIT {
            detail += &format!("; the first has waited {}", roughly(*oldest_age_ms));
            (Level::Warn, "Check that its consumers run, or add more.")
        } else {
            (warn_if(*dead > 0), "Read the dead letters' errors, then redrive or delete them.")
        };
        findings.add(level, &["queue:", name].concat(), &detail, advice);
    }
}
