//! The limits' statements for D1. `migrations/0001_limits.sql` and `0004_limits.sql` have the tables.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use weir_platform::config::WorkersPlan;
use weir_platform::sql::{Rows, SqlError, Statement};
use weir_platform::time::{DAY, HOUR, Millis};
use weir_platform::{Context, json};

#[derive(Deserialize)]
pub(crate) struct AssignmentRow {
    pub id: String,
    pub assignment: String,
    pub version: u64,
    pub label: Option<String>,
}

#[derive(Deserialize)]
pub(crate) struct BanListRow {
    pub version: u64,
    pub entries: String,
}

#[derive(Deserialize)]
pub(crate) struct BanRow {
    pub id: String,
    pub details: String,
    pub entries: String,
    pub expires_at: Millis,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct RefusalRow {
    pub id: String,
    pub label: String,
    pub route: Option<String>,
    pub count: u64,
    pub last_at: Millis,
}

#[derive(Deserialize)]
pub(crate) struct UsageRow {
    pub id: String,
    pub usage: String,
}

#[derive(Serialize)]
pub(crate) struct UsageChange<'a> {
    pub id: &'a str,
    /// As it was read, or empty if there was no row.
    pub before: &'a str,
    pub after: String,
    pub expires_at: Millis,
}

/// The rows that were asked for, and whether the budget allows writing more.
pub(crate) struct StoredUsage {
    pub rows: Vec<UsageRow>,
    pub may_write: bool,
}

/// The results of a batch, to be read in order.
struct Results(std::vec::IntoIter<Rows>);

impl Results {
    async fn of(cx: &Context, statements: Vec<Statement>) -> Result<Self, SqlError> {
        Ok(Self(cx.sql_batch(statements).await?.into_iter()))
    }

    fn rows<T: DeserializeOwned>(&mut self) -> Result<Vec<T>, SqlError> {
        self.0.next().unwrap_or_default().decode()
    }

    fn has_rows(&mut self) -> Result<bool, SqlError> {
        Ok(!self.rows::<serde::de::IgnoredAny>()?.is_empty())
    }
}

/// What one written row adds to a budget: 10,000 rows a day on the free plan, a tenth of what D1
/// allows there, and 300,000 on the paid plan.
fn price_of_row(cx: &Context) -> Millis {
    DAY / if cx.plan() == WorkersPlan::Free { 10_000 } else { 300_000 }
}

// Plans.

/// Removes the assignments of `ids`, and gives the first its new assignment and label, if any.
/// Returns a row for each id, with its new version.
pub(crate) async fn write_assignment(
    cx: &Context,
    ids: &[&str],
    assigned: Option<(String, Option<String>)>,
) -> Result<Vec<AssignmentRow>, SqlError> {
    const NEXT_VERSION: &str =
        "UPDATE limit_version SET version = max(version + 1, CAST(? AS INTEGER))";
    const DELETE: &str =
        "DELETE FROM limit_assignments WHERE id IN (SELECT value FROM json_each(?))";
    const INSERT: &str = "INSERT INTO limit_assignments SELECT ?, ?, version FROM limit_version";
    const DELETE_LABELS: &str =
        "DELETE FROM limit_labels WHERE id IN (SELECT value FROM json_each(?))";
    const INSERT_LABEL: &str = "INSERT OR REPLACE INTO limit_labels VALUES (?, ?)";
    // A key that is given by its handle has a label only in the list of refused keys.
    const COPY_LABEL: &str = "
        INSERT OR IGNORE INTO limit_labels
        SELECT id, label FROM limit_refusals WHERE id = ? LIMIT 1";
    const SELECT: &str = "
        SELECT value AS id, coalesce(assignment, 'none') AS assignment, limit_version.version
        FROM json_each(?) JOIN limit_version LEFT JOIN limit_assignments AS kept ON kept.id = value";
    let (id, ids) = (ids.first().copied(), json::to_string(ids));
    let mut statements =
        vec![Statement::new(NEXT_VERSION).bind(cx.now()), Statement::new(DELETE).bind(&*ids)];
    match assigned {
        Some((assignment, label)) => {
            statements.push(Statement::new(INSERT).bind(id).bind(assignment));
            statements.push(match label {
                Some(label) => Statement::new(INSERT_LABEL).bind(id).bind(label),
                None => Statement::new(COPY_LABEL).bind(id),
            });
        }
        None => statements.push(Statement::new(DELETE_LABELS).bind(&*ids)),
    }
    statements.push(Statement::new(SELECT).bind(ids));
    cx.sql_batch(statements).await?.pop().unwrap_or_default().decode()
}

fn ban_list_unless(version: u64) -> Statement {
    Statement::new("SELECT * FROM limit_ban_list WHERE version != ?").bind(version)
}

