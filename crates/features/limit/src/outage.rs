//! Decides by each limit's `on_outage` when Redis cannot.

use std::cell::RefCell;
use std::net::IpAddr;

use lru::LruCache;
use weir_platform::Context;
use weir_platform::batcher::Batcher;
use weir_platform::sql::SqlError;
use weir_platform::time::{Millis, SECOND};
use weir_redis::{Outage, RedisError};

use crate::config::OnOutage;
use crate::decision::all_allow;
use crate::memory::MAX_SUBJECTS;
use crate::restore::LINGER;
use crate::store::redis::Request;
use crate::store::{Action, Standing, sql};
use crate::usage::{self, Account, Limited, Usage};
use crate::{Assignment, Check, Decision, Limits, database};

/// How long a key's assignment is used before D1 is asked again.
const TRUST_ASSIGNMENT_FOR: Millis = SECOND;

pub(crate) struct State {
    usages: RefCell<LruCache<String, Usage>>,
    /// What D1 last said of each id, and when.
    assignments: RefCell<LruCache<String, (Assignment, Millis)>>,
    pub database: database::Operations,
}

impl Default for State {
    fn default() -> Self {
        Self {
            usages: LruCache::sparse(MAX_SUBJECTS).into(),
            assignments: LruCache::sparse(MAX_SUBJECTS).into(),
            database: Batcher::new(LINGER),
        }
    }
}

fn is_in_database(one: &Limited) -> bool {
    one.check.limit.on_outage() == OnOutage::Database
}

fn decisions(limited: &[Limited], standings: Vec<Standing>) -> Vec<Decision> {
    let pairs = limited.iter().zip(standings);
    pairs.map(|(one, standing)| Decision::new(&one.check, standing)).collect()
}

impl Limits {
    /// `None` if the address is banned. Gives `error` back if a limit would rather fail than guess.
    pub(crate) async fn decide_in_outage(
        &'static self,
        cx: &Context,
        action: &Action,
        checks: &[Check],
        address: Option<IpAddr>,
        error: RedisError,
    ) -> Result<Option<Vec<Decision>>, RedisError> {
        cx.record("degraded", "limit", 1);
        let policy = |check: &Check| check.limit.on_outage();
        if checks.iter().any(|check| policy(check) == OnOutage::Deny && !check.limit.shadow) {
            return Err(error);
        }
        let mut limited = self.with_limits(cx, checks, address.is_some()).await;
        let now = cx.now();
        if self.is_on_known_ban_list(address, now) {
            return Ok(None);
        }
        if error.outage() == Some(Outage::Full) && limited.iter().any(is_in_database) {
            self.read_full_redis(cx, checks, &mut limited).await;
        }
        // A limit that is not counted lets everything pass, and a refusal by Redis still stands.
        let given = |Limited { check, limit, .. }: &Limited| match policy(check) {
            OnOutage::Allow | OnOutage::Deny => Some(Decision::fits(*limit)),
            OnOutage::Local | OnOutage::Database => self.standing_refusal(check, now),
        };
        let given: Vec<_> = limited.iter().map(given).collect();
        let is_refused = given.iter().flatten().any(|decision| !decision.allowed);
        let counted = limited.into_iter().zip(&given).filter(|(_, given)| given.is_none());
        let counted: Vec<_> = counted.map(|(limited, _)| limited).collect();
        let action = if is_refused { &Action::Peek } else { action };
        let mut counted = self.count(cx, action, &counted).await.into_iter();
        let all = given.into_iter().filter_map(|given| given.or_else(|| counted.next()));
        Ok(Some(all.map(|decision| Decision { degraded: true, ..decision }).collect()))
    }

    /// A full Redis can still be read, so the count need not start from zero.
    async fn read_full_redis(
        &'static self,
        cx: &Context,
        checks: &[Check],
        limited: &mut [Limited],
    ) {
        // In a lane without checks, since one failed write fails every request of a script call.
        let (cx, asked_at) = (&cx.patient(), cx.now());
        let Ok(outcome) = self.apply(cx, Request::new(&Action::Peek, checks)).await else { return };
        for (one, standing) in limited.iter_mut().zip(outcome.standings) {
            one.used_in_redis =
                one.check.limit.capacity(standing.limit).saturating_sub(standing.remaining);
            self.keep_refusal(&one.check, Decision::new(&one.check, standing), asked_at);
        }
    }

    /// Forgets what a key has used during the outage, though not what Redis knows of it.
    pub(crate) async fn reset_in_outage(&self, cx: &Context, check: &Check) {
        self.outage.usages.borrow_mut().pop(&check.id);
        if check.limit.on_outage() == OnOutage::Database {
            let _ = self.ask_d1(cx, sql::delete_usage(cx, &check.id)).await;
        }
    }

