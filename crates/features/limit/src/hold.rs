//! Spends a hot key's units from memory, after Redis has set them aside.
//!
//! Redis counts a hold as taken from the start, and charges all of it when it ends unless the
//! isolate reports first. So a hold never over-admits, and an isolate that dies wastes only
//! about a second of its own traffic.

use crate::store::{Action, HoldChange};
use crate::{Check, Decision, Limits};
use weir_platform::Context;
use weir_platform::time::{Millis, SECOND};

/// Also bounds how late a change of plan takes effect.
const SPAN: Millis = SECOND;
const RENEW_AFTER: Millis = SPAN / 2;
/// Early enough for the unspent units to be back before the hold ends.
const RELEASE_AFTER: Millis = SPAN * 3 / 4;
/// On a slower Redis, holds would end before they could be renewed.
const MAX_TRIP: Millis = SPAN / 4;
/// Requests within one span that make a key hot. With fewer, a hold costs more than it saves.
const HOT_REQUESTS: u64 = 32;
/// A hold is at most this many times the demand seen since the last one.
const MAX_GROWTH: u64 = 8;
/// Without room for this many requests a key is not held, so a limit of the size that people
/// watch counts down one by one, and every limit is used to its last unit.
const MIN_REQUESTS_LEFT: u64 = 10_000;

/// One subject's recent traffic through this isolate, and the hold that serves it.
#[derive(Default)]
pub(crate) struct Demand {
    since: Millis,
    requests: u64,
    units: u64,
    hold: Option<Box<Hold>>,
}

struct Hold {
    id: u32,
    plan: &'static str,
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
        self.hold.as_ref().is_some_and(|hold| {
            hold.plan == check.plan_name()
                && hold.unspent >= check.cost
                && now < hold.granted_at + SPAN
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
    pub(crate) fn pay_from_hold(
        &'static self,
        cx: &Context,
        check: &Check,
        demand: &mut Demand,
        now: Millis,
    ) -> Option<Decision> {
        demand.count(check.cost);
        let hold = demand.hold.as_mut()?;
        hold.unspent = hold.unspent.checked_sub(check.cost)?;
        // Other isolates may have used up the rest by now, so only the held units are promised.
        let decision = Decision::new(check, hold.limit, Some(0))
            .with_room(hold.unspent, (hold.granted_at + RENEW_AFTER).saturating_sub(now));
        let is_due = hold.unspent < hold.size / 2 || now >= hold.granted_at + RENEW_AFTER;
        if is_due && demand.requests >= HOT_REQUESTS / 4 {
            self.ask_for_hold(cx, check, demand, now);
        }
        Some(decision)
    }

    /// Counts a check that Redis admitted, and asks for a hold if the key has become hot.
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
            self.ask_for_hold(cx, check, demand, now);
        }
    }

    /// Takes or renews a hold in the background. Requests go on spending the old one meanwhile.
    fn ask_for_hold(&'static self, cx: &Context, check: &Check, demand: &mut Demand, now: Millis) {
        // The request that looked after it can have ended without a trace.
        demand.hold.take_if(|hold| now >= hold.asking_since.unwrap_or(hold.granted_at) + SPAN);
        let is_taken = |hold: &Hold| hold.asking_since.is_some() || hold.plan != check.plan_name();
        if demand.hold.as_deref().is_some_and(is_taken) {
            return;
        }
        let wanted = Check { cost: demand.take_forecast(now), ..check.clone() };
        let hold = demand.hold.get_or_insert_with(|| {
            let (id, plan) = (cx.random() as u32, check.plan_name());
            let asking_since = None;
            Box::new(Hold {
                id,
                plan,
                limit: 0,
                size: 0,
                unspent: 0,
                granted_at: now,
                asking_since,
            })
        });
        hold.asking_since = Some(now);
        let (id, spent, keep) = (hold.id, hold.size - hold.unspent, hold.unspent.min(wanted.cost));
        hold.unspent = keep;
        let background = cx.afresh();
        cx.spawn(async move {
            let cx = &background;
            let action = Action::Hold(HoldChange { id, spent, keep, span_ms: SPAN });
            let standing = self.apply_one(cx, &action, &wanted).await.ok();
            let granted = standing.and_then(|standing| Some((standing.limit, standing.result()?)));
            let update = |slot: &mut Option<Box<Hold>>| match (slot.as_deref_mut(), granted) {
                (Some(hold), Some((limit, size))) if size > 0 => {
                    hold.unspent = size.saturating_sub(keep - hold.unspent);
                    (hold.limit, hold.size, hold.granted_at, hold.asking_since) =
                        (limit, size, now, None);
                }
                _ => *slot = None,
            };
            self.with_hold(&wanted, |hold| hold.id == id, update);
            cx.sleep((now + RELEASE_AFTER).saturating_sub(cx.now())).await;
            self.release_hold_if(cx, &wanted, |hold| hold.id == id && hold.granted_at == now).await;
        });
    }

    /// Hands back what this isolate holds of the check's subject.
    pub(crate) async fn release_hold(&'static self, cx: &Context, check: &Check) {
        self.release_hold_if(cx, check, |_| true).await;
    }

    async fn release_hold_if(
        &'static self,
        cx: &Context,
        check: &Check,
        is_meant: impl Fn(&Hold) -> bool,
    ) {
        let is_idle = |hold: &Hold| hold.asking_since.is_none() && is_meant(hold);
        let Some(hold) = self.with_hold(check, is_idle, Option::take).flatten() else { return };
        let action = Action::Hold(HoldChange {
            id: hold.id,
            spent: hold.size - hold.unspent,
            keep: 0,
            span_ms: SPAN,
        });
        let plan = check.limit.rule.plans.find(hold.plan).ok();
        // If this fails, Redis charges the whole hold.
        let _ = self.apply_one(cx, &action, &Check { cost: 0, plan, ..check.clone() }).await;
    }

    fn with_hold<T>(
        &'static self,
        check: &Check,
        is_meant: impl FnOnce(&Hold) -> bool,
        change: impl FnOnce(&mut Option<Box<Hold>>) -> T,
    ) -> Option<T> {
        let mut subjects = self.memory.subjects.borrow_mut();
        let slot = &mut subjects.peek_mut(&check.id)?.demand.hold;
        slot.as_deref().is_some_and(is_meant).then(|| change(slot))
    }
}
