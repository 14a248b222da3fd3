//! The limits' calls to Redis and D1.

use serde::Deserialize;
use weir_platform::sql::{SqlError, Statement};
use weir_platform::time::Millis;
use weir_platform::{Context, json};
use weir_redis::{Key, Op, RedisError, Script, args, script};

use crate::config::{LimitRule, Per};
use crate::{Check, Limits};

/// It runs before the page cache's read, with which it shares a call.
static APPLY: Script = script!(
    "limit/sliding_window",
    "limit/token_bucket",
    "limit/fixed_window",
    "limit/usage",
    "limit/rule",
    "limit/apply"
)
.shared(0);
static ASSIGN: Script = script!("limit/assign");

/// Upstash locks every key that a script declares, so one mark would make all checks queue.
const LOADED_MARKS: [&str; 8] = ["0", "1", "2", "3", "4", "5", "6", "7"];

const NEXT_VERSION: &str = "
    UPDATE limit_version SET version = max(version + 1, CAST(?3 AS INTEGER))
    RETURNING ?1 AS id, ?2 AS assignment, version";
const ASSIGN_ROW: &str =
    "INSERT OR REPLACE INTO limit_assignments SELECT ?, ?, version FROM limit_version";
const DELETE_ROW: &str = "DELETE FROM limit_assignments WHERE id = ?";
const SELECT_ROWS: &str =
    "SELECT * FROM limit_assignments WHERE id IN (SELECT value FROM json_each(?))";
const SELECT_PAGE: &str = "SELECT * FROM limit_assignments WHERE id > ? ORDER BY id LIMIT ?";

pub(crate) enum Action {
    Check,
    Peek,
    Refund,
    Reset,
    /// Tops a grant up to the check's cost.
    Prepay(GrantChange),
}

args! {
    struct ApplyRequest<'a> {
        caller: u64,
        action: &'a str,
        subjects: Vec<Subject<'a>>,
        grant: Option<&'a GrantChange>,
    }

    struct Subject<'a> {
        key: Key,
        assignment_key: Key,
        loaded_key: Key,
        rule: ScriptRule,
        amount: u64,
        plan: &'a str,
        assignment_in_d1: Option<&'a String>,
    }

    struct ScriptRule {
        algorithm: &'static str,
        per_ms: Millis,
        limit: u64,
        burst: Option<u64>,
        is_shadow: bool,
        plans: Vec<ScriptPlan>,
    }

    struct ScriptPlan {
        name: &'static str,
        limit: u64,
    }

    pub(crate) struct GrantChange {
        pub id: u32,
        pub spent: u64,
        pub keep: u64,
        pub span_ms: Millis,
    }

    struct AssignRequest<'a> {
        page: Option<RestorePage<'a>>,
        assignments: Vec<ScriptAssignment<'a>>,
    }

    struct RestorePage<'a> {
        cursor_key: Key,
        loaded_keys: Vec<Key>,
        from: &'a str,
        to: &'a str,
    }

    struct ScriptAssignment<'a> {
        key: Key,
        version: u64,
        text: &'a str,
    }
}

#[derive(Deserialize)]
pub(crate) struct Applied {
    pub status: PlanStatus,
    pub standings: Vec<Standing>,
}

/// What Redis knew of the subjects' assignments.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum PlanStatus {
    Ok,
    /// Its copy is due to be refreshed.
    PlansDue,
    /// It has no copy, and used what the request said.
    PlansFromCaller,
    /// It has no copy, and did nothing.
    PlansLost,
}

/// Where one subject stands after an action.
#[derive(Clone, Copy, Deserialize)]
pub(crate) struct Standing {
    pub limit: u64,
    pub remaining: u64,
    pub reset_ms: Millis,
    result: i64,
    /// Neither Redis nor D1 could say whether the subject has a plan.
    #[serde(skip)]
    pub is_guess: bool,
}

impl Standing {
    /// The wait until the cost fits, `None` if it never can. For a grant, its new size.
    pub fn result(self) -> Option<u64> {
        self.result.try_into().ok()
    }
}

/// An assignment as D1 holds it.
#[derive(Deserialize)]
pub(crate) struct Row {
    pub id: String,
    pub assignment: String,
    version: u64,
}

