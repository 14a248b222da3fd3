//! Every key of a counter, a page at a time.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_platform::Context;
use weir_platform::sql::{SqlError, Statement};
use weir_platform::time::Millis;

use crate::{Counter, buffer};

const KEYS: &str = "
    SELECT key, total FROM counter_totals
    WHERE counter = ?1 AND key > ?2 AND CAST(substr(batch, 14) AS INTEGER) >= ?3
    ORDER BY key LIMIT ?4";

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct KeyTotal {
    pub key: String,
    pub total: i64,
}

impl Counter {
    /// The keys in D1 that follow `after`, bytewise.
    pub async fn keys(
        self,
        cx: &Context,
        after: &str,
        changed_since: Millis,
        limit: usize,
    ) -> Result<Vec<KeyTotal>, SqlError> {
        let query = Statement::new(KEYS).bind(self.name).bind(buffer::to_stored_key(after));
        let mut keys: Vec<KeyTotal> =
            cx.sql(query.bind(changed_since).bind(limit)).await?.decode()?;
        keys.iter_mut().for_each(|item| item.key = buffer::from_stored_key(&item.key));
        Ok(keys)
    }

    /// Flushes, for a read of many keys that asks only D1. False if some adds are still missing there.
    pub async fn catch_up(self, cx: &Context) -> bool {
        self.shared.flush(&cx.leaving(2)).await.is_ok_and(|flushed| flushed.backlog == 0)
    }
}
