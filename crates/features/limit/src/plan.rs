//! Plans and own limits assigned to keys. D1 is the record, and Redis holds a copy (`restore`).

use std::fmt;

use futures_util::future::join;
use schemars::JsonSchema;
use serde::Serialize;
use weir_platform::Context;
use weir_platform::sql::SqlError;
use weir_redis::RedisError;

use crate::check::{handle_of, hash_in};
use crate::store::sql::{self, AssignmentRow};
use crate::{Check, Limits};

/// What a key's encrypted label is for.
pub(crate) const LABEL: &str = "label";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Assignment {
    None,
    Plan(String),
    /// 0 blocks the key.
    Limit(u64),
}

impl Assignment {
    fn parse(text: &str) -> Self {
        match text.split_once(':') {
            Some(("plan", name)) => Self::Plan(name.into()),
            Some(("limit", limit)) => limit.parse().map_or(Self::None, Self::Limit),
            _ => Self::None,
        }
    }

    /// The check's assignment among `rows`.
    pub(crate) fn find(check: &Check, rows: &[AssignmentRow]) -> Self {
        let row = check.ids().find_map(|id| rows.iter().find(|row| row.id == id));
        row.map_or(Self::None, |row| Self::parse(&row.assignment))
    }

    /// The key's own limit comes first, then the call's plan, then the key's plan.
    pub(crate) fn limit_for(&self, check: &Check) -> u64 {
        match (self, check.plan) {
            (Self::Limit(limit), _) => *limit,
            (Self::Plan(name), None) => {
                check.limit.plans.get(name).map_or(check.limit.limit, |plan| plan.0)
            }
            _ => check.configured_limit(),
        }
    }

    pub fn into_plan_and_limit(self) -> (Option<String>, Option<u64>) {
        match self {
            Self::None => (None, None),
            Self::Plan(plan) => (Some(plan), None),
            Self::Limit(limit) => (None, Some(limit)),
        }
    }
}

/// As it is stored.
impl fmt::Display for Assignment {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => write!(out, "none"),
            Self::Plan(name) => write!(out, "plan:{name}"),
            Self::Limit(limit) => write!(out, "limit:{limit}"),
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct AssignedPlan {
    /// Masked if it may be a secret. Null if Weir knows only its hash.
    pub key: Option<String>,
    /// Stands for the key in look-up, reset and plan calls.
    pub handle: String,
    pub plan: Option<String>,
    /// The key's own limit. 0 blocks it.
    pub limit: Option<u64>,
}

/// Why a change to a plan or a ban failed. It is safe to make it again.
#[derive(Debug, thiserror::Error)]
pub enum ChangeError {
    #[error(transparent)]
    NotRecorded(#[from] SqlError),
    #[error("{0}; the change is in D1 but not yet in force: send it again")]
    NotInForce(#[from] RedisError),
    #[error("there are {} bans already; remove some, or ban whole networks", crate::MAX_BANS)]
    TooManyBans,
}

impl Limits {
    /// Records the assignment in D1, then in Redis.
    pub async fn assign(
        &'static self,
        cx: &Context,
        check: &Check,
        assignment: &Assignment,
    ) -> Result<(), ChangeError> {
        let label = || check.label().map(|label| self.cipher().encrypt(cx, LABEL, &label));
        let assigned = (*assignment != Assignment::None).then(|| (assignment.to_string(), label()));
        let rows = sql::write_assignment(cx, &check.ids().collect::<Vec<_>>(), assigned).await?;
        let copy = self.copy_to_redis(cx, &rows, None, None);
        let ((), copied) = join(self.return_prepaid(cx, check), copy).await;
        self.forget_answers(check);
        Ok(copied.map(drop)?)
    }

    pub async fn assignment(&self, cx: &Context, check: &Check) -> Result<Assignment, SqlError> {
        let ids: Vec<_> = check.ids().map(String::from).collect();
        let (rows, _) = sql::read_assignments(cx, &ids, self.bans.version()).await?;
        Ok(Assignment::find(check, &rows))
    }

    /// Up to `count` of a limit's assignments, after the one with the handle `after`.
    /// `None` if that is not a handle.
    pub async fn assignments(
        &self,
        cx: &Context,
        name: &str,
        after: Option<&str>,
        count: usize,
    ) -> Option<Result<Vec<AssignedPlan>, SqlError>> {
        let describe = |row: AssignmentRow| {
            let (plan, limit) = Assignment::parse(&row.assignment).into_plan_and_limit();
            let key = row.label.and_then(|label| self.cipher().decrypt(LABEL, &label));
            AssignedPlan { key, handle: handle_of(&row.id), plan, limit }
        };
        let rows = sql::list_assignments(cx, name, after.map_or(Some(""), hash_in)?, count).await;
        Some(rows.map(|rows| rows.into_iter().map(describe).collect()))
    }
}
