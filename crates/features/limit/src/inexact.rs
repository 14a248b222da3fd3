//! `exact = false`: admits a request on what the data centre knows, and charges it afterwards.
//!
//! Only Redis refuses. A request waits for it, as an exact one does, if the key seems to have too
//! little left, or if this isolate already has a tenth of the limit on its way to Redis. So an
//! isolate over-admits at most that tenth, or one request, before it learns the truth.

use std::net::IpAddr;

use futures_util::future::{join, join_all};
use serde::{Deserialize, Serialize};
use weir_platform::time::{DAY, Millis, SECOND};
use weir_platform::{Context, json};
use weir_redis::RedisError;

use crate::store::Action;
use crate::store::redis::Request;
use crate::{Check, Decision, Limits, Verdict};

/// An isolate admits at most one part in this many of a limit before Redis has answered.
const UNCONFIRMED_SHARE: u64 = 10;
/// A charge whose request died is no longer counted as on its way after this long.
const CHARGE_TIMEOUT: Millis = 30 * SECOND;
/// An isolate that has heard from Redis this recently does not ask the data centre.
const OWN_NEWS_FOR: Millis = SECOND;
/// The data centre's copy of the ban list. That it is there also shows that the Cache API works,
/// so that a key with no record has not been refused here.
const BANS_KEY: [&str; 1] = ["bans"];

/// What Redis said of a key, and when.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Sighting {
    limit: u64,
    remaining: u64,
    at: Millis,
}

/// What an isolate knows of one key.
#[derive(Default)]
pub(crate) struct Estimate {
    sighting: Option<(&'static str, Sighting)>,
    /// Units that are admitted, but not yet charged.
    unconfirmed: u64,
    unconfirmed_until: Millis,
}

impl Estimate {
    fn sighting(&self, check: &Check) -> Option<Sighting> {
        self.sighting.filter(|(plan, _)| *plan == check.plan_name()).map(|(_, seen)| seen)
    }

    fn update(&mut self, check: &Check, seen: Sighting) {
        // Of two sightings from one instant, the one with less left is the later.
        let order = |seen: Sighting| (seen.at, std::cmp::Reverse(seen.remaining));
        if self.sighting(check).is_none_or(|own| order(own) < order(seen)) {
            self.sighting = Some((check.plan_name(), seen));
        }
    }

    pub fn forget(&mut self) {
        self.sighting = None;
    }

    /// `None` if the request must wait for Redis.
    fn decide(&mut self, check: &Check, edge_works: bool, now: Millis) -> Option<Decision> {
        if now >= self.unconfirmed_until {
            self.unconfirmed = 0;
        }
        let limit = check.configured_limit();
        let unseen = Sighting { limit, remaining: check.limit.capacity(limit), at: 0 };
        let seen = self.sighting(check).or(edge_works.then_some(unseen))?;
        let wanted = self.unconfirmed + check.cost;
        let share = check.limit.capacity(seen.limit) / UNCONFIRMED_SHARE;
        let remaining = seen.remaining.checked_sub(wanted)?;
        let decision = Decision { remaining: Some(remaining), ..Decision::fits(seen.limit) };
        (self.unconfirmed == 0 || wanted <= share).then_some(decision)
    }
}

pub(crate) fn applies_to(check: &Check) -> bool {
    !check.limit.is_exact() && !check.reserves()
}

fn edge_key(check: &Check) -> [&str; 3] {
    ["limit", &check.id, check.plan_name()]
}

impl Limits {
    pub(crate) async fn decide_inexactly(
        &'static self,
        cx: &Context,
        checks: &[Check],
        address: Option<IpAddr>,
    ) -> Result<Verdict, RedisError> {
        let edge_bans = self.read_edge(cx, checks).await;
        let now = cx.now();
        let decide =
            |check| self.with_estimate(check, |it| it.decide(check, edge_bans.is_some(), now));
        let decisions: Option<Vec<_>> = checks.iter().map(decide).collect();
        let must_ask = self.redis.is_down(cx) || self.is_on_known_ban_list(address, now);
        let (background, copies) = (cx.afresh(), checks.to_vec());
        let Some(decisions) = decisions.filter(|_| !must_ask) else {
            let verdict = self.ask_redis(cx, checks, address).await?;
            self.note_sightings(checks, &verdict.decisions, now);
            cx.spawn(async move { self.write_edge(&background, &copies, edge_bans).await });
            return Ok(verdict);
        };
        for check in checks {
            self.with_estimate(check, |estimate| {
                estimate.unconfirmed += check.cost;
                estimate.unconfirmed_until = now + CHARGE_TIMEOUT;
            });
        }
        cx.spawn(async move {
            self.charge_admitted(&background, &copies, address).await;
            self.write_edge(&background, &copies, edge_bans).await;
        });
        Ok(decisions.into())
    }

