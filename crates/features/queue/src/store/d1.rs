//! The durable record of jobs in D1.

use serde::Deserialize;
use weir_platform::idempotency::RequestId;
use weir_platform::sql::{SqlError, Statement};
use weir_platform::time::Millis;
use weir_platform::{Context, json};

use super::{Changes, IdRange, read_outcome};
use crate::{NewJob, Placed, Queue};

/// With the job that crosses it, still well under D1's 2 MB for one parameter.
const CHUNK_BYTES: usize = 512 << 10;
pub const PAGE_BYTES: usize = 1 << 20;

/// Takes ids and room in every target, or in none if one is full or the request is a repeat.
/// `?1` targets as `[name, max_jobs]`, `?2` writer, `?3` job count, `?4` time, `?5` request key.
const RESERVE: &str = "
    INSERT INTO queues (name, last_id, size, writer)
    SELECT value ->> 0, CAST(?4 * 1000 + ?3 - 1 AS INTEGER), ?3, ?2 FROM json_each(?1)
    WHERE NOT EXISTS (SELECT 1 FROM queue_requests WHERE key = ?5 AND expires_at > ?4)
      AND NOT EXISTS (
        SELECT 1 FROM json_each(?1) AS target LEFT JOIN queues ON name = target.value ->> 0
        WHERE coalesce(size, 0) + ?3 > target.value ->> 1)
    ON CONFLICT (name) DO UPDATE SET
      last_id = max(last_id + excluded.size, excluded.last_id),
      size = size + excluded.size,
      writer = excluded.writer
    RETURNING name, last_id";

/// `?3` how far the first of these jobs is from the request's last, `?4` the jobs.
const INSERT: &str = "
    INSERT INTO queue_jobs (queue, id, due_at, unique_key, group_key, bytes, payload)
    SELECT name, last_id - CAST(?3 AS INTEGER) + job.key,
      job.value ->> 0, job.value ->> 1, job.value ->> 2, job.value ->> 3, job.value ->> 4
    FROM json_each(?1) AS target CROSS JOIN queues CROSS JOIN json_each(?4) AS job
    WHERE name = target.value ->> 0 AND writer = ?2
    ON CONFLICT DO NOTHING";

/// Gives back the room of the duplicates. From here on `?1` is one queue and `?3` the job count.
const UNRESERVE: &str = "
    UPDATE queues SET size = size - CAST(?3 AS INTEGER)
      + (SELECT count(*) FROM queue_jobs WHERE queue = name AND id > last_id - CAST(?3 AS INTEGER))
    WHERE name = ?1 AND writer = ?2";

/// The ids, as `read_outcome` reads them. `?4` is each job's `unique`.
macro_rules! outcome {
    () => {
        "SELECT group_concat(iif(coalesce(holder, own) = own, own, '=' || holder), ' ') AS outcome
        FROM (
          SELECT last_id - CAST(?3 AS INTEGER) + 1 + mark.key AS own,
            (SELECT id FROM queue_jobs WHERE queue = name AND unique_key = mark.value) AS holder
          FROM queues CROSS JOIN json_each(?4) AS mark WHERE name = ?1 AND writer = ?2)"
    };
}

const REMEMBER: &str = concat!(
    "INSERT OR REPLACE INTO queue_requests (key, fingerprint, outcome, expires_at)
    SELECT ?5, ?6, outcome, ?7 FROM (",
    outcome!(),
    ") WHERE outcome IS NOT NULL"
);

const RECALL: &str =
    "SELECT outcome, fingerprint FROM queue_requests WHERE key = ?1 AND expires_at > ?2";

/// The id of the job before `job` in its group.
macro_rules! predecessor {
    () => {
        "(SELECT max(id) FROM queue_jobs INDEXED BY queue_jobs_group
          WHERE queue = job.queue AND group_key = job.group_key AND died_at IS NULL AND id < job.id)"
    };
}

const PREDECESSORS: &str = concat!(
    "SELECT id, ",
    predecessor!(),
    " AS predecessor FROM queues CROSS JOIN queue_jobs AS job
    WHERE name = ?1 AND writer = ?2 AND queue = name AND id > last_id - CAST(?3 AS INTEGER)
    ORDER BY id"
);

/// All jobs; or, if `?5` is a time, those that are alive and due by then.
macro_rules! wanted {
    () => {
        " AND (?5 IS NULL OR (due_at <= ?5 AND died_at IS NULL))"
    };
}

