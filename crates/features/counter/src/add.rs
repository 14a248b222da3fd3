//! Adds to a counter, exactly once however often the call is sent.

use weir_platform::Context;
use weir_platform::idempotency::{KeyReused, RequestId};
use weir_platform::time::{MINUTE, Millis};
use weir_redis::RedisError;

use crate::call::{self, Call};
use crate::store::buffer::{Added, Verdict};
use crate::{Counter, Counters};

/// Covers Weir's own resends, which end with the Redis timeout.
const RECEIPT_LIFE: Millis = 3 * MINUTE;
/// A longer call goes straight to the buffer, which keeps log entries small.
const MAX_LOGGED_ITEMS: usize = 24;
/// One append in this many folds the log, which keeps it short however much traffic there is.
const FOLD_EVERY: u64 = 256;

#[derive(Clone)]
pub struct Add {
    pub key: String,
    pub by: i64,
    pub visitor: Option<String>,
    pub at: Millis,
    /// A view by a visitor with credentials, which does not make its key public.
    pub is_private: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum AddError {
    #[error(
        "64 MiB of counts are waiting for a flush, so nothing was added; \
         new keys are taken again once cron has flushed some"
    )]
    Full,
    #[error(transparent)]
    KeyReused(KeyReused),
    #[error(transparent)]
    Redis(#[from] RedisError),
}

impl Counter {
    /// Returns how many counted. The others were repeat visits. `id` is from an `Idempotency-Key`.
    pub async fn add(
        self,
        cx: &Context,
        adds: &[Add],
        id: Option<&RequestId>,
    ) -> Result<usize, AddError> {
        let (shared, now) = (self.shared, cx.now());
        let (receipt, receipt_life) = match id {
            Some(id) => ([self.name, ":", &id.key, &id.fingerprint].concat(), id.remember_for),
            None => (call::new_receipt(cx), RECEIPT_LIFE),
        };
        let items = adds.iter().map(|add| self.to_item(add, now, false)).collect();
        let call = Call { receipt, receipt_life, is_anonymous: false, sent_at: now, items };
        let needs_outcome = id.is_some() || call.items.iter().any(|item| item.visit.is_some());
        // Concurrent adds share one script call, which costs less than an append for each.
        let is_alone = !shared.adding.is_under_way(now);
        shared.adding.start(now, shared.redis.timeout());
        let added = match is_alone && !needs_outcome && !shared.refusing.is_under_way(now) {
            true => shared.send(cx, &call).await,
            false => shared.add_to_buffer(cx, &call, id.map(|id| (self.name, id))).await,
        };
        shared.adding.end();
        match added? {
            Added { verdict: Verdict::Added, counted, .. } => Ok(counted),
            Added { verdict: Verdict::Mismatch, .. } => Err(AddError::KeyReused(KeyReused)),
            Added { verdict: Verdict::Full, .. } => {
                shared.refusing.start(now, MINUTE);
                Err(AddError::Full)
            }
        }
    }
}

impl Counters {
    /// Sends a call in the cheapest way. One that goes to the log has no outcomes yet.
    pub(crate) async fn send(
        &'static self,
        cx: &Context,
        call: &Call,
    ) -> Result<Added, RedisError> {
        if call.items.len() > MAX_LOGGED_ITEMS {
            return self.add_to_buffer(cx, call, None).await;
        }
        self.append(cx, call).await?;
        if cx.random().is_multiple_of(FOLD_EVERY) {
            let folder = cx.afresh();
            // If this fails, cron or a later append folds the same entries.
            cx.spawn(async move {
                drop(self.read_buffer(&folder.leaving(folder.calls_left() / 2), &[]).await)
            });
        }
        Ok(Added { verdict: Verdict::Added, counted: call.items.len(), outcomes: String::new() })
    }
}
