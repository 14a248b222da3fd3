//! Prepaid units, which let an isolate admit a hot key's requests without waiting for Redis.
//!
//! Redis sets about a second of the key's traffic aside for the isolate: a grant. It counts the
//! grant as taken from the start, and charges all of it at its end unless the isolate reports
//! first what it spent. So prepaid units never over-admit, even if the isolate dies.

use std::slice;

use weir_platform::Context;
use weir_platform::config::Named;
use weir_platform::time::{Millis, SECOND};

use crate::check::Policy;
use crate::config::Plan;
use crate::store::redis::{GrantChange, Request};
use crate::store::{Action, Standing};
use crate::{Check, Decision, Limits};

/// How long a grant lasts. It also bounds how late a ban or a change of plan takes effect.
const SPAN: Millis = SECOND;
const RENEW_AFTER: Millis = SPAN / 2;
/// Early enough for the unspent units to be back before the grant ends.
const RELEASE_AFTER: Millis = SPAN * 3 / 4;
/// On a slower Redis, grants would end before they could be renewed.
const MAX_TRIP: Millis = SPAN / 4;
/// Requests within one span that make a key hot. With fewer, a grant costs more than it saves.
const HOT_REQUESTS: u64 = 32;
/// A grant is at most this many times the demand seen since the last one.
const MAX_GROWTH: u64 = 8;
/// Without room for this many requests a key is not prepaid, so a limit of the size that people
/// watch counts down one by one, and every limit is used to its last unit.
const MIN_REQUESTS_LEFT: u64 = 10_000;

/// One subject's recent traffic through this isolate, and the grant that serves it.
#[derive(Default)]
pub(crate) struct Demand {
    since: Millis,
    requests: u64,
    units: u64,
    grant: Option<Box<Grant>>,
}

struct Grant {
    id: u32,
    policy: Policy,
    plan: Option<Named<Plan>>,
    limit: u64,
    /// As Redis knows it.
    size: u64,
    unspent: u64,
    /// When the call that granted it was sent.
    granted_at: Millis,
    /// When the call now under way was sent.
    asking_since: Option<Millis>,
}

impl Demand {
    pub fn can_pay(&self, check: &Check, now: Millis) -> bool {
        self.grant.as_ref().is_some_and(|grant| {
            grant.policy == check.policy()
                && !check.reserves()
                && grant.unspent >= check.cost
                && now < grant.granted_at + SPAN
        })
    }

    fn count(&mut self, cost: u64) {
        self.requests += 1;
        self.units = self.units.saturating_add(cost);
    }

    /// What the next span will need at the rate seen. Starts counting afresh.
    fn take_forecast(&mut self, now: Millis) -> u64 {
        let elapsed = now.saturating_sub(self.since).max(SPAN / MAX_GROWTH);
        let forecast = self.units.saturating_mul(SPAN) / elapsed;
        (self.since, self.requests, self.units) = (now, 0, 0);
        forecast
    }
}

impl Limits {
    /// Pays a cost for which [`Demand::can_pay`] was true.
    pub(crate) fn spend_prepaid(
        &'static self,
        cx: &Context,
        check: &Check,
        demand: &mut Demand,
        now: Millis,
    ) -> Option<Decision> {
        demand.count(check.cost);
        let grant = demand.grant.as_mut()?;
        grant.unspent = grant.unspent.checked_sub(check.cost)?;
        // Other isolates may have used up the rest by now, so only the prepaid units are promised.
        let decision = Decision {
            remaining: Some(grant.unspent),
            reset_ms: Some((grant.granted_at + RENEW_AFTER).saturating_sub(now)),
            ..Decision::fits(grant.limit)
        };
        let is_due = grant.unspent < grant.size / 2 || now >= grant.granted_at + RENEW_AFTER;
        if is_due && demand.requests >= HOT_REQUESTS / 4 {
            self.prepay(cx, check, demand, now);
        }
        Some(decision)
    }