/// The jobs after the id `?2`: at most `?3`, and little more than `?4` bytes.
const PAGE: &str = concat!(
    "SELECT id, coalesce(died_at, due_at) AS at, unique_key, group_key, attempts, error, payload, ",
    predecessor!(),
    " AS predecessor FROM queue_jobs AS job
    WHERE queue = ?1 AND id > ?2",
    wanted!(),
    " AND id <= (
      SELECT max(id) FROM (
        SELECT id, sum(bytes) OVER (ORDER BY id) - bytes AS before FROM (
          SELECT id, bytes FROM queue_jobs WHERE queue = ?1 AND id > ?2",
    wanted!(),
    " ORDER BY id LIMIT ?3))
      WHERE before < ?4)
    ORDER BY id"
);

/// The jobs of the queue `?1` whose ids are in the list `?2`.
macro_rules! listed {
    () => {
        " WHERE queue = ?1 AND id IN (SELECT value FROM json_each(?2))"
    };
}

const SHRINK: &str = concat!(
    "UPDATE queues SET size = max(size - gone, 0) FROM (SELECT count(*) AS gone FROM queue_jobs",
    listed!(),
    ") WHERE name = ?1 AND gone > 0"
);
const FINISH: &str = concat!("DELETE FROM queue_jobs", listed!());
const START: &str = concat!("UPDATE queue_jobs SET unique_key = NULL", listed!());
const REVIVE: &str = concat!(
    "UPDATE queue_jobs SET died_at = NULL, attempts = NULL, error = NULL, due_at = 0",
    listed!(),
    " AND died_at IS NOT NULL"
);
const BURY: &str = "
    UPDATE queue_jobs SET unique_key = NULL, attempts = made, died_at = at, error = cause FROM (
      SELECT value ->> 'id' AS job, value ->> 'attempts' AS made, value ->> 'at' AS at,
        value ->> 'error' AS cause
      FROM json_each(?2) GROUP BY job)
    WHERE queue = ?1 AND id = job AND died_at IS NOT at";

/// A job as D1 holds it. Each query reads only the columns that it needs.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Row {
    pub id: u64,
    pub at: Millis,
    pub unique_key: Option<String>,
    pub group_key: Option<String>,
    pub predecessor: Option<u64>,
    pub attempts: Option<u64>,
    pub error: Option<String>,
    pub payload: String,
}

/// A queue, and the id of its newest job.
#[derive(Deserialize)]
pub struct Head {
    pub name: String,
    pub last_id: u64,
}

impl Head {
    /// The ids of its newest `count` jobs.
    pub fn ids(&self, count: usize) -> impl Iterator<Item = u64> {
        (self.last_id + 1).saturating_sub(count as u64)..=self.last_id
    }
}

#[derive(Default, Deserialize)]
struct Outcome {
    outcome: Option<String>,
    fingerprint: Option<String>,
}

pub struct Written {
    /// Empty if nothing was written.
    pub heads: Vec<Head>,
    /// For the first queue: the jobs of this request, or of the earlier one with its key.
    /// Empty if a queue was full.
    pub placed: Vec<Placed>,
    /// Of the request that first used the caller's key.
    pub fingerprint: Option<String>,
    /// Each new job's predecessor, if any job has a group.
    pub predecessors: Vec<Row>,
}

