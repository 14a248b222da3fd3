//! Reservations: a check charges an estimate, and a settle replaces it with the real cost.
//!
//! The caller keeps what was reserved, encrypted so that it cannot be forged. Each key's usage
//! lists the ids that are still open, so a reservation is settled once.

use std::fmt;

use serde::{Deserialize, Serialize};
use weir_platform::Context;
use weir_platform::backoff::Backoff;
use weir_platform::time::{Millis, SECOND};
use weir_redis::StoreError;

use crate::config::{MAX_UNITS, RuleInCode};
use crate::store::Action;
use crate::store::redis::Request;
use crate::{Check, Decision, Limit, Limits};

const PURPOSE: &str = "reservation";
/// Before each try to cancel a reservation. Work after a response ends at 30 s.
const CANCEL_PAUSES: [Millis; 3] = [SECOND, 5 * SECOND, 15 * SECOND];

/// 48 random bits, which need only differ from the other open reservations of a key.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ReservationId(u64);

impl ReservationId {
    pub fn new(cx: &Context) -> Self {
        Self(cx.random() >> 16)
    }
}

impl fmt::Display for ReservationId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:012x}", self.0)
    }
}

#[derive(Clone)]
pub struct Reservation {
    id: ReservationId,
    checks: Vec<Check>,
    /// Redis did not answer, so `on_outage` said where to count it.
    in_outage: bool,
}

impl Reservation {
    pub(crate) fn new(id: ReservationId, checks: &[Check], in_outage: bool) -> Self {
        Self {
            id,
            checks: checks.iter().filter(|check| check.reserves()).cloned().collect(),
            in_outage,
        }
    }

    /// The checks that reserved.
    pub fn checks(&self) -> &[Check] {
        &self.checks
    }

    /// The part of it for some of its checks, which can be settled apart from the rest.
    pub fn only(&self, is_meant: impl Fn(&Check) -> bool) -> Self {
        Self {
            checks: self.checks.iter().filter(|check| is_meant(check)).cloned().collect(),
            ..*self
        }
    }
}

#[derive(Default)]
pub struct Settled {
    /// False if it had been settled before, or had expired.
    pub was_open: bool,
    /// Where each of the reservation's checks now stands.
    pub decisions: Vec<Decision>,
}

/// A reservation as the caller keeps it.
#[derive(Serialize, Deserialize)]
struct Token(ReservationId, bool, Vec<TokenCheck>);

/// An id, a cost, a plan's name, and the rule if it is in code.
#[derive(Serialize, Deserialize)]
struct TokenCheck(String, u64, String, Option<RuleInCode>);

impl Limits {
    pub fn encode_reservation(&self, cx: &Context, reservation: &Reservation) -> String {
        let to_token = |check: &Check| {
            let rule = check.limit.rule_in_code();
            TokenCheck(check.id.clone(), check.cost, check.plan_name().into(), rule)
        };
        let checks = reservation.checks.iter().map(to_token).collect();
        self.cipher().encrypt(cx, PURPOSE, &Token(reservation.id, reservation.in_outage, checks))
    }

    /// `None` unless Weir made the text. Limits that have since left the config are left out.
    pub fn decode_reservation(&self, text: &str) -> Option<Reservation> {
        let Token(id, in_outage, checks) = self.cipher().decrypt(PURPOSE, text.trim())?;
        let to_check = |TokenCheck(id, cost, plan, rule)| {
            let (name, _) = id.split_once(':')?;
            let limit = self.find(name).ok().map(Limit::from);
            let limit = limit.or_else(|| self.in_code(name, rule?).ok())?;
            let plan = limit.plan(&plan).ok();
            let mut check = Check::of_id(limit, id, cost);
            check.plan = plan;
            Some(check)
        };
        Some(Reservation {
            id,
            checks: checks.into_iter().filter_map(to_check).collect(),
            in_outage,
        })
    }

    /// Charges each check's `real_cost` in place of what it reserved, or keeps that if there is
    /// none, and frees every slot. It is safe to repeat.
    pub async fn settle(
        &'static self,
        cx: &Context,
        reservation: &Reservation,
        real_cost: impl Fn(&Check) -> Option<u64>,
    ) -> Result<Settled, StoreError> {
        let checks = reservation.checks();
        if checks.is_empty() {
            return Ok(Settled::default());
        }
        let cost_of = |check: &Check| match check.limit.is_concurrency() {
            true => 0,
            false => real_cost(check).unwrap_or(check.cost).min(MAX_UNITS),
        };
        let action = Action::Settle(reservation.id, checks.iter().map(cost_of).collect());
        let standings = if reservation.in_outage {
            // Redis may have charged it too, if only its reply was lost.
            let (background, in_redis, copies) = (cx.afresh(), action.clone(), checks.to_vec());
            cx.spawn(async move {
                let _ = self.apply(&background, Request::new(&in_redis, &copies)).await;
            });
            Box::pin(self.settle_in_outage(cx, &action, checks)).await?
        } else {
            self.apply(cx, Request::new(&action, checks)).await?.standings
        };
        checks.iter().for_each(|check| self.forget_answers(check));
        let was_open = standings.iter().any(|standing| standing.is_found);
        Ok(Settled { was_open, decisions: Decision::of_each(checks, &standings) })
    }

    /// Cancels what Redis may have reserved for a check whose reply never came. If `on_outage` has
    /// admitted the request, it counts the slots, and the rest is left for the settle.
    pub(crate) fn cancel_unseen(
        &'static self,
        cx: &Context,
        unseen: Reservation,
        is_admitted: bool,
    ) {
        let unseen = unseen.only(|check| !is_admitted || check.limit.is_concurrency());
        if unseen.checks.is_empty() {
            return;
        }
        let background = cx.clone();
        cx.spawn(async move {
            for pause in CANCEL_PAUSES {
                background.sleep(pause).await;
                // A slow check may still be on its way, so finding nothing is no reason to stop.
                let settled = self.settle(&background.afresh(), &unseen, |_| Some(0)).await;
                if settled.is_ok_and(|settled| settled.was_open) {
                    return;
                }
            }
        });
    }

    /// [`Self::settle`] for background work, which tries again for as long as it may run.
    pub async fn settle_patiently(
        &'static self,
        cx: &Context,
        reservation: &Reservation,
        real_cost: impl Fn(&Check) -> Option<u64>,
    ) {
        let mut backoff = Backoff::new(cx, 15 * SECOND, SECOND / 4..=4 * SECOND);
        while let Err(error) = self.settle(&cx.afresh(), reservation, &real_cost).await {
            if !backoff.again(cx).await {
                return cx.warn("settle_failed", error);
            }
        }
    }
}
