//! The list of refused keys. Refusals add up in the isolate, and go to D1 a few seconds later, so
//! they cost no Redis command and a flood costs few rows.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;
use weir_platform::Context;
use weir_platform::single_flight::InFlight;
use weir_platform::sql::SqlError;
use weir_platform::time::{self, Millis, SECOND};

use crate::check::handle_of;
use crate::config::Network;
use crate::plan::LABEL;
use crate::store::sql::{self, RefusalRow};
use crate::{Check, Limits};

/// An isolate may not live long, so its first refusal is written soon.
const FIRST_FLUSH_AFTER: Millis = SECOND;
const FLUSH_EVERY: Millis = 10 * SECOND;
const MAX_BUFFERED_KEYS: usize = 2000;
/// Only the most refused are written.
const MAX_FLUSHED_KEYS: usize = 100;

#[derive(Default)]
pub(crate) struct Buffer {
    by_id: RefCell<BTreeMap<String, Tally>>,
    flush: InFlight,
    flushed_at: Cell<Millis>,
}

struct Tally {
    label: String,
    route: Option<&'static str>,
    count: u64,
    last_at: Millis,
}

#[derive(Serialize, JsonSchema)]
pub struct RefusedKey {
    /// Masked with "…" if it may be a secret.
    pub key: String,
    /// Stands for the key in look-up, reset and plan calls.
    pub handle: String,
    /// What to ban to stop this client. Null if the key is not an address.
    pub address: Option<Network>,
    pub count: u64,
    /// The route of the latest refusal, or null if that came through the API.
    pub route: Option<String>,
    /// An RFC 3339 time.
    pub last_at: String,
}

impl Limits {
    pub(crate) fn note_refusal(&'static self, cx: &Context, check: &Check) {
        let (buffer, now) = (&self.refusals, cx.now());
        let mut by_id = buffer.by_id.borrow_mut();
        if let Some(tally) = by_id.get_mut(&check.id) {
            (tally.count, tally.route, tally.last_at) = (tally.count + 1, check.route, now);
        } else {
            if by_id.len() >= MAX_BUFFERED_KEYS {
                // Keys that were refused once make room, so a flood of them hides nobody.
                by_id.retain(|_, tally| tally.count > 1);
                while by_id.len() > MAX_BUFFERED_KEYS / 2 && by_id.pop_last().is_some() {}
            }
            let label = check.label().unwrap_or_default();
            by_id.insert(
                check.id.clone(),
                Tally { label, route: check.route, count: 1, last_at: now },
            );
        }
        drop(by_id);
        let delay =
            (buffer.flushed_at.get() + FLUSH_EVERY).saturating_sub(now).max(FIRST_FLUSH_AFTER);
        if buffer.flush.start(now, delay + SECOND) {
            let background = cx.clone();
            cx.spawn(async move {
                background.sleep(delay).await;
                buffer.flush.end();
                self.flush_refusals(&background).await;
            });
        }
    }

    /// If D1 fails, these refusals are left out of the list.
    async fn flush_refusals(&self, cx: &Context) {
        let mut tallies = Vec::from_iter(self.refusals.by_id.take());
        if tallies.is_empty() {
            return;
        }
        self.refusals.flushed_at.set(cx.now());
        tallies.sort_by_key(|(_, tally)| Reverse(tally.count));
        let to_row = |(id, Tally { label, route, count, last_at })| {
            let label = self.cipher().encrypt(cx, LABEL, &label);
            RefusalRow { id, label, route: route.map(String::from), count, last_at }
        };
        let rows: Vec<_> = tallies.into_iter().take(MAX_FLUSHED_KEYS).map(to_row).collect();
        let _ = sql::add_refusals(cx, &rows).await;
    }

    /// Up to `count` keys that the limit refused in the last day, the most refused first.
    pub async fn refused_keys(
        &self,
        cx: &Context,
        name: &str,
        count: usize,
    ) -> Result<Vec<RefusedKey>, SqlError> {
        self.flush_refusals(cx).await;
        let describe = |RefusalRow { id, label, route, count, last_at }| {
            let key: String = self.cipher().decrypt(LABEL, &label)?;
            let (handle, last_at) = (handle_of(&id), time::to_rfc3339(last_at));
            Some(RefusedKey { address: key.parse().ok(), key, handle, count, route, last_at })
        };
        Ok(sql::read_refusals(cx, name, count).await?.into_iter().filter_map(describe).collect())
    }
}