/// The assignments of these ids, and the ban list unless it is of the known version.
pub(crate) async fn read_assignments(
    cx: &Context,
    ids: &[String],
    known_ban_version: u64,
) -> Result<(Vec<AssignmentRow>, Option<BanListRow>), SqlError> {
    const SELECT: &str =
        "SELECT * FROM limit_assignments WHERE id IN (SELECT value FROM json_each(?))";
    let select = Statement::new(SELECT).bind(json::to_string(ids));
    let mut results = Results::of(cx, vec![select, ban_list_unless(known_ban_version)]).await?;
    Ok((results.rows()?, results.rows()?.pop()))
}

/// A page of all assignments, and the ban list if there has ever been a ban.
pub(crate) async fn read_page(
    cx: &Context,
    after: &str,
    rows: usize,
) -> Result<(Vec<AssignmentRow>, Option<BanListRow>), SqlError> {
    const SELECT: &str = "SELECT * FROM limit_assignments WHERE id > ? ORDER BY id LIMIT ?";
    let select = Statement::new(SELECT).bind(after).bind(rows);
    let mut results = Results::of(cx, vec![select, ban_list_unless(0)]).await?;
    Ok((results.rows()?, results.rows()?.pop()))
}

/// A page of one limit's assignments, with their labels. `;` is the character after `:`.
pub(crate) async fn list_assignments(
    cx: &Context,
    name: &str,
    after_hash: &str,
    rows: usize,
) -> Result<Vec<AssignmentRow>, SqlError> {
    const SELECT: &str = "
        SELECT * FROM limit_assignments LEFT JOIN limit_labels USING (id)
        WHERE id > ?1 || ':' || ?2 AND id < ?1 || ';' ORDER BY id LIMIT ?3";
    cx.sql(Statement::new(SELECT).bind(name).bind(after_hash).bind(rows)).await?.decode()
}

// Bans.

/// Makes one change to the bans, and rebuilds the list. Also says whether the change met a row.
/// It drops the bans whose entries lack `tag`, which were made under another secret.
async fn change_bans(
    cx: &Context,
    tag: &str,
    change: Statement,
) -> Result<(bool, BanListRow), SqlError> {
    const EXPIRE: &str = "DELETE FROM limit_bans WHERE expires_at <= ? OR instr(entries, ?) != 2";
    const REBUILD: &str = "
        UPDATE limit_ban_list SET version = max(version + 1, CAST(? AS INTEGER)),
            entries = (SELECT coalesce(group_concat(entries, ''), '') FROM limit_bans)
        RETURNING version, entries";
    let [expire, rebuild] = [EXPIRE, REBUILD].map(|sql| Statement::new(sql).bind(cx.now()));
    let mut results = Results::of(cx, vec![expire.bind(tag), change, rebuild]).await?;
    results.0.next();
    let is_changed = results.has_rows()?;
    let list = results.rows()?.pop().ok_or_else(|| SqlError("limit_ban_list is empty".into()))?;
    Ok((is_changed, list))
}

/// Changes nothing if the ban is new and there are `max_bans` already.
pub(crate) async fn write_ban(
    cx: &Context,
    tag: &str,
    ban: BanRow,
    max_bans: usize,
) -> Result<(bool, BanListRow), SqlError> {
    const INSERT: &str = "
        INSERT OR REPLACE INTO limit_bans SELECT ?1, ?2, ?3, ?4
        WHERE (SELECT count(*) FROM limit_bans WHERE id != ?1) < ?5 RETURNING id";
    let insert = Statement::new(INSERT).bind(ban.id).bind(ban.details).bind(ban.entries);
    change_bans(cx, tag, insert.bind(ban.expires_at).bind(max_bans)).await
}

pub(crate) async fn delete_ban(
    cx: &Context,
    tag: &str,
    id: &str,
) -> Result<(bool, BanListRow), SqlError> {
    change_bans(
        cx,
        tag,
        Statement::new("DELETE FROM limit_bans WHERE id = ? RETURNING id").bind(id),
    )
    .await
}

pub(crate) async fn read_bans(cx: &Context) -> Result<Vec<BanRow>, SqlError> {
    const SELECT: &str = "SELECT * FROM limit_bans WHERE expires_at > ?";
    cx.sql(Statement::new(SELECT).bind(cx.now())).await?.decode()
}

// Refusals.

fn expire_refusals(cx: &Context) -> Statement {
    Statement::new("DELETE FROM limit_refusals WHERE hour < ?").bind(cx.now() / HOUR - 24)
}