    /// Counts a check that Redis admitted, and asks for a grant if the key has become hot.
    pub(crate) fn note_admitted(
        &'static self,
        cx: &Context,
        check: &Check,
        demand: &mut Demand,
        decision: &Decision,
        asked_at: Millis,
    ) {
        if asked_at >= demand.since + SPAN {
            demand.take_forecast(asked_at);
        }
        demand.count(check.cost);
        if demand.requests < HOT_REQUESTS
            || decision.remaining < Some(MIN_REQUESTS_LEFT * check.cost)
        {
            return;
        }
        let now = cx.now();
        if now <= asked_at + MAX_TRIP {
            self.prepay(cx, check, demand, now);
        }
    }

    /// Takes or renews a grant in the background. Requests go on spending the old one meanwhile.
    fn prepay(&'static self, cx: &Context, check: &Check, demand: &mut Demand, now: Millis) {
        // Drop a grant that has ended, in case the request that was to renew or return it died.
        demand.grant.take_if(|grant| now >= grant.asking_since.unwrap_or(grant.granted_at) + SPAN);
        let is_taken =
            |grant: &Grant| grant.asking_since.is_some() || grant.policy != check.policy();
        if demand.grant.as_deref().is_some_and(is_taken) {
            return;
        }
        let mut wanted = check.clone();
        wanted.cost = demand.take_forecast(now);
        let grant = demand.grant.get_or_insert_with(|| {
            Box::new(Grant {
                id: cx.random() as u32,
                policy: check.policy(),
                plan: check.plan,
                limit: 0,
                size: 0,
                unspent: 0,
                granted_at: now,
                asking_since: None,
            })
        });
        grant.asking_since = Some(now);
        let (id, spent, keep) =
            (grant.id, grant.size - grant.unspent, grant.unspent.min(wanted.cost));
        grant.unspent = keep;
        let background = cx.afresh();
        cx.spawn(async move {
            let cx = &background;
            let change = GrantChange { id, spent, keep, span_ms: SPAN };
            let standing = self.change_grant(cx, &wanted, change).await;
            let granted = standing.and_then(|standing| Some((standing.limit, standing.result?)));
            let update = |slot: &mut Option<Box<Grant>>| match (slot.as_deref_mut(), granted) {
                (Some(grant), Some((limit, size))) if size > 0 => {
                    grant.unspent = size.saturating_sub(keep - grant.unspent);
                    (grant.limit, grant.size, grant.granted_at, grant.asking_since) =
                        (limit, size, now, None);
                }
                _ => *slot = None,
            };
            self.with_grant(&wanted, |grant| grant.id == id, update);
            cx.sleep((now + RELEASE_AFTER).saturating_sub(cx.now())).await;
            self.return_prepaid_if(cx, &wanted, |grant| grant.id == id && grant.granted_at == now)
                .await;
        });
    }

    /// Hands back what this isolate has prepaid for the check's subject.
    pub(crate) async fn return_prepaid(&'static self, cx: &Context, check: &Check) {
        self.return_prepaid_if(cx, check, |_| true).await;
    }

    async fn return_prepaid_if(
        &'static self,
        cx: &Context,
        check: &Check,
        is_meant: impl Fn(&Grant) -> bool,
    ) {
        let is_idle = |grant: &Grant| grant.asking_since.is_none() && is_meant(grant);
        let Some(grant) = self.with_grant(check, is_idle, Option::take).flatten() else { return };
        let (id, spent) = (grant.id, grant.size - grant.unspent);
        let mut check = check.clone();
        (check.cost, check.plan) = (0, grant.plan);
        // If this fails, Redis charges the whole grant.
        self.change_grant(cx, &check, GrantChange { id, spent, keep: 0, span_ms: SPAN }).await;
    }

    async fn change_grant(
        &'static self,
        cx: &Context,
        check: &Check,
        change: GrantChange,
    ) -> Option<Standing> {
        let action = Action::Prepay(change);
        let request = Request { wants_bans: true, ..Request::new(&action, slice::from_ref(check)) };
        self.apply(cx, request).await.ok()?.standings.pop()
    }

    fn with_grant<T>(
        &'static self,
        check: &Check,
        is_meant: impl FnOnce(&Grant) -> bool,
        change: impl FnOnce(&mut Option<Box<Grant>>) -> T,
    ) -> Option<T> {
        let mut subjects = self.memory.subjects.borrow_mut();
        let slot = &mut subjects.peek_mut(&check.id)?.demand.grant;
        slot.as_deref().is_some_and(is_meant).then(|| change(slot))
    }
}
