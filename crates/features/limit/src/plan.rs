//! Plans and own limits assigned to keys.
//!
//! D1 is the record. Redis holds a copy, which a check reads along with the usage, and marks
//! that say the copy is whole. A check that finds no mark asks D1, and has the copy restored.

use std::cell::Cell;

use futures_util::future::join;
use weir_platform::Context;
use weir_platform::single_flight::InFlight;
use weir_platform::sql::SqlError;
use weir_platform::time::{Millis, SECOND};
use weir_redis::{RedisError, StoreError};

use crate::store::{self, Action, PlanStatus, Standing};
use crate::{Check, Limits};

const NONE: &str = "none";
/// The script takes this for no assignment too.
const UNKNOWN: &str = "unknown";
const LOOK_UP_TIMEOUT: Millis = 2 * SECOND;
const PAGE_ROWS: usize = 500;
/// Leaves most of an invocation's subrequests to the request itself.
const PAGES_PER_RESTORE: usize = 4;
/// After a failure, and the longest that a restore cut short can keep the next from starting.
const PAUSE: Millis = 5 * SECOND;

#[derive(Default)]
pub(crate) struct Pauses {
    /// Until when D1 is not asked, and what to take every assignment for meanwhile.
    look_ups_until: Cell<(Millis, &'static str)>,
    restore: InFlight,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Assignment {
    None,
    Plan(String),
    /// 0 blocks the key.
    Limit(u64),
}

#[derive(Debug, thiserror::Error)]
pub enum AssignError {
    #[error(transparent)]
    NotRecorded(#[from] SqlError),
    #[error("{0}; the change is in D1 but not yet in force: send it again")]
    NotInForce(#[from] RedisError),
}

impl Limits {
    /// Records the assignment in D1, then in Redis. After an error, call it again.
    pub async fn assign(
        &'static self,
        cx: &Context,
        check: &Check,
        assignment: &Assignment,
    ) -> Result<(), AssignError> {
        let text = match assignment {
            Assignment::None => NONE.into(),
            Assignment::Plan(name) => format!("plan:{name}"),
            Assignment::Limit(limit) => format!("limit:{limit}"),
        };
        let rows = store::write_assignment(cx, &check.id, &text, text == NONE).await?;
        let ((), copied) =
            join(self.return_prepaid(cx, check), self.copy_assignments(cx, &rows, None)).await;
        self.forget_answer(check);
        Ok(copied.map(drop)?)
    }

    pub async fn assignment(&self, cx: &Context, check: &Check) -> Result<Assignment, SqlError> {
        let text = select(cx, std::slice::from_ref(check)).await?.pop().unwrap_or_default();
        Ok(match text.split_once(':') {
            Some(("plan", name)) => Assignment::Plan(name.into()),
            Some(("limit", limit)) => limit.parse().map_or(Assignment::None, Assignment::Limit),
            _ => Assignment::None,
        })
    }

    /// Runs the action in Redis, with the subjects' assignments from D1 if Redis has lost them.
    pub(crate) async fn apply(
        &'static self,
        cx: &Context,
        action: &Action,
        checks: &[Check],
    ) -> Result<Vec<Standing>, RedisError> {
        let mut assignments = self.assumed(cx, checks);
        let mut applied = self.run_apply(cx, action, checks, &assignments).await?;
        if applied.status != PlanStatus::Ok {
            self.restore_in_background(cx);
        }
        if applied.status == PlanStatus::PlansLost {
            assignments = Box::pin(self.look_up(cx, checks)).await;
            applied = Box::pin(self.run_apply(cx, action, checks, &assignments)).await?;
        }
        let is_guess = applied.status == PlanStatus::PlansFromCaller
            && assignments.first().is_some_and(|assignment| assignment == UNKNOWN);
        applied.standings.iter_mut().for_each(|standing| standing.is_guess = is_guess);
        let is_whole = applied.standings.len() == checks.len();
        is_whole.then_some(applied.standings).ok_or_else(|| RedisError::unreadable(cx))
    }

    pub(crate) async fn apply_one(
        &'static self,
        cx: &Context,
        action: &Action,
        check: &Check,
    ) -> Result<Standing, RedisError> {
        let standing = self.apply(cx, action, std::slice::from_ref(check)).await?.pop();
        standing.ok_or_else(|| RedisError::unreadable(cx))
    }

    /// What to take the checks' assignments for if Redis has lost them: nothing is assumed unless D1
    /// has just failed.
    fn assumed(&self, cx: &Context, checks: &[Check]) -> Vec<String> {
        let (paused_until, assignment) = self.memory.pauses.look_ups_until.get();
        let is_paused = paused_until > 0 && cx.now() < paused_until;
        if is_paused { vec![assignment.into(); checks.len()] } else { Vec::new() }
    }

    /// The checks' assignments from D1. If that fails too, they get the configured limit.
    async fn look_up(&self, cx: &Context, checks: &[Check]) -> Vec<String> {
        let assignment = match cx.within(LOOK_UP_TIMEOUT, select(cx, checks)).await {
            Some(Ok(assignments)) => return assignments,
            Some(Err(error)) if error.is_unmigrated() => NONE,
            _ => UNKNOWN,
        };
        self.memory.pauses.look_ups_until.set((cx.now() + PAUSE, assignment));
        self.assumed(cx, checks)
    }

    fn restore_in_background(&'static self, cx: &Context) {
        let restore = &self.memory.pauses.restore;
        if restore.start(cx.now(), PAUSE) {
            let background = cx.afresh();
            cx.spawn(async move {
                if self.restore(&background).await.is_ok() {
                    restore.end();
                }
            });
        }
    }

    /// Copies some pages. Redis keeps the cursor, so the next check to call this goes on from there.
    async fn restore(&self, cx: &Context) -> Result<(), StoreError> {
        let mut cursor = String::new();
        for _ in 0..PAGES_PER_RESTORE {
            let rows = store::read_page(cx, &cursor, PAGE_ROWS).await?;
            let next = rows.get(PAGE_ROWS - 1).map_or("", |row| &row.id);
            match self.copy_assignments(cx, &rows, Some((&cursor, next))).await? {
                Some(next) => cursor = next,
                None => break,
            }
        }
        Ok(())
    }
}

async fn select(cx: &Context, checks: &[Check]) -> Result<Vec<String>, SqlError> {
    let ids: Vec<&str> = checks.iter().map(|check| &*check.id).collect();
    let rows = store::read_assignments(cx, &ids).await?;
    let find = |id: &str| rows.iter().find(|row| row.id == id).map_or(NONE, |row| &row.assignment);
    Ok(ids.into_iter().map(|id| find(id).to_owned()).collect())
}