    /// Charges all or none, though some are counted in memory and some in D1.
    async fn count(&'static self, cx: &Context, action: &Action, all: &[Limited]) -> Vec<Decision> {
        let (shared, local): (Vec<_>, Vec<_>) = all.iter().cloned().partition(is_in_database);
        let asked_at = cx.now();
        let mut of_local = decisions(&local, self.apply_in_memory(action, &local, asked_at));
        if shared.is_empty() {
            return of_local;
        }
        let action = if all_allow(&of_local) { action } else { &Action::Peek };
        let of_shared = match self.apply_in_database(cx, action.clone(), shared.clone()).await {
            Ok(standings) => {
                let of_shared = decisions(&shared, standings);
                let answers = shared.iter().zip(&of_shared);
                answers
                    .for_each(|(one, decision)| self.keep_refusal(&one.check, *decision, asked_at));
                of_shared
            }
            Err(error) => {
                cx.warn("limit_counted_locally", error);
                decisions(&shared, self.apply_in_memory(action, &shared, cx.now()))
            }
        };
        if matches!(action, Action::Check(_)) && !all_allow(&of_shared) {
            let charged = local.chunks(1).zip(&mut of_local).filter(|(_, it)| it.reason.is_none());
            for (one, decision) in charged {
                let refunded = decisions(one, self.apply_in_memory(&Action::Refund, one, cx.now()));
                *decision = refunded.first().copied().unwrap_or(*decision);
            }
        }
        let (mut of_shared, mut of_local) = (of_shared.into_iter(), of_local.into_iter());
        let next = |one| if is_in_database(one) { of_shared.next() } else { of_local.next() };
        all.iter().filter_map(next).collect()
    }

    /// Settles a reservation that was made in an outage, wherever it was counted.
    pub(crate) async fn settle_in_outage(
        &'static self,
        cx: &Context,
        action: &Action,
        checks: &[Check],
    ) -> Result<Vec<Standing>, SqlError> {
        let limited = self.with_limits(cx, checks, false).await;
        let in_memory = self.apply_in_memory(action, &limited, cx.now());
        let found = limited.iter().zip(&in_memory);
        if found.clone().all(|(one, standing)| standing.is_found || !is_in_database(one)) {
            return Ok(in_memory);
        }
        let in_database = self.apply_in_database(cx, action.clone(), limited.clone()).await?;
        let choose = |((one, local), shared)| if is_in_database(one) { shared } else { local };
        Ok(found.zip(&in_database).map(choose).copied().collect())
    }

    fn apply_in_memory(&self, action: &Action, limited: &[Limited], now: Millis) -> Vec<Standing> {
        let mut usages = self.outage.usages.borrow_mut();
        let mut accounts = Vec::new();
        for one in limited {
            accounts
                .push(Account::new(one, usages.get(&one.check.id).cloned().unwrap_or_default()));
        }
        let standings = usage::apply(action, &mut accounts, now);
        for account in accounts.into_iter().filter(|account| account.is_changed) {
            usages.put(account.check.id.clone(), account.usage);
        }
        standings
    }

    /// Gives each check its key's limit, by the plans in D1. If D1 is down too, a key keeps the
    /// limit that this isolate last saw it have.
    async fn with_limits(
        &'static self,
        cx: &Context,
        checks: &[Check],
        needs_bans: bool,
    ) -> Vec<Limited> {
        let (known, now) = (&self.outage.assignments, cx.now());
        let is_settled = |check: &Check| {
            let is_fresh = |(_, at): &(Assignment, Millis)| now < at + TRUST_ASSIGNMENT_FOR;
            check.limit.on_outage() == OnOutage::Allow
                || known.borrow().peek(&check.id).is_some_and(is_fresh)
        };
        let must_ask = !checks.iter().all(is_settled) || (needs_bans && !self.bans.are_fresh(now));
        if must_ask && let Some(found) = self.look_up(cx, checks).await {
            for (check, assignment) in checks.iter().zip(found) {
                known.borrow_mut().put(check.id.clone(), (assignment, now));
            }
        }
        let limit_of = |check: &Check| {
            let assigned = known.borrow().peek(&check.id).map(|(known, _)| known.limit_for(check));
            assigned.or_else(|| self.last_limit(check)).unwrap_or(check.configured_limit())
        };
        checks
            .iter()
            .map(|check| Limited { check: check.clone(), limit: limit_of(check), used_in_redis: 0 })
            .collect()
    }
}