/// Records the jobs in all the queues, in one transaction. Only with a single queue may jobs have
/// a `unique` or a `group`.
pub async fn write(
    cx: &Context,
    queues: &[Queue],
    jobs: &[NewJob],
    request: &RequestId,
) -> Result<Written, SqlError> {
    let (now, writer, count) = (cx.now(), cx.unique_id(), jobs.len());
    let targets: Vec<_> = queues.iter().map(|queue| (queue.name, queue.max_jobs)).collect();
    let targets = json::to_string(&targets);
    let first = queues.first().map_or("", |queue| queue.name);
    let on = |sql, target: &str, number: usize| {
        Statement::new(sql).bind(target).bind(&*writer).bind(number)
    };

    let mut statements = vec![on(RESERVE, &targets, count).bind(now).bind(&*request.key)];
    let (mut chunk, mut chunk_start) = (String::new(), 0);
    for (index, NewJob { payload, due_at, unique, group }) in jobs.iter().enumerate() {
        chunk.push(if chunk.is_empty() { '[' } else { ',' });
        chunk += &json::to_string(&(due_at, unique, group, payload.len(), payload));
        if chunk.len() > CHUNK_BYTES || index + 1 == count {
            let rows = std::mem::take(&mut chunk) + "]";
            statements.push(on(INSERT, &targets, count - 1 - chunk_start).bind(rows));
            chunk_start = index + 1;
        }
    }
    let has_uniques = jobs.iter().any(|job| job.unique.is_some());
    if has_uniques {
        statements.push(on(UNRESERVE, first, count));
    }
    let marks = json::to_string(&jobs.iter().map(|job| &job.unique).collect::<Vec<_>>());
    if request.is_from_caller {
        let remember = on(REMEMBER, first, count).bind(marks).bind(&*request.key);
        statements.push(remember.bind(&*request.fingerprint).bind(now + request.remember_for));
        statements.push(Statement::new(RECALL).bind(&*request.key).bind(now));
    } else if has_uniques {
        statements.push(on(outcome!(), first, count).bind(marks));
    }
    let has_groups = jobs.iter().any(|job| job.group.is_some());
    statements.extend(has_groups.then(|| on(PREDECESSORS, first, count)));

    let mut results = cx.sql_batch(statements).await?;
    let predecessors = results.pop_if(|_| has_groups).map(|rows| rows.decode()).transpose()?;
    let outcome = results.pop_if(|_| has_uniques || request.is_from_caller);
    let outcome: Option<Vec<Outcome>> = outcome.map(|rows| rows.decode()).transpose()?;
    let Outcome { outcome, fingerprint } =
        outcome.and_then(|mut rows| rows.pop()).unwrap_or_default();
    let heads: Vec<Head> = results.into_iter().next().unwrap_or_default().decode()?;
    let all_new = || {
        let ids = heads.iter().filter(|head| head.name == first).flat_map(|head| head.ids(count));
        ids.map(|id| Placed { id, is_duplicate: false }).collect()
    };
    let placed = outcome.as_deref().map_or_else(all_new, read_outcome);
    Ok(Written { heads, placed, fingerprint, predecessors: predecessors.unwrap_or_default() })
}

pub(crate) async fn page(
    cx: &Context,
    queue: Queue,
    range: IdRange,
    max: usize,
) -> Result<Vec<Row>, SqlError> {
    let page = Statement::new(PAGE).bind(queue.name).bind(range.after).bind(max).bind(PAGE_BYTES);
    cx.sql(page.bind(range.is_due_only.then(|| cx.now()))).await?.decode()
}

/// Counts jobs and dead letters.
pub async fn size(cx: &Context, queue: Queue) -> Result<u64, SqlError> {
    #[derive(Deserialize)]
    struct Size {
        size: u64,
    }
    let rows = cx.sql(Statement::new("SELECT size FROM queues WHERE name = ?1").bind(queue.name));
    Ok(rows.await?.decode()?.pop().map_or(0, |Size { size }| size))
}

pub(crate) async fn copy_changes(
    cx: &Context,
    queue: Queue,
    Changes { finished, started, revived, deaths }: &Changes,
) -> Result<(), SqlError> {
    let on = |sql, list: String| Statement::new(sql).bind(queue.name).bind(list);
    let by_id = [(SHRINK, finished), (FINISH, finished), (START, started), (REVIVE, revived)];
    let needed = by_id.into_iter().filter(|(_, ids)| !ids.is_empty());
    let mut statements: Vec<_> = needed.map(|(sql, ids)| on(sql, json::to_string(ids))).collect();
    if !deaths.is_empty() {
        // A redrive can revive a job that has died in the same call.
        statements.insert(0, on(BURY, json::to_string(deaths)));
    }
    if statements.is_empty() {
        return Ok(());
    }
    cx.sql_batch(statements).await.map(drop)
}

/// Drops idempotency keys that have expired, and lists the queues that have jobs.
pub async fn survey(cx: &Context) -> Result<Vec<Head>, SqlError> {
    const PRUNE: &str = "DELETE FROM queue_requests WHERE key IN (
        SELECT key FROM queue_requests WHERE expires_at <= ?1 LIMIT 20000)";
    // Rows that were deleted by hand must not keep their room.
    const RECOUNT: &str = "UPDATE queues SET size = 0
        WHERE size > 0 AND NOT EXISTS (SELECT 1 FROM queue_jobs WHERE queue = name)";
    const HEADS: &str = "SELECT name, newest AS last_id FROM (
        SELECT name, (SELECT max(id) FROM queue_jobs WHERE queue = name) AS newest FROM queues)
        WHERE newest IS NOT NULL";
    let prune = Statement::new(PRUNE).bind(cx.now());
    let statements = vec![prune, Statement::new(RECOUNT), Statement::new(HEADS)];
    cx.sql_batch(statements).await?.pop().unwrap_or_default().decode()
}
