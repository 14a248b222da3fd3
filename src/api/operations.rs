//! The calls for running Weir: cron, metrics, diagnosis, and the API's own description.

use schemars::JsonSchema;
use serde::Serialize;
use weir_platform::http::Response;

use super::{Answer, Call, Endpoint, endpoint, ok};
use crate::cron::{self, JobReport, JobStatus, Which};
use crate::metrics::history::{self, History};
use crate::metrics::prometheus;
use crate::status::{self, Status};

pub const ENDPOINTS: &[Endpoint] = &[
    endpoint!(POST "/cron", Admin, "runCron", run_cron).describe(|op| {
        op.reply::<CronReply>(200, "Every job's report").reply::<CronReply>(500, "A job failed")
    }),
    endpoint!(GET "/metrics", Admin, "getMetrics", metrics)
        .describe(|op| op.raw_reply("For Prometheus", "text/plain")),
    endpoint!(GET "/metrics/history", Admin, "getHistory", metrics_history)
        .describe(|op| op.reply::<History>(200, "Metrics by the hour")),
    endpoint!(GET "/health", Open, "getHealth", health)
        .describe(|op| op.reply::<Health>(200, "Alive")),
    endpoint!(GET "/status", Admin, "getStatus", diagnose)
        .describe(|op| op.reply::<Status>(200, "Diagnosis")),
    endpoint!(GET "/openapi.json", Open, "getOpenApi", openapi).describe(|op| {
        op.reply::<serde_json::Map<String, serde_json::Value>>(200, "This document")
    }),
];

/// The status is 200, or 500 if a job failed.
#[derive(Serialize, JsonSchema)]
struct CronReply {
    /// False if a job failed.
    ok: bool,
    /// In the order that they ran.
    jobs: Vec<JobReport>,
}

#[derive(Serialize, JsonSchema)]
struct Health {
    ok: bool,
}

async fn run_cron(call: Call) -> Answer {
    let jobs = cron::run(call.app, &call.cx, Which::All).await;
    let ok = jobs.iter().all(|job| job.status != JobStatus::Failed);
    Ok(Response::json(if ok { 200 } else { 500 }, &CronReply { ok, jobs }))
}

async fn metrics(call: Call) -> Answer {
    call.app.metrics.before_read(&call.cx);
    let (text, is_degraded) = prometheus::text(call.app, &call.cx).await;
    Ok(Response::text(200, "text/plain; version=0.0.4; charset=utf-8", text)
        .degraded_if(is_degraded))
}

async fn metrics_history(call: Call) -> Answer {
    call.app.metrics.before_read(&call.cx);
    ok(&history::read(call.app, &call.cx).await?)
}

async fn health(_: Call) -> Answer {
    ok(&Health { ok: true })
}

async fn diagnose(call: Call) -> Answer {
    ok(&status::diagnose(call.app, &call.cx, call.request.is_on_loopback()).await)
}

async fn openapi(_: Call) -> Answer {
    Ok(Response::text(200, "application/json", include_str!("../../docs/openapi.json").into()))
}
