//! Jobs that have used up their attempts.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use weir_platform::Context;
use weir_platform::time::to_rfc3339;
use weir_redis::{RedisError, StoreError};

use crate::store::{DeadJob, DeadRequest};
use crate::{MAX_BATCH, Queue};

/// Pages that one call takes when it is asked for all.
const MAX_PAGES: usize = 10;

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
        after: u64,
        limit: u64,
    ) -> Result<DeadLetters, RedisError> {
        let page = self.read_dead(cx, after, limit).await?;
        let read = |DeadJob { id, attempts, died_at, error, payload }| DeadLetter {
            id: self.public_id(id),
            attempts,
            died_at: to_rfc3339(died_at),
            error: serde_json::from_str(&error).unwrap_or_default(),
            payload: RawValue::from_string(payload).unwrap_or_default(),
        };
        let jobs: Vec<_> = page.jobs.into_iter().map(read).collect();
        let next = jobs.last().filter(|_| page.has_more).map(|last| last.id.clone());
        Ok(DeadLetters { jobs, next })
    }

    /// Redrives or deletes the dead letters `ids`, or all of them.
    pub async fn dispose_of_dead(
        self,
        cx: &Context,
        disposal: Disposal,
        ids: Option<&[u64]>,
    ) -> Result<Disposed, StoreError> {
        let action = if disposal == Disposal::Redrive { "redrive" } else { "delete" };
        let (limit, mut total) =
            (if ids.is_some() { 0 } else { MAX_BATCH as u64 }, Disposed::default());
        for _ in 0..MAX_PAGES {
            let request = DeadRequest { action, after: 0, limit, ids: ids.unwrap_or_default() };
            let page = self.change_dead(cx, request).await?;
            total = Disposed { count: total.count + page.count, ..page };
            if ids.is_some() || total.remaining == 0 {
                break;
            }
        }
        if disposal == Disposal::Redrive {
            self.shared.start_pushing(cx, &[self]);
        }
        Ok(total)
    }
}
