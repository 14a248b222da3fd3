//! `/rankings` and `/snapshots`. The gateway's routes give the same responses.

use schemars::JsonSchema;
use weir_counter::{Audience, Ranked};
use weir_platform::Context;
use weir_platform::http::{self, Body, Request, Response};
use weir_platform::time::{self, SECOND};
use weir_snapshot::Snapshot;

use super::{Answer, Call, Endpoint, endpoint};
use crate::app::App;
use crate::problem::Problem;

pub const ENDPOINTS: &[Endpoint] = &[
    endpoint!(GET "/rankings/{name}", Api, "getRanking", get_ranking)
        .describe(|op| op.reply::<RankingReply>(200, "The last build")),
    endpoint!(GET "/snapshots/{name}", Api, "getSnapshot", get_snapshot).describe(|op| {
        op.raw_reply(
            "The last good copy, with Age and the origin's media type",
            "application/octet-stream",
        )
    }),
];

#[derive(serde::Serialize, JsonSchema)]
pub struct RankingReply<Items = Vec<Ranked>> {
    /// Highest score first. Ties are in order of key, bytewise.
    pub items: Items,
    /// Null before the first build.
    #[schemars(extend("format" = "date-time"))]
    pub built_at: Option<String>,
    /// True when this is the last good copy, because Redis is down or lacks it.
    pub degraded: bool,
}

async fn get_ranking(call: Call) -> Answer {
    Ok(unless_modified(
        &call.request,
        ranking(call.app, &call.cx, &call.name, Audience::KeyHolder).await?,
    ))
}

async fn get_snapshot(call: Call) -> Answer {
    Ok(unless_modified(&call.request, snapshot(call.app, &call.cx, &call.name).await?))
}

pub async fn snapshot(app: &'static App, cx: &Context, name: &str) -> Answer {
    let rule = app.config.snapshots.find(name)?;
    let found = app.snapshots.snapshot(cx, rule).await;
    let response = match (&found.snapshot, &rule.fallback) {
        (Some(snapshot), _) => {
            let response = Response::new(200, Body::Bytes(snapshot.body.clone()))
                .with("content-type", &snapshot.content_type);
            with_validators(cx, response, snapshot, format!("\"{}\"", snapshot.digest))
        }
        (None, Some(fallback)) => {
            Response::text(200, http::guess_media_type(fallback), fallback.clone())
        }
        (None, None) => Problem::outage("cron has built no recent copy of this snapshot").into(),
    };
    Ok(marked(cx, response, "snapshot", found.is_degraded || found.snapshot.is_none()))
}

pub async fn ranking(app: &'static App, cx: &Context, name: &str, audience: Audience) -> Answer {
    let found = app.snapshots.ranking(cx, app.config.rankings.find(name)?).await;
    let (snapshot, degraded) = (found.snapshot.as_deref(), found.is_degraded);
    // The stored items are passed on as they are.
    let items = snapshot.map_or(&b"[]"[..], |snapshot| snapshot.items_for(audience));
    let items: &serde_json::value::RawValue =
        serde_json::from_slice(items).unwrap_or(serde_json::value::RawValue::NULL);
    let built_at = snapshot.map(|snapshot| time::to_rfc3339(snapshot.built_at));
    let mut response = Response::json(200, &RankingReply { items, built_at, degraded });
    if let Some(snapshot) = snapshot {
        let etag =
            format!("\"{}-{:x}-{}\"", snapshot.digest, snapshot.built_at, u8::from(degraded));
        response = with_validators(cx, response, snapshot, etag);
    }
    Ok(marked(cx, response, "ranking", degraded))
}

fn with_validators(
    cx: &Context,
    response: Response,
    snapshot: &Snapshot,
    etag: String,
) -> Response {
    let age = cx.now().saturating_sub(snapshot.built_at) / SECOND;
    response.with("etag", etag).with("age", age.to_string())
}

/// Answers 304 to a client that has this body.
pub fn unless_modified(request: &Request, mut response: Response) -> Response {
    let etag = response.headers.get("etag").and_then(|etag| etag.to_str().ok());
    let held = etag.and_then(|_| request.header("if-none-match"));
    if !held.is_some_and(|held| http::matches_etag(&held, etag)) {
        return response;
    }
    response.headers.remove("content-type");
    Response { headers: response.headers, ..Response::new(304, Body::Empty) }
}

fn marked(cx: &Context, response: Response, kind: &'static str, is_degraded: bool) -> Response {
    if is_degraded {
        cx.record("degraded", kind, 1);
    }
    response.degraded_if(is_degraded)
}
