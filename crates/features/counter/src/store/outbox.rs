//! The outbox: page views that wait in D1 while Redis is down, so that they outlive their isolate.

use futures_util::future::join_all;
use serde::Deserialize;
use weir_platform::config::WorkersPlan;
use weir_platform::sql::{SqlError, Statement};
use weir_platform::{Context, json};
use weir_redis::{RedisError, StoreError};

use super::apply;
use crate::Counters;
use crate::call::Call;

/// Added to the size of each row, so that the limit on bytes also bounds the rows that D1 bills.
const BYTES_PER_ROW: u64 = 4096;
/// What is read at a time: 256 rows, if they are small.
const PAGE_BYTES: u64 = 256 * BYTES_PER_ROW;
/// No further row of a page is sent once it has this many adds.
const PAGE_ADDS: usize = 1000;
/// A page takes two queries, two shared trips, and a trip for each of its large calls.
const CALLS_PER_PAGE: u32 = 7;

const INSERT: &str = "
    WITH ends AS (SELECT ifnull((SELECT min(position) FROM counter_outbox), 0) AS first,
                         ifnull((SELECT max(position) FROM counter_outbox), 0) AS last)
    INSERT INTO counter_outbox SELECT last + ?3, ?1, ?2 FROM ends WHERE last - first < ?4";

const OLDEST: &str = "
    SELECT receipt, call FROM counter_outbox
    WHERE position <= (SELECT min(position) FROM counter_outbox) + ?1 ORDER BY position";

// Positions are used again once the table has been empty, so the receipts name the rows.
const DELETE: &str = "
    DELETE FROM counter_outbox WHERE position <= (SELECT min(position) FROM counter_outbox) + ?1
    AND receipt IN (SELECT value FROM json_each(?2))";

#[derive(Deserialize)]
struct Row {
    receipt: String,
    call: String,
}

/// On the free plan, a full outbox has cost a fifth of a day's rows.
fn max_bytes(cx: &Context) -> u64 {
    BYTES_PER_ROW * if cx.plan() == WorkersPlan::Free { 10_000 } else { 250_000 }
}

/// Gives for each call whether the outbox had room for it.
pub async fn save(cx: &Context, calls: &[Call]) -> Result<Vec<bool>, SqlError> {
    let insert = |call: &Call| {
        let text = json::to_string(call);
        let size = BYTES_PER_ROW + text.len() as u64;
        Statement::new(INSERT).bind(&*call.receipt).bind(text).bind(size).bind(max_bytes(cx))
    };
    let results = cx.sql_batch(calls.iter().map(insert).collect()).await?;
    Ok(results.iter().map(|rows| rows.changes > 0).collect())
}

async fn oldest(cx: &Context, bytes: u64) -> Result<Vec<Row>, SqlError> {
    cx.sql(Statement::new(OLDEST).bind(bytes)).await?.decode()
}

pub async fn is_empty(cx: &Context) -> Result<bool, SqlError> {
    Ok(oldest(cx, 0).await?.is_empty())
}

impl Counters {
    /// Gives Redis the views in the outbox. Their receipts make this safe to repeat. False if the
    /// context's budget ended first.
    pub async fn send_outbox(&'static self, cx: &Context) -> Result<bool, StoreError> {
        if is_empty(cx).await? {
            return Ok(true);
        }
        // As in the flush, each run that the CPU limit cut short halves the pages of the next.
        let halvings = apply::start_flush(cx).await?;
        let sent = self.send_pages(&cx.leaving(1), halvings).await;
        apply::end_flush(cx, 0).await?;
        sent
    }

    async fn send_pages(&'static self, cx: &Context, halvings: u32) -> Result<bool, StoreError> {
        while cx.can_afford(CALLS_PER_PAGE) {
            let rows = oldest(cx, PAGE_BYTES >> halvings).await?;
            if rows.is_empty() {
                return Ok(true);
            }
            let (mut receipts, mut calls, mut adds) = (Vec::new(), Vec::new(), 0);
            for Row { receipt, call } in rows {
                receipts.push(receipt);
                match serde_json::from_str::<Call>(&call) {
                    Ok(call) => {
                        adds += call.items.len();
                        calls.push(Call { sent_at: cx.now(), ..call });
                    }
                    Err(_) => cx.warn("views_dropped", "a damaged row of the outbox was skipped"),
                }
                if adds >= PAGE_ADDS >> halvings {
                    break;
                }
            }
            let sent = join_all(calls.iter().map(|call| self.send_saved(cx, call))).await;
            sent.into_iter().collect::<Result<(), _>>()?;
            cx.sql(Statement::new(DELETE).bind(PAGE_BYTES).bind(json::to_string(&receipts)))
                .await?;
        }
        Ok(false)
    }

    async fn send_saved(&'static self, cx: &Context, call: &Call) -> Result<(), RedisError> {
        let added = self.add_to_buffer(cx, call, None).await?;
        for (item, outcome) in call.items.iter().zip(added.outcomes.bytes()) {
            if outcome == b'x' {
                self.note_no_room(cx, &item.field, item.by);
            }
        }
        Ok(())
    }
}
