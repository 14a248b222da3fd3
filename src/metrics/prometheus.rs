//! The figures in Prometheus's text format. Labels are names from the config, which need no escapes.

use std::fmt::{Display, Write};

use weir_platform::Context;
use weir_platform::time::SECOND;

use crate::app::App;
use crate::{cron, status};

#[derive(Default)]
struct Page {
    text: String,
    family: String,
}

impl Page {
    /// A family's samples must follow one another.
    fn sample(&mut self, name: &str, help: &str, labels: &str, value: &dyn Display) {
        if self.family != name {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            let _ = write!(self.text, "# HELP weir_{name} {help}\n# TYPE weir_{name} {kind}\n");
            self.family = name.into();
        }
        let _ = writeln!(self.text, "weir_{name}{labels} {value}");
    }
}

fn label(kind: &str, name: &str) -> String {
    if kind.is_empty() { String::new() } else { ["{", kind, "=\"", name, "\"}"].concat() }
}

/// The page, and whether part of it is missing.
pub async fn text(app: &'static App, cx: &Context) -> (String, bool) {
    let mut page = Page::default();
    let figures = super::figures(app.config);
    // Totals without the buffer would be lower than before, which Prometheus takes for a restart.
    let totals = super::totals(app, cx, &figures).await.ok().filter(|totals| !totals.degraded);
    for (figure, total) in figures.iter().zip(totals.iter().flat_map(|totals| &totals.values)) {
        let [name, kind, help] = figure.metric;
        page.sample(&[name, "_total"].concat(), help, &label(kind, figure.label), total);
    }

    let queues = status::queue_depths(app, cx).await;
    for (name, depths) in &queues {
        for (state, jobs) in [
            ("ready", depths.ready),
            ("delayed", depths.delayed),
            ("leased", depths.leased),
            ("blocked", depths.blocked),
            ("dead", depths.dead),
        ] {
            let labels = ["{queue=\"", name, "\",state=\"", state, "\"}"].concat();
            page.sample("queue_jobs", "Jobs, by stage.", &labels, &jobs);
        }
    }
    for (name, depths) in &queues {
        let (help, age) = ("How long the first job has been due.", depths.oldest_age_ms / SECOND);
        page.sample("queue_oldest_age_seconds", help, &label("queue", name), &age);
    }

    let backlog = app.counters.backlog(cx).await;
    if let Ok(backlog) = &backlog {
        page.sample("counter_backlog_keys", "Keys that wait for a flush.", "", &backlog.keys);
    }
    let runs = cron::last_runs(app.config, cx).await;
    for run in runs.iter().flatten() {
        let (name, help) = ("cron_success_timestamp_seconds", "A job's last good run, or 0.");
        let at = run.succeeded_at.unwrap_or_default() / SECOND;
        page.sample(name, help, &label("task", &run.name), &at);
    }
    page.sample("redis_up", "Whether Redis answered.", "", &u8::from(backlog.is_ok()));
    page.sample("d1_up", "Whether D1 answered.", "", &u8::from(runs.is_ok()));
    (page.text, totals.is_none() || backlog.is_err() || runs.is_err())
}
