//! Rate limits, concurrency limits and bans.
//!
//! [`Limits::admit`] tries these in turn:
//!
//! 1. `memory`: what Redis has already settled, which is a recent refusal or `prepaid` units.
//! 2. `inexact`: what the data centre knows, for limits with `exact = false`.
//! 3. Redis, which runs `lua/limit/`. It has a copy of the plans and bans in D1 (`plan`, `ban`).
//! 4. `outage`, if Redis cannot answer. It counts with `usage`, in memory or in the `database`.
//!
//! Each algorithm exists twice, in `lua/limit/` and in `usage`, and `tests/limit/model.rs` holds
//! both to one model. docs/architecture.md lists the steps to add one.

mod ban;
mod check;
mod cipher;
pub mod config;
mod database;
mod decision;
mod inexact;
mod inspect;
mod memory;
mod network;
mod outage;
mod plan;
mod prepaid;
mod refusals;
mod reservation;
mod restore;
mod store;
mod usage;

use std::cell::OnceCell;
use std::net::IpAddr;

use weir_platform::Context;
use weir_platform::config::{Named, NotDefined, Section};
use weir_platform::edge_cache::EdgeCache;
use weir_platform::secrets::Secrets;
use weir_redis::{Redis, RedisError};

pub use self::ban::{Ban, MAX_BANS};
pub use self::check::{Check, IN_CODE_LABEL, Limit, Secrecy, address_in};
use self::cipher::Cipher;
use self::config::LimitRule;
use self::decision::all_allow;
pub use self::decision::{Decision, Reason, Verdict};
pub use self::inspect::{KeyState, KeyStatus};
pub use self::plan::{AssignedPlan, Assignment, ChangeError};
pub use self::refusals::RefusedKey;
use self::reservation::ReservationId;
pub use self::reservation::{Reservation, Settled};
use self::store::Action;
use self::store::redis::Request;

/// The most limits that one call can check.
pub const MAX_CHECKS: usize = 32;

pub struct Limits {
    rules: &'static Section<LimitRule>,
    redis: &'static Redis,
    secrets: &'static Secrets,
    edge: &'static EdgeCache,
    cipher: OnceCell<Cipher>,
    first_replica: OnceCell<u64>,
    memory: memory::Memory,
    bans: ban::KnownBans,
    refusals: refusals::Buffer,
    restore: restore::State,
    outage: outage::State,
}

impl Limits {
    pub fn new(
        rules: &'static Section<LimitRule>,
        redis: &'static Redis,
        secrets: &'static Secrets,
        edge: &'static EdgeCache,
    ) -> Self {
        let (cipher, first_replica, memory, bans, refusals, restore, outage) = Default::default();
        Self {
            rules,
            redis,
            secrets,
            edge,
            cipher,
            first_replica,
            memory,
            bans,
            refusals,
            restore,
            outage,
        }
    }

    pub fn find(&self, name: &str) -> Result<Named<LimitRule>, NotDefined> {
        self.rules.find(name)
    }

    fn cipher(&self) -> &Cipher {
        self.cipher.get_or_init(|| Cipher::new(self.secrets))
    }

    /// [`Self::admit`] for checks that need no ban and make no reservation.
    pub async fn check(
        &'static self,
        cx: &Context,
        checks: &[Check],
    ) -> Result<Vec<Decision>, RedisError> {
        Ok(self.admit(cx, checks, None).await?.decisions)
    }

    /// Charges every check or none, unless `address` is banned. There must be a check, and no two
    /// with one id. It fails only under `on_outage = "deny"`.
    pub async fn admit(
        &'static self,
        cx: &Context,
        checks: &[Check],
        address: Option<IpAddr>,
    ) -> Result<Verdict, RedisError> {
        // Boxed, so that a request answered from memory does not pay for the size of these futures.
        let verdict = match self.decide_from_memory(cx, checks, address) {
            Some(verdict) => verdict,
            None if checks.iter().all(inexact::applies_to) => {
                Box::pin(self.decide_inexactly(cx, checks, address)).await?
            }
            None => Box::pin(self.ask_redis(cx, checks, address)).await?,
        };
        self.record(cx, checks, &verdict);
        Ok(verdict)
    }

    async fn ask_redis(
        &'static self,
        cx: &Context,
        checks: &[Check],
        address: Option<IpAddr>,
    ) -> Result<Verdict, RedisError> {
        let asked_at = cx.now();
        let reservation = checks.iter().any(Check::reserves).then(|| ReservationId::new(cx));
        let action = &Action::Check(reservation);
        let wants_bans = checks.iter().any(|check| self.may_admit_alone_next(check));
        let outcome = self.apply(cx, Request { action, checks, address, wants_bans }).await;
        let in_outage = outcome.is_err();
        let unseen = reservation.filter(|_| matches!(outcome, Err(RedisError::MayHaveRun(_))));
        let decisions = match outcome {
            Ok(outcome) if outcome.is_banned => None,
            Ok(outcome) => {
                let decisions = Decision::of_each(checks, &outcome.standings);
                self.learn(cx, checks, &decisions, asked_at);
                Some(decisions)
            }
            Err(error) => {
                let decided =
                    Box::pin(self.decide_in_outage(cx, action, checks, address, error)).await;
                let is_admitted = matches!(&decided, Ok(Some(decisions)) if all_allow(decisions));
                if let Some(id) = unseen {
                    self.cancel_unseen(cx, Reservation::new(id, checks, false), is_admitted);
                }
                decided?
            }
        };
        let Some(decisions) = decisions else {
            self.bans.remember_refusal(address, asked_at);
            return Ok(Verdict::banned());
        };
        let reservation = reservation.filter(|_| all_allow(&decisions));
        let reservation = reservation.map(|id| Reservation::new(id, checks, in_outage));
        Ok(Verdict { reservation, ..decisions.into() })
    }

    fn record(&'static self, cx: &Context, checks: &[Check], verdict: &Verdict) {
        if let Some(check) = checks.first().filter(|_| verdict.is_banned) {
            cx.record("limit_refused", check.limit.metric_label(), 1);
        }
        let is_admitted = all_allow(&verdict.decisions);
        for (check, decision) in checks.iter().zip(&verdict.decisions) {
            let metric = match decision.reason {
                None if is_admitted => "limit_allowed",
                None => continue,
                Some(_) if check.limit.shadow => {
                    cx.warn("limit_shadow_refused", check.limit.name());
                    "limit_shadow_refused"
                }
                Some(_) => "limit_refused",
            };
            cx.record(metric, check.limit.metric_label(), 1);
            if decision.reason.is_some() {
                self.note_refusal(cx, check);
            }
        }
    }
}
