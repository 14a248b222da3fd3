//! Jobs that have used up their attempts.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use weir_platform::Context;
use weir_platform::time::to_rfc3339;
use weir_redis::{Op, StoreError};

use crate::store::{DeadJob, DeadRequest};
use crate::{MAX_REPLY_BYTES, Queue, QueueError, memory_for_reply};

/// Pages that one call takes when it is asked for all: 10,000 dead letters.
const MAX_PAGES: usize = 50;

#[derive(Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeadLetters {
    /// In the order in which they were enqueued.
    pub jobs: Vec<DeadLetter>,
    /// The `after` of the next page, if there is one.
    pub next: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeadLetter {
    pub id: String,
    pub attempts: u64,
    pub died_at: String,
    /// Why the last attempt failed.
    pub error: Option<String>,
    pub payload: Box<RawValue>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Disposal {
    Redrive,
    Delete,
}

#[derive(Default, Deserialize)]
pub struct Disposed {
    pub count: u64,
    /// Dead letters that the queue still has.
    pub remaining: u64,
}

impl Queue {
    pub async fn list_dead(
        self,
        cx: &Context,
        mut after: u64,
        limit: usize,
    ) -> Result<DeadLetters, QueueError> {
        let _memory = memory_for_reply(cx, MAX_REPLY_BYTES).await.ok_or(QueueError::Busy)?;
        let (mut jobs, mut bytes_left) = (Vec::new(), MAX_REPLY_BYTES);
        loop {
            let wanted = (limit - jobs.len()).min(Op::MAX_WEIGHT);
            let page = self.read_dead(cx, after, wanted, bytes_left).await?;
            let is_full_page = page.jobs.len() == wanted;
            for DeadJob { id, attempts, died_at, error, payload } in page.jobs {
                (after, bytes_left) = (id, bytes_left.saturating_sub(payload.len() + error.len()));
                jobs.push(DeadLetter {
                    id: self.public_id(id),
                    attempts,
                    died_at: to_rfc3339(died_at),
                    error: serde_json::from_str(&error).unwrap_or_default(),
                    payload: RawValue::from_string(payload).unwrap_or_default(),
                });
            }
            if !page.has_more || !is_full_page || jobs.len() == limit {
                let next = page.has_more.then(|| self.public_id(after));
                return Ok(DeadLetters { jobs, next });
            }
        }
    }

    /// Redrives or deletes the dead letters `ids`, or all of them.
    pub async fn dispose_of_dead(
        self,
        cx: &Context,
        disposal: Disposal,
        ids: Option<&[u64]>,
    ) -> Result<Disposed, StoreError> {
        let action = if disposal == Disposal::Redrive { "redrive" } else { "delete" };
        let request = |limit, ids| DeadRequest { action, after: 0, limit, max_bytes: 0, ids };
        let pages = |count| (0..count).map(|_| request(Op::MAX_WEIGHT, &[])).collect();
        let parts = match ids {
            Some([]) => vec![request(0, &[])],
            Some(ids) => ids.chunks(Op::MAX_WEIGHT).map(|ids| request(0, ids)).collect(),
            None => pages(1),
        };
        let mut total = self.change_dead(cx, parts).await?;
        if ids.is_none() && total.remaining > 0 {
            let count = (total.remaining as usize).div_ceil(Op::MAX_WEIGHT).min(MAX_PAGES - 1);
            let rest = self.change_dead(cx, pages(count)).await?;
            total = Disposed { count: total.count + rest.count, ..rest };
        }
        if disposal == Disposal::Redrive {
            self.shared.start_pushing(cx, &[self]);
        }
        Ok(total)
    }
}
