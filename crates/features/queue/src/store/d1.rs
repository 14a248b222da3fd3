//! The durable record of jobs in D1.

use serde::Deserialize;
use serde_json::Value;
use weir_platform::idempotency::{KEY_LIFE, RequestId};
use weir_platform::sql::{SqlError, Statement};
use weir_platform::time::Millis;
use weir_platform::{Context, json};

use crate::{NewJob, Placed, Queue};

/// With the job that crosses it, still well under D1's 2 MB for one parameter.
const CHUNK_BYTES: usize = 512 << 10;
const PAGE_BYTES: usize = 1 << 20;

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

/// The ids, as [`Outcome::placed`] reads them. `?4` is each job's `unique`.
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

/// The jobs after the id `?2`: at most `?3`, and little more than `?4` bytes.
const PAGE: &str = concat!(
    "SELECT id, coalesce(died_at, due_at) AS at, unique_key, group_key, attempts, error, payload, ",
    predecessor!(),
    " AS predecessor FROM queue_jobs AS job
    WHERE queue = ?1 AND id > ?2 AND id <= (
      SELECT max(id) FROM (
        SELECT id, sum(bytes) OVER (ORDER BY id) - bytes AS before FROM (
          SELECT id, bytes FROM queue_jobs WHERE queue = ?1 AND id > ?2 ORDER BY id LIMIT ?3))
      WHERE before < ?4)
    ORDER BY id"
);

/// The jobs of the queue `?1` that have the change `?3` among the changes `?2`.
macro_rules! changed {
    () => {
        " WHERE queue = ?1 AND id IN (SELECT value ->> 1 FROM json_each(?2) WHERE value ->> 0 = ?3)"
    };
}

/// What each change that a script reports does to the record.
const EFFECTS: [(&str, &str); 5] = [
    (
        "finished",
        concat!(
            "UPDATE queues SET size = max(size - gone, 0)
            FROM (SELECT count(*) AS gone FROM queue_jobs",
            changed!(),
            ") WHERE name = ?1 AND gone > 0"
        ),
    ),
    ("finished", concat!("DELETE FROM queue_jobs", changed!())),
    ("started", concat!("UPDATE queue_jobs SET unique_key = NULL", changed!())),
    (
        "revived",
        concat!(
            "UPDATE queue_jobs SET died_at = NULL, attempts = NULL, error = NULL, due_at = 0",
            changed!()
        ),
    ),
    (
        "dead",
        "UPDATE queue_jobs SET unique_key = NULL, attempts = made, died_at = at, error = cause FROM (
          SELECT value ->> 1 AS job, value ->> 2 AS made, value ->> 3 AS at, value ->> 4 AS cause
          FROM json_each(?2) WHERE value ->> 0 = ?3 GROUP BY job)
        WHERE queue = ?1 AND id = job AND died_at IS NOT at",
    ),
];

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

#[derive(Default, Deserialize)]
pub struct Outcome {
    outcome: Option<String>,
    pub fingerprint: Option<String>,
}

impl Outcome {
    /// `None` if nothing was written. The outcome is stored as ids joined by spaces, with "="
    /// before that of a duplicate.
    pub fn placed(&self) -> Option<Vec<Placed>> {
        let read = |word: &str| {
            let id = word.trim_start_matches('=').parse().ok()?;
            Some(Placed { id, is_duplicate: word.starts_with('=') })
        };
        Some(self.outcome.as_ref()?.split(' ').filter_map(read).collect())
    }
}

pub struct Written {
    /// Empty if nothing was written.
    pub heads: Vec<Head>,
    /// For the first queue: of this request, or of the earlier one with its key.
    pub outcome: Outcome,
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
    if jobs.iter().any(|job| job.unique.is_some()) {
        statements.push(on(UNRESERVE, first, count));
    }
    let marks = json::to_string(&jobs.iter().map(|job| &job.unique).collect::<Vec<_>>());
    if request.is_from_caller() {
        let remember = on(REMEMBER, first, count).bind(marks).bind(&*request.key);
        statements.push(remember.bind(&*request.fingerprint).bind(now + KEY_LIFE));
        statements.push(Statement::new(RECALL).bind(&*request.key).bind(now));
    } else {
        statements.push(on(outcome!(), first, count).bind(marks));
    }
    let has_groups = jobs.iter().any(|job| job.group.is_some());
    statements.extend(has_groups.then(|| on(PREDECESSORS, first, count)));

    let mut results = cx.sql_batch(statements).await?;
    let predecessors = results.pop_if(|_| has_groups).map(|rows| rows.decode()).transpose()?;
    let outcome = results.pop().unwrap_or_default().decode()?.pop().unwrap_or_default();
    let heads = results.into_iter().next().unwrap_or_default().decode()?;
    Ok(Written { heads, outcome, predecessors: predecessors.unwrap_or_default() })
}

pub async fn page_after(
    cx: &Context,
    queue: Queue,
    id: u64,
    max: usize,
) -> Result<Vec<Row>, SqlError> {
    let page = Statement::new(PAGE).bind(queue.name).bind(id).bind(max).bind(PAGE_BYTES);
    cx.sql(page).await?.decode()
}

/// A change is `[kind, id]`, and for a death also the attempts, the time and the error.
pub fn is(change: &Value, kind: &str) -> bool {
    change.get(0).is_some_and(|held| held == kind)
}

pub async fn copy_changes(cx: &Context, queue: Queue, changes: &[Value]) -> Result<(), SqlError> {
    if changes.is_empty() {
        return Ok(());
    }
    let text = json::to_string(changes);
    let needed = EFFECTS.iter().filter(|(kind, _)| changes.iter().any(|change| is(change, kind)));
    let statements =
        needed.map(|(kind, sql)| Statement::new(sql).bind(queue.name).bind(&*text).bind(*kind));
    cx.sql_batch(statements.collect()).await.map(drop)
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
