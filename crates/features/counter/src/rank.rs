//! A counter's highest keys, from what has been flushed to D1.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};
use weir_platform::Context;
use weir_platform::config::Span;
use weir_platform::sql::{SqlError, Statement};
use weir_platform::time::HOUR;

use crate::{Counter, buffer};

// SQLite compares text bytewise, which settles ties.
const RANK_ALL: &str = "
    SELECT key, total AS score FROM counter_totals WHERE counter = ?1 AND total != 0
    ORDER BY score DESC, key LIMIT ?2";

const RANK_WINDOW: &str = "
    SELECT key, sum(count) AS score FROM counter_series
    WHERE counter = ?1 AND span = 1 AND hour > ?3 - ?4 AND hour <= ?3
    GROUP BY key HAVING score != 0 ORDER BY score DESC, key LIMIT ?2";

const RANK_HOURS: &str = "
    SELECT key, sum(count) AS score FROM counter_series
    WHERE counter = ?1 AND span IN (1, 24) AND hour >= ?3 AND hour < ?4
    GROUP BY key HAVING score != 0 ORDER BY score DESC, key LIMIT ?2";

// Rounded, so that scores which differ only by the order of their additions tie.
const RANK_TRENDING: &str = "
    SELECT held.key AS key, round(sum(count * weight.value), 6) AS score
    FROM json_each(?4) AS weight CROSS JOIN counter_series AS held
      ON counter = ?1 AND span = 1 AND hour = ?3 - weight.key
    GROUP BY held.key HAVING score != 0 ORDER BY score DESC, held.key LIMIT ?2";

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
}

impl Counter {
    /// Highest score first. Ties are in order of key, bytewise.
    pub async fn top(
        self,
        cx: &Context,
        scoring: Scoring,
        top: u32,
    ) -> Result<Vec<Ranked>, SqlError> {
        let (query, hour) = (|sql| Statement::new(sql).bind(self.name).bind(top), cx.now() / HOUR);
        let statement = match scoring {
            Scoring::AllTime => query(RANK_ALL),
            Scoring::Hours { start, end } => query(RANK_HOURS).bind(start).bind(end),
            Scoring::Window(window) => query(RANK_WINDOW).bind(hour).bind(window.millis() / HOUR),
            Scoring::Trending { window, half_life } => {
                query(RANK_TRENDING).bind(hour).bind(weights(window, half_life))
            }
        };
        let mut ranked: Vec<Ranked> = cx.sql(statement).await?.decode()?;
        ranked.iter_mut().for_each(|item| item.key = buffer::from_stored_key(&item.key));
        Ok(ranked)
    }
}

/// What a count is worth at each age in hours, as a JSON array. Not every SQLite has `pow`.
fn weights(window: Span, half_life: Span) -> String {
    let halvings_per_hour = HOUR as f64 / half_life.millis() as f64;
    let weight = |age| (-(age as f64) * halvings_per_hour).exp2();
    (0..window.millis() / HOUR).map(weight).collect::<Value>().to_string()
}
