//! `/rankings` and `/snapshots`. The gateway's routes give the same responses.

use schemars::JsonSchema;
use weir_counter::Ranked;
use weir_platform::Context;
use weir_platform::http::{self, Body, Request, Response};
use weir_platform::time::{self, Millis, SECOND};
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
    ranking(call.app, &call.cx, &call.request, &call.name, 0).await
}

async fn get_snapshot(call: Call) -> Answer {
    snapshot(call.app, &call.cx, &call.request, &call.name, 0).await
}

/// What was found in the last `memory` is not looked for again.
pub async fn snapshot(
    app: &'static App,
    cx: &Context,
    request: &Request,
    name: &str,
    memory: Millis,
) -> Answer {
    let rule = app.config.snapshots.find(name)?;
    let found = app.snapshots.snapshot(cx, rule, memory).await;
    let response = match (&found.snapshot, &rule.fallback) {
        (Some(snapshot), _) => {
            let response = Response::new(200, Body::Bytes(snapshot.body.clone()))
                .with("content-type", &snapshot.content_type);
            with_validators(cx, request, response, snapshot, format!("\"{}\"", snapshot.digest))
        }
        (None, Some(fallback)) => {
            Response::text(200, http::guess_media_type(fallback), fallback.clone())
        }
        (None, None) => Problem::outage("cron has built no recent copy of this snapshot").into(),
    };
    Ok(marked(cx, response, "snapshot", found.is_degraded || found.snapshot.is_none()))
}

/// Like [`snapshot`].
pub async fn ranking(
    app: &'static App,
    cx: &Context,
    request: &Request,
    name: &str,
    memory: Millis,
) -> Answer {
    let found = app.snapshots.ranking(cx, app.config.rankings.find(name)?, memory).await;
    let (snapshot, degraded) = (found.snapshot.as_deref(), found.is_degraded);
    // The stored items are passed on as they are.
    let items = snapshot.map_or(&b"[]"[..], |snapshot| &snapshot.body);
    let items: &serde_json::value::RawValue =
        serde_json::from_slice(items).unwrap_or(serde_json::value::RawValue::NULL);
    let built_at = snapshot.map(|snapshot| time::to_rfc3339(snapshot.built_at));
    let mut response = Response::json(200, &RankingReply { items, built_at, degraded });
    if let Some(snapshot) = snapshot {
        let etag =
            format!("\"{}-{:x}-{}\"", snapshot.digest, snapshot.built_at, u8::from(degraded));
        response = with_validators(cx, request, response, snapshot, etag);
    }
    Ok(marked(cx, response, "ranking", degraded))
}

/// Adds `ETag` and `Age`, and answers 304 to a client that has this body.
fn with_validators(
    cx: &Context,
    request: &Request,
    response: Response,
    snapshot: &Snapshot,
    etag: String,
) -> Response {
    let client_has_it = request
        .header("if-none-match")
        .is_some_and(|field| http::matches_etag(&field, Some(&etag)));
    let age = cx.now().saturating_sub(snapshot.built_at) / SECOND;
    let response = if client_has_it { Response::new(304, Body::Empty) } else { response };
    response.with("etag", etag).with("age", age.to_string())
}

fn marked(cx: &Context, response: Response, kind: &'static str, is_degraded: bool) -> Response {
    if is_degraded {
        cx.record("degraded", kind, 1);
    }
    response.degraded_if(is_degraded)
}
