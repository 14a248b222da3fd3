//! A counter's highest keys, from what has been flushed to D1.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};
use weir_platform::Context;
use weir_platform::config::Span;
use weir_platform::sql::{SqlError, Statement};
use weir_platform::time::{HOUR, MINUTE, Millis};

use crate::pending::from_stored_key;
use crate::{Audience, Counter};

/// An hour's sums are saved this long after its end, when its last views have been flushed.
const HOUR_IS_FINISHED_AFTER: Millis = 10 * MINUTE;

/// The first ?2 of the `scores` that the SQL before it defines; with ?3, only of public keys.
/// SQLite compares text bytewise, which settles ties.
macro_rules! ranked {
    ($scores:expr) => {
        concat!(
            $scores,
            "SELECT top.*, coalesce(is_private, 0) AS is_private FROM (
              SELECT key, score FROM scores WHERE score != 0 AND NOT (?3 AND EXISTS (
                SELECT 1 FROM counter_totals WHERE counter = ?1 AND key = scores.key AND is_private
              )) ORDER BY score DESC, key LIMIT ?2
            ) AS top LEFT JOIN counter_totals AS stored ON stored.counter = ?1 AND stored.key = top.key
            ORDER BY score DESC, top.key"
        )
    };
}

/// The `scores` of a window of ?4 hours, from hour ?5 until hour ?6: the saved sums if there are
/// any, plus the hours since, less those that have left the window.
macro_rules! window_scores {
    () => {
        "WITH saved AS MATERIALIZED (
          SELECT since, until, scores AS sums FROM counter_windows
          WHERE counter = ?1 AND hours = ?4 AND scores IS NOT NULL AND since <= ?5 AND until BETWEEN ?5 AND ?6
          UNION ALL SELECT ?5, ?5, '{}' LIMIT 1
        ), scores AS (
          SELECT key, sum(count) AS score FROM (
            SELECT key, value AS count FROM saved, json_each(sums)
            UNION ALL SELECT key, count FROM saved CROSS JOIN counter_series
              WHERE counter = ?1 AND span = 1 AND hour >= until AND hour < ?6
            UNION ALL SELECT key, -count FROM saved CROSS JOIN counter_series
              WHERE counter = ?1 AND span = 1 AND hour >= since AND hour < ?5
          ) GROUP BY key
        )"
    };
}

const RANK_ALL: &str =
    ranked!("WITH scores AS (SELECT key, total AS score FROM counter_totals WHERE counter = ?1)");

const RANK_HOURS: &str = ranked!(
    "WITH scores AS (
      SELECT key, sum(count) AS score FROM counter_series
      WHERE counter = ?1 AND span IN (1, 24) AND hour >= ?4 AND hour < ?5 GROUP BY key
    )"
);

const RANK_WINDOW: &str = ranked!(window_scores!());

// Rounded, so that scores which differ only by the order of their additions tie.
const RANK_TRENDING: &str = ranked!(
    "WITH scores AS (
      SELECT stored.key AS key, round(sum(count * weight.value), 6) AS score
      FROM json_each(?5) AS weight CROSS JOIN counter_series AS stored
        ON counter = ?1 AND span = 1 AND hour = ?4 - weight.key
      GROUP BY stored.key
    )"
);

// It does nothing until an hour has passed. The sums must fit a row, of which D1 allows 2 MB.
const SAVE_WINDOW: &str = concat!(
    "INSERT OR REPLACE INTO counter_windows (counter, hours, since, until, scores) SELECT ?1, ?4, ?5, ?6, (",
    window_scores!(),
    "SELECT iif(max(bytes) >= 1500000, NULL, json_group_object(key, score) FILTER (WHERE bytes < 1500000)) FROM (
        SELECT *, sum(length(CAST(json_quote(key) AS BLOB)) + 20) OVER (ROWS UNBOUNDED PRECEDING) AS bytes
        FROM scores WHERE score != 0
      )
    ) WHERE NOT EXISTS (SELECT 1 FROM counter_windows WHERE counter = ?1 AND hours = ?4 AND until = ?6)"
);

#[derive(Clone, Copy)]
pub enum Scoring {
    AllTime,
    /// From the hour `start` up to, but without, the hour `end`.
    Hours {
        start: u64,
        end: u64,
    },
    /// The current hour and those before it.
    Window(Span),
    /// A count that is `half_life` old scores half.
    Trending {
        window: Span,
        half_life: Span,
    },
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "RankingItem")]
pub struct Ranked {
    pub key: String,
    /// A whole number, unless the ranking has a `half_life`.
    pub score: Number,
    /// 1 if only visitors with credentials were served this key.
    #[serde(default, skip_serializing)]
    #[schemars(skip)]
    pub is_private: u8,
}

impl Counter {
    /// Highest score first. Ties are in order of key, bytewise.
    pub async fn top(
        self,
        cx: &Context,
        scoring: Scoring,
        count: u32,
        audience: Audience,
    ) -> Result<Vec<Ranked>, SqlError> {
        let query = |sql| {
            Statement::new(sql)
                .bind(self.name)
                .bind(count)
                .bind(u8::from(audience == Audience::Anyone))
        };
        let hour = cx.now() / HOUR;
        let statements = match scoring {
            Scoring::AllTime => vec![query(RANK_ALL)],
            Scoring::Hours { start, end } => vec![query(RANK_HOURS).bind(start).bind(end)],
            Scoring::Window(window) => {
                let hours = window.millis() / HOUR;
                let since = (hour + 1).saturating_sub(hours);
                let finished = since.max(cx.now().saturating_sub(HOUR_IS_FINISHED_AFTER) / HOUR);
                let until = |sql, until| query(sql).bind(hours).bind(since).bind(until);
                vec![until(SAVE_WINDOW, finished), until(RANK_WINDOW, hour + 1)]
            }
            Scoring::Trending { window, half_life } => {
                vec![query(RANK_TRENDING).bind(hour).bind(weights(window, half_life))]
            }
        };
        let mut ranked: Vec<Ranked> =
            cx.sql_batch(statements).await?.pop().unwrap_or_default().decode()?;
        ranked.iter_mut().for_each(|item| item.key = from_stored_key(&item.key));
        Ok(ranked)
    }
}

/// What a count is worth at each age in hours, as a JSON array. Not every SQLite has `pow`.
fn weights(window: Span, half_life: Span) -> String {
    let halvings_per_hour = HOUR as f64 / half_life.millis() as f64;
    let weight = |age| (-(age as f64) * halvings_per_hour).exp2();
    (0..window.millis() / HOUR).map(weight).collect::<Value>().to_string()
}
