//! Keeps plans and bans in force when Redis has lost its copy of them.
//!
//! Beside the copy, Redis has a mark that says it is whole. A call that finds no mark asks D1
//! about its own keys, and has the copy restored in the background.

use std::cell::Cell;
use std::rc::Rc;

use weir_platform::Context;
use weir_platform::batcher::{Batcher, Linger};
use weir_platform::single_flight::InFlight;
use weir_platform::sql::SqlError;
use weir_platform::time::{Millis, SECOND};
use weir_redis::{RedisError, StoreError};

use crate::store::redis::{CopyStatus, Request};
use crate::store::sql::{self, AssignmentRow};
use crate::store::{Action, Standing};
use crate::{Assignment, Check, Limits};

/// The longest that a request waits for one query.
const QUERY_TIMEOUT: Millis = 2 * SECOND;
/// D1 runs one query at a time, so a busy isolate collects work for it.
pub(crate) const LINGER: Linger = Linger { at_most: 20, until_items: 100 };
const PAGE_ROWS: usize = 500;
/// Leaves most of an invocation's subrequests to the request itself.
const PAGES_PER_RESTORE: usize = 4;
/// How long D1 is left alone after a failure, and the longest that a restore which was cut short
/// can keep the next from starting.
const PAUSE: Millis = 5 * SECOND;

/// The assignments of all the ids in a batch, or `None` if D1 failed.
type Found = Option<Rc<[AssignmentRow]>>;

pub(crate) struct State {
    look_ups: Rc<Batcher<Vec<String>, Found>>,
    d1_paused_until: Cell<Millis>,
    in_flight: InFlight,
}

impl Default for State {
    fn default() -> Self {
        Self {
            look_ups: Batcher::new(LINGER),
            d1_paused_until: 0.into(),
            in_flight: InFlight::default(),
        }
    }
}

pub(crate) struct Outcome {
    pub is_banned: bool,
    /// One for each check, unless a ban stopped the action.
    pub standings: Vec<Standing>,
}

impl Limits {
    /// Runs the action in Redis, with plans and bans from D1 if Redis has lost them.
    pub(crate) async fn apply(
        &'static self,
        cx: &Context,
        request: Request<'_>,
    ) -> Result<Outcome, RedisError> {
        let asked_at = request.wants_bans.then(|| cx.now());
        let reply = self.run_apply(cx, request, &[]).await?;
        if reply.copy != CopyStatus::Ok {
            self.restore_in_background(cx);
        }
        let outcome = if reply.copy == CopyStatus::Lost {
            Box::pin(self.apply_with_d1(cx, request)).await?
        } else {
            asked_at.into_iter().for_each(|at| self.bans.confirm(reply.ban_list.as_deref(), at));
            Outcome { is_banned: reply.is_banned, standings: reply.standings }
        };
        let is_whole = outcome.is_banned || outcome.standings.len() == request.checks.len();
        is_whole.then_some(outcome).ok_or_else(|| RedisError::unreadable(cx))
    }

    async fn apply_with_d1(
        &'static self,
        cx: &Context,
        request: Request<'_>,
    ) -> Result<Outcome, RedisError> {
        let found = self.look_up(cx, request.checks).await;
        let is_banned = self.is_on_known_ban_list(request.address, cx.now());
        if is_banned && matches!(request.action, Action::Check(_) | Action::Charge) {
            return Ok(Outcome { is_banned, standings: Vec::new() });
        }
        // If D1 is down too, keys get the configured limit.
        let is_degraded = found.is_none();
        let found = found.unwrap_or_else(|| vec![Assignment::None; request.checks.len()]);
        let assignments: Vec<_> = found.iter().map(Assignment::to_string).collect();
        let mut reply = self.run_apply(cx, request, &assignments).await?;
        let is_degraded = is_degraded && reply.copy == CopyStatus::FromCaller;
        reply.standings.iter_mut().for_each(|standing| standing.is_degraded = is_degraded);
        Ok(Outcome { is_banned: is_banned || reply.is_banned, standings: reply.standings })
    }

    /// The checks' assignments from D1, or `None` if it is down. Also renews the known bans.
    pub(crate) async fn look_up(
        &'static self,
        cx: &Context,
        checks: &[Check],
    ) -> Option<Vec<Assignment>> {
        let read = async move |cx: Context, ids: Vec<Vec<String>>| {
            let (asked_at, all_ids) = (cx.now(), ids.concat());
            let query = async {
                match sql::read_assignments(&cx, &all_ids, self.bans.version()).await {
                    Err(error) if error.is_unmigrated() => Ok((Vec::new(), None)),
                    found => found,
                }
            };
            let rows = self.ask_d1(&cx, query).await.ok().map(|(rows, bans)| {
                self.bans.confirm(bans.map(|list| list.to_string()).as_deref(), asked_at);
                Rc::from(rows)
            });
            vec![rows; ids.len()]
        };
        let ids = checks.iter().flat_map(Check::ids).map(String::from).collect();
        let (item, timeout) = ((ids, 100 * checks.len()), QUERY_TIMEOUT + LINGER.at_most);
        let work = move |cx, ids| Box::pin(read(cx, ids)) as _;
        let rows = self.restore.look_ups.join(cx, item, timeout, work).await??;
        Some(checks.iter().map(|check| Assignment::find(check, &rows)).collect())
    }

    /// Runs a query that a request waits for. After a failure, the next ones fail at once.
    pub(crate) async fn ask_d1<T>(
        &self,
        cx: &Context,
        query: impl Future<Output = Result<T, SqlError>>,
    ) -> Result<T, SqlError> {
        if cx.now() < self.restore.d1_paused_until.get() {
            return Err(SqlError("it has just failed".into()));
        }
        let result = cx.within(QUERY_TIMEOUT, query).await;
        let result = result.unwrap_or_else(|| Err(SqlError("no answer in time".into())));
        result.inspect_err(|_| self.restore.d1_paused_until.set(cx.now() + PAUSE))
    }

    fn restore_in_background(&'static self, cx: &Context) {
        if self.restore.in_flight.start(cx.now(), PAUSE) {
            let background = cx.afresh();
            cx.spawn(async move {
                if self.restore_pages(&background).await.is_ok() {
                    self.restore.in_flight.end();
                }
            });
        }
    }

    /// Copies some pages. Redis keeps the cursor, so the next call of this goes on from there.
    async fn restore_pages(&self, cx: &Context) -> Result<(), StoreError> {
        let mut cursor = String::new();
        for _ in 0..PAGES_PER_RESTORE {
            let (rows, bans) = sql::read_page(cx, &cursor, PAGE_ROWS).await?;
            let next = rows.get(PAGE_ROWS - 1).map_or("", |row| &row.id);
            let bans = bans.filter(|_| next.is_empty());
            match self.copy_to_redis(cx, &rows, bans.as_ref(), Some((&cursor, next))).await? {
                Some(next) => cursor = next,
                None => break,
            }
        }
        Ok(())
    }
}