fn script_rule(rule: &'static LimitRule) -> ScriptRule {
    ScriptRule {
        algorithm: rule.algorithm.as_str().get(..1).unwrap_or_default(),
        per_ms: if let Per::Span(span) = rule.per { span } else { 0 },
        limit: rule.limit,
        burst: rule.burst,
        is_shadow: rule.shadow,
        plans: rule.plans.iter().map(|(name, plan)| ScriptPlan { name, limit: plan.0 }).collect(),
    }
}

impl Limits {
    /// `assignments` is what D1 holds for each check, or empty if it was not asked. Only a peek is
    /// sent again after a lost reply, so nothing can be charged twice.
    pub(crate) async fn run_apply(
        &self,
        cx: &Context,
        action: &Action,
        checks: &[Check],
        assignments: &[String],
    ) -> Result<Applied, RedisError> {
        let subjects = checks.iter().enumerate().map(|(index, check)| Subject {
            key: self.redis.key(&["limit", &check.id]),
            assignment_key: self.redis.key(&["plan", &check.id]),
            loaded_key: self.loaded_key(&check.id),
            rule: script_rule(check.limit.rule),
            amount: check.cost,
            plan: check.plan_name(),
            assignment_in_d1: assignments.get(index),
        });
        let (name, grant) = match action {
            Action::Check => ("check", None),
            Action::Peek => ("peek", None),
            Action::Refund => ("refund", None),
            Action::Reset => ("reset", None),
            Action::Prepay(change) => ("prepay", Some(change)),
        };
        let request =
            ApplyRequest { caller: cx.id(), action: name, subjects: subjects.collect(), grant };
        let op = Op::script(&APPLY, request);
        self.redis.run(cx, if matches!(action, Action::Peek) { op.repeatable() } else { op }).await
    }

    fn loaded_key(&self, id: &str) -> Key {
        let hash_byte = id.bytes().nth_back(1).map_or(0, usize::from);
        self.redis.key(&["plans", LOADED_MARKS.get(hash_byte % LOADED_MARKS.len()).unwrap_or(&"0")])
    }

    /// Copies assignments to Redis. `page` gives the cursors that a page of a restore goes from and
    /// to, and the reply is then the cursor to go on from.
    pub(crate) async fn copy_assignments(
        &self,
        cx: &Context,
        rows: &[Row],
        page: Option<(&str, &str)>,
    ) -> Result<Option<String>, RedisError> {
        let page = page.map(|(from, to)| RestorePage {
            cursor_key: self.redis.key(&["plans", "cursor"]),
            loaded_keys: LOADED_MARKS.map(|name| self.redis.key(&["plans", name])).into(),
            from,
            to,
        });
        let assignments = rows.iter().map(|row| ScriptAssignment {
            key: self.redis.key(&["plan", &row.id]),
            version: row.version,
            text: &row.assignment,
        });
        let request = AssignRequest { page, assignments: assignments.collect() };
        self.redis.run(cx, Op::script(&ASSIGN, request).repeatable()).await
    }
}

/// Stores an assignment in D1, or removes it. Gives the row with its new version.
pub(crate) async fn write_assignment(
    cx: &Context,
    id: &str,
    text: &str,
    is_removal: bool,
) -> Result<Vec<Row>, SqlError> {
    let change = match is_removal {
        true => Statement::new(DELETE_ROW).bind(id),
        false => Statement::new(ASSIGN_ROW).bind(id).bind(text),
    };
    let next_version = Statement::new(NEXT_VERSION).bind(id).bind(text).bind(cx.now());
    cx.sql_batch(vec![next_version, change]).await?.into_iter().next().unwrap_or_default().decode()
}

pub(crate) async fn read_assignments(cx: &Context, ids: &[&str]) -> Result<Vec<Row>, SqlError> {
    cx.sql(Statement::new(SELECT_ROWS).bind(json::to_string(ids))).await?.decode()
}

pub(crate) async fn read_page(
    cx: &Context,
    after: &str,
    rows: usize,
) -> Result<Vec<Row>, SqlError> {
    cx.sql(Statement::new(SELECT_PAGE).bind(after).bind(rows)).await?.decode()
}