    async fn charge_admitted(
        &'static self,
        cx: &Context,
        checks: &[Check],
        address: Option<IpAddr>,
    ) {
        let (asked_at, action) = (cx.now(), &Action::Charge);
        match self.apply(cx, Request { action, checks, address, wants_bans: true }).await {
            Ok(outcome) => {
                let decisions = Decision::of_each(checks, &outcome.standings);
                self.learn(cx, checks, &decisions, asked_at);
                self.note_sightings(checks, &decisions, asked_at);
            }
            Err(error) => {
                // Count it as `on_outage` says, and make the key's next request wait for an answer.
                let unknown = |check: &Check| Decision::fits(check.configured_limit());
                self.note_sightings(checks, &Vec::from_iter(checks.iter().map(unknown)), asked_at);
                let _ = self.decide_in_outage(cx, &Action::Check(None), checks, None, error).await;
            }
        }
        for check in checks {
            self.with_estimate(check, |it| {
                it.unconfirmed = it.unconfirmed.saturating_sub(check.cost)
            });
        }
    }

    fn note_sightings(&self, checks: &[Check], decisions: &[Decision], at: Millis) {
        for (check, decision) in checks.iter().zip(decisions) {
            let remaining = decision.remaining.filter(|_| !decision.degraded).unwrap_or(0);
            let seen = Sighting { limit: decision.limit, remaining, at };
            self.with_estimate(check, |estimate| estimate.update(check, seen));
        }
    }

    /// Learns what the data centre knows. Returns the version of its ban list, if it has one.
    async fn read_edge(&self, cx: &Context, checks: &[Check]) -> Option<u64> {
        let now = cx.now();
        let own = |check| self.with_estimate(check, |estimate| estimate.sighting(check));
        if checks.iter().all(|check| own(check).is_some_and(|seen| now < seen.at + OWN_NEWS_FOR)) {
            return Some(self.bans.version());
        }
        let read = async |check| {
            let record = self.edge.get(cx, &edge_key(check)).await;
            if let Some(seen) = record.and_then(|bytes| serde_json::from_slice(&bytes).ok()) {
                self.with_estimate(check, |estimate| estimate.update(check, seen));
            }
        };
        // The ban list is asked for last: if the budget of calls allowed that, it allowed them all.
        let (_, bans) = join(join_all(checks.iter().map(read)), self.edge.get(cx, &BANS_KEY)).await;
        self.bans.merge(&String::from_utf8_lossy(&bans?))
    }

    async fn write_edge(&self, cx: &Context, checks: &[Check], edge_bans: Option<u64>) {
        for check in checks {
            if let Some(seen) = self.with_estimate(check, |estimate| estimate.sighting(check)) {
                let ttl = check.limit.window_ms(|| seen.at).unwrap_or(0).max(DAY);
                self.edge.put(cx, &edge_key(check), json::to_string(&seen).into(), ttl).await;
            }
        }
        if edge_bans != Some(self.bans.version()) {
            self.edge.put(cx, &BANS_KEY, self.bans.to_text().into(), DAY).await;
        }
    }

    fn with_estimate<T>(&self, check: &Check, work: impl FnOnce(&mut Estimate) -> T) -> T {
        let mut subjects = self.memory.subjects.borrow_mut();
        work(
            subjects
                .get_or_insert_mut_ref(&*check.id, Default::default)
                .estimate
                .get_or_insert_default(),
        )
    }
}
