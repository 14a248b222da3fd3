//! Purges the pages that a POST, PUT, DELETE or the like has changed (RFC 9111, section 4.4).

use weir_cache::Cache;
use weir_cache::page::url::resolve;
use weir_cache::purge::{Announcement, MissedPurge, PurgeRequest};
use weir_platform::Context;
use weir_platform::http::{Body, Request, Response};
use weir_platform::path::split_target;
use weir_platform::time::{Millis, SECOND};

use super::route;
use crate::app::App;

/// Together under the 30 s that background work may take.
const RETRY_PAUSES: [Millis; 3] = [SECOND, 5 * SECOND, 15 * SECOND];
/// Cron purges a path and then removes it from the outbox. A page that changed this long before
/// its path was saved is covered by that purge, even if the save comes between the two.
const SAVE_AFTER: Millis = 5 * SECOND;
/// A purge, its announcement, and its removal from the outbox.
const CALLS_PER_MISSED_PURGE: u32 = 6;

/// Sees every gateway response, matched or not, so it must be free for safe methods.
pub async fn after(
    app: &'static App,
    cx: &Context,
    request: &Request,
    response: Response,
) -> Response {
    let is_safe = matches!(request.method(), "GET" | "HEAD" | "OPTIONS" | "TRACE");
    if is_safe || !(200..400).contains(&response.status) || app.config.caches.is_empty() {
        return response;
    }
    Box::pin(invalidate(app, cx, request, response)).await
}

async fn invalidate(
    app: &'static App,
    cx: &Context,
    request: &Request,
    response: Response,
) -> Response {
    let Body::Relayed(upstream) = &response.body else { return response };
    let named =
        ["location", "content-location"].map(|name| resolve(request, &upstream.header(name)?));
    let mut targets = vec![request.path_and_query().to_owned()];
    for target in named.into_iter().flatten() {
        if !targets.contains(&target) {
            targets.push(target);
        }
    }
    let mut is_degraded = false;
    for target in targets {
        let Some(cache) = cache_of(app, request, &target) else { continue };
        // Anyone can send a POST, and a purge makes every isolate check its pages again.
        if cache.may_hold_page(cx, request, &target).await
            && !purge_page(app, cx, cache, &target).await
        {
            is_degraded = true;
            cx.spawn(retry(app, cx.clone(), cache, target));
        }
    }
    response.degraded_if(is_degraded)
}

/// Returns whether the purge holds.
async fn purge_page(app: &'static App, cx: &Context, cache: Cache, target: &str) -> bool {
    let exact = PurgeRequest { keys: vec![target.into()], ..Default::default() };
    let holds = cache.purge(cx, &exact).await.is_ok();
    if holds {
        // A visitor's query may hold a secret.
        let paths = vec![split_target(target).0.into()];
        let purge = &PurgeRequest { paths, ..Default::default() };
        let _ = app.topics.announce_purge(cx, &Announcement { cache: cache.name, purge }).await;
    }
    holds
}

/// The origin has made the change, so the client cannot be asked to repeat it.
async fn retry(app: &'static App, cx: Context, cache: Cache, target: String) {
    let (changed_at, path) = (cx.now(), split_target(&target).0);
    for pause in RETRY_PAUSES {
        cx.sleep(pause).await;
        if purge_page(app, &cx.afresh(), cache, &target).await
            || (cx.now() >= changed_at + SAVE_AFTER && cache.purge_later(&cx, path).await.is_ok())
        {
            return;
        }
    }
    let detail =
        format_args!("a changed page may stay in the cache {:?} until it expires", cache.name);
    cx.warn("cache_invalidation_lost", detail);
}

/// Cron's part: makes the purges that were left to it.
pub async fn make_missed_purges(app: &'static App, cx: &Context) -> Result<(), String> {
    if !app.config.routes.iter().any(|route| route.cache.is_some()) {
        return Ok(());
    }
    for missed in MissedPurge::list(cx).await.map_err(|error| error.to_string())? {
        if !cx.can_afford(CALLS_PER_MISSED_PURGE) {
            break;
        }
        let (cache, purge) = (app.caches.find(&missed.cache).ok(), &missed.request());
        if let Some(cache) = cache {
            cache.purge(cx, purge).await.map_err(|error| error.to_string())?;
        }
        missed.remove(cx).await.map_err(|error| error.to_string())?;
        if let Some(cache) = cache {
            let _ = app.topics.announce_purge(cx, &Announcement { cache: cache.name, purge }).await;
        }
    }
    Ok(())
}

fn cache_of(app: &'static App, request: &Request, target: &str) -> Option<Cache> {
    let matched = route::find(app.config, "GET", request.host_name(), target).served?;
    app.caches.find(matched.route.cache.as_deref()?).ok()
}
