//! The heavy work, which only cron does. Each build gives what cron reports, or why it failed.

use serde_json::{Value, json};
use weir_counter::{Audience, Scoring};
use weir_platform::config::Named;
use weir_platform::host::FetchError;
use weir_platform::http::{BodyError, HeaderMap, HeadersExt, Outgoing};
use weir_platform::time::Millis;
use weir_platform::{Context, json};

use crate::config::{RankingRule, SnapshotRule};
use crate::store::Place;
use crate::{Snapshot, Snapshots};

/// In base64 it still fits a row of D1.
const MAX_SNAPSHOT_BYTES: usize = 1 << 20;

impl Snapshots {
    pub async fn build_ranking(
        &'static self,
        cx: &Context,
        ranking: Named<RankingRule>,
    ) -> Result<Value, String> {
        let scoring = match (ranking.window.0, ranking.half_life) {
            (None, _) => Scoring::AllTime,
            (Some(window), None) => Scoring::Window(window),
            (Some(window), Some(half_life)) => Scoring::Trending { window, half_life },
        };
        let (counter, built_at) =
            (self.counters.find(&ranking.counter).map_err(|error| error.0)?, cx.now());
        let top = async |audience| {
            counter.top(cx, scoring, ranking.top, audience).await.map_err(|error| error.to_string())
        };
        let items = top(Audience::KeyHolder).await?;
        let mut lists = json::to_string(&items);
        if items.iter().any(|item| item.is_private == 1) {
            lists.extend(["\n", &json::to_string(&top(Audience::Anyone).await?)]);
        }
        let snapshot =
            Snapshot::new(to_fence(built_at), built_at, "application/json", lists.as_bytes());
        self.store.put(cx, &Place::of_ranking(ranking), snapshot).await?;
        Ok(json!({ "items": items.len() }))
    }

    pub async fn build_snapshot(
        &'static self,
        cx: &Context,
        rule: Named<SnapshotRule>,
    ) -> Result<Value, String> {
        let fetched = cx.within(rule.timeout.millis(), self.fetch(cx, &rule)).await;
        let (fetched, place) =
            (fetched.unwrap_or_else(|| Err(too_slow(&rule))), Place::of_snapshot(rule));
        // With a longer `keep`, a snapshot's age alone tells when it ends.
        if fetched.is_err()
            && rule.keep() < rule.overdue_after()
            && let Some(last) =
                self.store.find(cx, &place).await.snapshot.filter(|last| !last.is_outdated)
        {
            // With the same fence, it replaces that snapshot and no later one.
            let marked = Snapshot { is_outdated: true, ..Snapshot::clone(&last) };
            let _ = self.store.put(cx, &place, marked).await;
        }
        let snapshot = fetched?;
        let bytes = snapshot.body.len();
        self.store.put(cx, &place, snapshot).await?;
        Ok(json!({ "bytes": bytes }))
    }

    async fn fetch(&self, cx: &Context, rule: &SnapshotRule) -> Result<Snapshot, String> {
        let fence = to_fence(cx.now());
        let request = Outgoing {
            method: "GET",
            url: rule.url.clone(),
            headers: HeaderMap::from_lines([("user-agent", "Weir-Snapshot")]),
            timeout: rule.timeout.millis(),
            ..Outgoing::default()
        };
        let reply = self.origin.fetch(cx, request).await.map_err(|error| match error {
            FetchError::TimedOut => too_slow(rule),
            _ => format!("the origin {error}"),
        })?;
        if reply.status() != 200 {
            return Err(format!("the origin answered {}, not 200", reply.status()));
        }
        let body = reply.read(MAX_SNAPSHOT_BYTES).await.map_err(|error| match error {
            BodyError::TooLarge => format!("the reply is over {MAX_SNAPSHOT_BYTES} bytes"),
            BodyError::Broken => "the reply ended early".into(),
        })?;
        let content_type = reply.header("content-type");
        Ok(Snapshot::new(
            fence,
            cx.now(),
            content_type.as_deref().unwrap_or("application/octet-stream"),
            &body,
        ))
    }
}

/// A build's fence is its start in microseconds.
fn to_fence(started_at: Millis) -> u64 {
    started_at * 1000
}

fn too_slow(rule: &SnapshotRule) -> String {
    format!("the origin's reply took more than {}", rule.timeout)
}
