//! Pages in the data centre's Cache API, which its isolates share.
//!
//! A page from there goes into memory, and is trusted like any other: only once Redis vouches for
//! it, which Redis does without sending it. So it does no harm if the Cache API loses a page,
//! keeps an old one, or stores nothing.

use std::rc::Rc;

use serde::{Deserialize, Serialize};
use weir_platform::time::{Millis, SECOND};
use weir_platform::{Context, json};

use crate::memory::{CachedPage, Moment, Source};
use crate::page::Page;
use crate::store::{self, Id, Stamp};
use crate::{Cache, names};

/// A longer body is kept apart, so that it can take its share of memory before it is read.
const MAX_INLINE_BYTES: usize = 64 << 10;

const TIME_TO_PUT: Millis = 10 * SECOND;

/// The first line of a stored page. The body follows it.
#[derive(Serialize, Deserialize)]
struct Label<P> {
    id: Id,
    fresh_until: Millis,
    stamp: Stamp,
    length: usize,
    page: P,
}

/// With a `memory` above the default, isolates also share what Redis last said, so that a fresh
/// one need not ask. At the default, a fresh isolate sees every purge at once.
pub fn shares_stamp(cache: Cache) -> bool {
    cache.memory.millis() > SECOND
}

/// Offers the latest stamp to other isolates, if theirs is another or is getting old.
pub fn share_stamp(cx: &Context, cache: Cache) {
    if !shares_stamp(cache) {
        return;
    }
    let latest = cache.shared.memory.update_known(cache, |known| {
        let (latest, (stamp, checked_at)) = ((known.stamp, known.checked.at), known.at_edge);
        let is_due = stamp != latest.0 || latest.1 >= checked_at + cache.memory.millis() / 4;
        if is_due {
            known.at_edge = latest;
        }
        is_due.then_some(latest)
    });
    if let Some(latest) = latest {
        let (edge, background) = (cache.shared.edge, cx.clone());
        let (value, ttl) = (json::to_string(&latest).into_bytes(), cache.memory.millis());
        cx.spawn(async move { edge.put(&background, &["stamp", cache.name], value, ttl).await });
    }
}

pub async fn fetch_stamp(cx: &Context, cache: Cache) -> Option<()> {
    let bytes = cache.shared.edge.get(cx, &["stamp", cache.name]).await?;
    let (stamp, at): (Stamp, Millis) = serde_json::from_slice(&bytes).ok()?;
    let memory = &cache.shared.memory;
    memory.learn(cache, stamp, Moment { at: at.min(cx.now()), order: 0 }, 0);
    memory.update_known(cache, |known| known.at_edge = (stamp, at));
    Some(())
}

pub fn share_page(cx: &Context, cache: Cache, key: &str, cached: CachedPage) {
    let (edge, slot, background) = (cache.shared.edge, names::page_slot(&cache, key), cx.clone());
    cx.spawn(async move {
        let (cx, CachedPage { page, id, fresh_until, stamp, .. }) = (&background, cached);
        let (length, ttl) = (page.body.len(), page.policy.ends_at.saturating_sub(cx.now()));
        let label = Label { id, fresh_until, stamp, length, page: &*page };
        let mut value = (json::to_string(&label) + "\n").into_bytes();
        if length <= MAX_INLINE_BYTES {
            value.extend(&*page.body);
        } else {
            // Waiting for room would keep the page in memory, so it is left for a later read to share.
            let Some(_permit) = cx.bodies().try_acquire(cx, length, TIME_TO_PUT) else { return };
            edge.put(cx, &["body", &slot, &id.to_string()], page.body.to_vec(), ttl).await;
        }
        edge.put(cx, &["page", &slot], value, ttl).await;
    });
}

/// Brings a page into memory, if the data centre has it.
pub async fn fetch_page(cx: &Context, cache: Cache, key: &str) -> Option<()> {
    let (edge, slot) = (cache.shared.edge, names::page_slot(&cache, key));
    let value = edge.get(cx, &["page", &slot]).await?;
    let mut parts = value.splitn(2, |byte| *byte == b'\n');
    let Label::<Page> { id, fresh_until, stamp, length, page } =
        serde_json::from_slice(parts.next()?).ok()?;
    let body: Rc<[u8]> = if length <= MAX_INLINE_BYTES {
        parts.next()?.into()
    } else {
        let _permit = store::take_memory(cx, length).await.ok()?;
        edge.get(cx, &["body", &slot, &id.to_string()]).await?.into()
    };
    let page = (body.len() == length).then(|| Rc::new(Page { body, ..page }))?;
    let checked = Moment::default();
    let source = match shares_stamp(cache) {
        true => Source::Redis,
        false => Source::Unchecked(cache.shared.memory.moment(cx)),
    };
    let cached = CachedPage { page, id, fresh_until, stamp, checked, source };
    cache.shared.memory.set(key, Some(cached), checked);
    Some(())
}