/// Adds the rows that the budget has room for. Keys that were refused ten times or more may run it
/// twice as far ahead, so that a flood of one-off keys does not hide them.
pub(crate) async fn add_refusals(cx: &Context, rows: &[RefusalRow]) -> Result<(), SqlError> {
    macro_rules! affordable_rows {
        () => {
            "json_each(?1) WHERE (SELECT spent_until FROM limit_budgets WHERE name = 'refusals')
                < ?2 + ?3 * iif(value ->> 'count' < 10, 1, 2)"
        };
    }
    const INSERT: &str = concat!(
        "INSERT INTO limit_refusals
        SELECT (value ->> 'last_at') / 3600000, value ->> 'id', value ->> 'label',
            value ->> 'route', value ->> 'count', value ->> 'last_at' FROM ",
        affordable_rows!(),
        " ON CONFLICT DO UPDATE SET count = count + excluded.count, route = excluded.route,
            last_at = max(last_at, excluded.last_at)"
    );
    // A row is paid for twice, since it will be deleted, and the budget's own row once.
    const SPEND: &str = concat!(
        "UPDATE limit_budgets SET spent_until = max(spent_until, ?2) + ?4 * (2 * written.count + 1)
        FROM (SELECT count(*) AS count FROM ",
        affordable_rows!(),
        ") AS written WHERE name = 'refusals' AND written.count > 0"
    );
    let (rows, now) = (json::to_string(rows), cx.now());
    let [insert, spend] =
        [INSERT, SPEND].map(|sql| Statement::new(sql).bind(&*rows).bind(now).bind(DAY / 4));
    cx.sql_batch(vec![insert, spend.bind(price_of_row(cx)), expire_refusals(cx)]).await.map(drop)
}

/// The keys most refused in the last day. SQLite takes `route` from the row with the latest time.
pub(crate) async fn read_refusals(
    cx: &Context,
    name: &str,
    rows: usize,
) -> Result<Vec<RefusalRow>, SqlError> {
    const SELECT: &str = "
        SELECT id, label, route, sum(count) AS count, max(last_at) AS last_at FROM limit_refusals
        WHERE id > ?1 || ':' AND id < ?1 || ';' AND last_at > ?2
        GROUP BY id ORDER BY 4 DESC, 5 DESC LIMIT ?3";
    let select = Statement::new(SELECT).bind(name).bind(cx.now() - DAY).bind(rows);
    Results::of(cx, vec![select, expire_refusals(cx)]).await?.rows()
}

// Usage in an outage.

/// Writes all the `changes`, or none if another isolate has changed one of their rows since it was
/// read. Says whether it wrote, and gives the rows of `ids` as they now are.
pub(crate) async fn swap_usage(
    cx: &Context,
    changes: &[UsageChange<'_>],
    ids: &[&str],
) -> Result<(bool, StoredUsage), SqlError> {
    macro_rules! is_unchanged {
        () => {
            "NOT EXISTS (SELECT 1 FROM json_each(?1) AS seen
                LEFT JOIN limit_usage AS kept ON kept.id = seen.value ->> 'id'
                WHERE coalesce(kept.usage, '') != seen.value ->> 'before')"
        };
    }
    const SPEND: &str = concat!(
        "UPDATE limit_budgets SET spent_until = max(spent_until, ?2) + ?3 WHERE name = 'usage' AND ",
        is_unchanged!()
    );
    const WRITE: &str = concat!(
        "INSERT OR REPLACE INTO limit_usage
        SELECT value ->> 'id', value ->> 'after', value ->> 'expires_at' FROM json_each(?1) WHERE ",
        is_unchanged!(),
        " RETURNING id"
    );
    const SELECT: &str = "SELECT * FROM limit_usage WHERE id IN (SELECT value FROM json_each(?))";
    const HAS_BUDGET: &str =
        "SELECT name FROM limit_budgets WHERE name = 'usage' AND spent_until < ?";
    const EXPIRE: &str = "DELETE FROM limit_usage WHERE expires_at < ?";
    // Expiring reads the whole table, so only one write in this many does it.
    const EXPIRE_EVERY: u64 = 64;

    let (now, mut statements) = (cx.now(), Vec::new());
    if !changes.is_empty() {
        let price = price_of_row(cx) * (2 * changes.len() as u64 + 1);
        let changes = json::to_string(changes);
        statements.push(Statement::new(SPEND).bind(&*changes).bind(now).bind(price));
        statements.push(Statement::new(WRITE).bind(changes));
    }
    statements.push(Statement::new(SELECT).bind(json::to_string(ids)));
    // Outages are rare and short, so one may spend the rows of three days.
    statements.push(Statement::new(HAS_BUDGET).bind(now + 3 * DAY));
    if !changes.is_empty() && cx.random().is_multiple_of(EXPIRE_EVERY) {
        statements.push(Statement::new(EXPIRE).bind(now));
    }
    let mut results = Results::of(cx, statements).await?;
    let is_written = !changes.is_empty() && {
        results.0.next();
        results.has_rows()?
    };
    Ok((is_written, StoredUsage { rows: results.rows()?, may_write: results.has_rows()? }))
}

pub(crate) async fn delete_usage(cx: &Context, id: &str) -> Result<(), SqlError> {
    cx.sql(Statement::new("DELETE FROM limit_usage WHERE id = ?").bind(id)).await.map(drop)
}
