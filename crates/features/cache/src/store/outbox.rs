//! The outbox: the paths of changed pages, which wait in D1 until Redis is back to purge them.

use serde::Deserialize;
use weir_platform::Context;
use weir_platform::sql::{SqlError, Statement};

use crate::Cache;
use crate::purge::{MAX_NAMES, PurgeRequest};

/// In place of a path that is too long, or one too many.
const WHOLE_CACHE: &str = "*";
/// Keeps all of a cache's paths under D1's 2 MB for one text.
const MAX_PATH_BYTES: usize = 1024;

// A path that is already there costs no write, so a flood of POSTs cannot use up D1's allowance.
const INSERT: &str = "
    INSERT OR IGNORE INTO cache_outbox
    SELECT ?1, iif((SELECT count(*) FROM cache_outbox WHERE cache = ?1) < ?4, ?2, ?3)
    WHERE NOT EXISTS (SELECT 1 FROM cache_outbox WHERE cache = ?1 AND path IN (?2, ?3))";

const SELECT: &str = "
    SELECT cache, json_group_array(path) AS paths FROM cache_outbox GROUP BY cache";

const DELETE: &str =
    "DELETE FROM cache_outbox WHERE cache = ?1 AND path IN (SELECT value FROM json_each(?2))";

/// The purges that one cache has missed.
#[derive(Deserialize)]
pub struct MissedPurge {
    pub cache: String,
    /// A JSON array.
    paths: String,
}

impl MissedPurge {
    pub async fn list(cx: &Context) -> Result<Vec<Self>, SqlError> {
        cx.sql(Statement::new(SELECT)).await?.decode()
    }

    pub fn request(&self) -> PurgeRequest {
        match serde_json::from_str::<Vec<String>>(&self.paths) {
            Ok(paths) if !paths.iter().any(|path| path == WHOLE_CACHE) => {
                PurgeRequest { paths, ..PurgeRequest::default() }
            }
            _ => PurgeRequest { all: true, ..PurgeRequest::default() },
        }
    }

    /// Takes it out of the outbox.
    pub async fn remove(&self, cx: &Context) -> Result<(), SqlError> {
        cx.sql(Statement::new(DELETE).bind(&*self.cache).bind(&*self.paths)).await.map(drop)
    }
}

impl Cache {
    /// Leaves the purge of `path` to cron.
    pub async fn purge_later(self, cx: &Context, path: &str) -> Result<(), SqlError> {
        let path = if path.len() > MAX_PATH_BYTES { WHOLE_CACHE } else { path };
        let insert = Statement::new(INSERT).bind(self.name).bind(path);
        cx.sql(insert.bind(WHOLE_CACHE).bind(MAX_NAMES)).await.map(drop)
    }
}
