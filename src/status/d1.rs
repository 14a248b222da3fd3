//! Whether D1 answers, has Weir's tables, and computes as Weir expects.

use std::collections::BTreeSet;

use serde::Deserialize;

use super::{Findings, Level, work};
use weir_counter::MAX_TOTAL;
use weir_platform::Context;
use weir_platform::sql::Statement;
use weir_platform::time::{Millis, SECOND};

use crate::app::App;
use crate::cron;

const MIGRATIONS: [&str; 6] = [
    include_str!("../../migrations/0001_limits.sql"),
    include_str!("../../migrations/0002_counters.sql"),
    include_str!("../../migrations/0003_queues.sql"),
    include_str!("../../migrations/0004_limits.sql"),
    include_str!("../../migrations/0005_counters.sql"),
    include_str!("../../migrations/0006_outboxes.sql"),
];

/// All that `migrations/` creates, in order of name.
pub fn tables() -> BTreeSet<&'static str> {
    let created = MIGRATIONS.iter().flat_map(|sql| sql.split("CREATE TABLE ").skip(1));
    created.filter_map(|rest| rest.split_whitespace().next()).collect()
}

const PATIENCE: Millis = 5 * SECOND;

// The largest total, once as a bound number and once through JSON.
const PROBE: &str = "
    SELECT name FROM sqlite_master WHERE type = 'table'
    UNION ALL SELECT CAST(?1 AS INTEGER) || '=' || (value ->> 0) FROM json_each(?2)";

#[derive(Deserialize)]
struct Row {
    name: String,
}

async fn names(cx: &Context, statement: Statement) -> Result<Vec<String>, String> {
    let rows = cx.within(PATIENCE, cx.sql(statement)).await.ok_or("D1 did not answer in 5 s")?;
    let rows = rows.and_then(|rows| rows.decode::<Row>()).map_err(|error| error.to_string())?;
    Ok(rows.into_iter().map(|row| row.name).collect())
}

pub async fn check(app: &'static App, cx: &Context, findings: &mut Findings) {
    if let Err(cause) = check_tables(app, cx, findings).await {
        let advice = "Check that wrangler.toml binds a D1 database as DB, and its daily quota.";
        findings.add(Level::Fail, "d1", &cause, advice);
    }
}

async fn check_tables(
    app: &'static App,
    cx: &Context,
    findings: &mut Findings,
) -> Result<(), String> {
    let started = cx.now();
    let probe = Statement::new(PROBE).bind(MAX_TOTAL).bind(format!("[[{MAX_TOTAL}]]"));
    let mut found = names(cx, probe).await?;
    if found.pop() != Some(format!("{MAX_TOTAL}={MAX_TOTAL}")) {
        return Err("it does not keep whole numbers exact up to 2^53".into());
    }
    findings.ok("d1", &format!("a query takes {} ms", cx.now().saturating_sub(started)));

    let mut missing = Vec::from_iter(tables());
    missing.retain(|table| !found.iter().any(|name| name == table));
    if !missing.is_empty() {
        let detail = ["these tables are missing: ", &missing.join(", ")].concat();
        let advice = "Run `weir deploy`, or `wrangler d1 migrations apply DB --remote`.";
        findings.add(Level::Fail, "d1:migrations", &detail, advice);
        return Ok(());
    }
    findings.ok("d1:migrations", "every table is there");
    work::check_cron(
        app.config,
        cx,
        &cron::last_runs(app.config, cx).await.map_err(|error| error.to_string())?,
        findings,
    );
    for topic in app.topics.backlogged(cx).await.map_err(|error| error.to_string())? {
        let (check, detail) = (["topic:", &topic].concat(), "events from an outage wait in D1");
        findings.add(Level::Warn, &check, detail, "Cron publishes them once Redis answers.");
    }
    Ok(())
}
