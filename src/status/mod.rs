//! Diagnosis: what is wrong with a deployment, and what to do about it.

mod d1;
mod redis;
mod secrets;
mod work;

use futures_util::future::{join, join_all};
use schemars::JsonSchema;
use serde::Serialize;

pub use d1::tables;

use weir_platform::Context;
use weir_queue::Depths;

use crate::app::App;

#[derive(Serialize, JsonSchema)]
pub struct Status {
    /// False if a finding is a failure.
    pub ok: bool,
    pub version: &'static str,
    pub findings: Vec<Finding>,
    pub limits: Vec<&'static str>,
    pub counters: Vec<&'static str>,
    pub rankings: Vec<&'static str>,
    pub caches: Vec<&'static str>,
    pub queue_names: Vec<&'static str>,
    /// Each queue's name and depths, if Redis told them.
    pub queues: Vec<(&'static str, Depths)>,
}

#[derive(Serialize, JsonSchema)]
pub struct Finding {
    pub check: String,
    pub level: Level,
    pub detail: String,
    /// What to do.
    #[serde(skip_serializing_if = "str::is_empty")]
    pub advice: &'static str,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Ok,
    /// The check could not tell.
    Unknown,
    Warn,
    Fail,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    fn add(&mut self, level: Level, check: &str, detail: &str, advice: &'static str) {
        let advice = if level == Level::Ok { "" } else { advice };
        self.0.push(Finding { check: check.into(), level, detail: detail.into(), advice });
    }

    fn ok(&mut self, check: &str, detail: &str) {
        self.add(Level::Ok, check, detail, "");
    }
}

/// Warns if `is_amiss`.
fn warn_if(is_amiss: bool) -> Level {
    if is_amiss { Level::Warn } else { Level::Ok }
}

pub async fn diagnose(app: &'static App, cx: &Context, is_on_loopback: bool) -> Status {
    let config = app.config;
    let (mut findings, mut of_d1) = (Findings::default(), Findings::default());
    join(redis::check_all(app, cx, &mut findings), d1::check(app, cx, &mut of_d1)).await;
    findings.0.append(&mut of_d1.0);
    let queues = queue_depths(app, cx).await;
    work::check_backlogs(app, cx, &queues, &mut findings).await;
    secrets::check(app, is_on_loopback, &mut findings);
    app.metrics.before_read(cx);
    Status {
        ok: findings.0.iter().all(|finding| finding.level != Level::Fail),
        version: env!("CARGO_PKG_VERSION"),
        findings: findings.0,
        limits: config.limits.names(),
        counters: config.counters.names(),
        rankings: config.rankings.names(),
        caches: config.caches.names(),
        queue_names: config.queues.names(),
        queues,
    }
}

/// In one trip. A queue that Redis does not answer for is left out.
pub async fn queue_depths(app: &'static App, cx: &Context) -> Vec<(&'static str, Depths)> {
    let queues: Vec<_> = app.queues.all().collect();
    let depths = join_all(queues.iter().map(|queue| queue.depths(cx))).await;
    let named = queues.iter().zip(depths);
    named.filter_map(|(queue, depths)| Some((queue.name, depths.ok()?))).collect()
}
