//! What an isolate remembers of recent subjects, and the answers it can give from that.

use std::cell::RefCell;
use std::net::IpAddr;
use std::num::NonZeroUsize;

use lru::LruCache;
use weir_platform::Context;
use weir_platform::time::{Millis, SECOND};

use crate::check::Policy;
use crate::decision::all_allow;
use crate::inexact::Estimate;
use crate::prepaid::Demand;
use crate::{Check, Decision, Limits, Reason, Verdict};

pub(crate) const MAX_SUBJECTS: NonZeroUsize = NonZeroUsize::MIN.saturating_add(9_999);

/// How long a refusal is repeated before Redis is asked whether it still stands. This bounds how
/// late a reset, refund or change of plan takes effect.
const TRUST_REFUSAL_FOR: Millis = SECOND;

/// Refusals of different costs that are kept for one subject.
const MAX_ANSWERS: usize = 8;

pub(crate) struct Memory {
    // The keys are keyed hashes, so callers cannot aim at the map's hash function.
    pub subjects: RefCell<LruCache<String, Subject>>,
}

impl Default for Memory {
    fn default() -> Self {
        Self { subjects: LruCache::sparse(MAX_SUBJECTS).into() }
    }
}

#[derive(Default)]
pub(crate) struct Subject {
    /// What Redis last said, and its refusals since it last admitted anything. Newest last.
    answers: Vec<Answer>,
    pub demand: Demand,
    pub estimate: Option<Box<Estimate>>,
}

struct Answer {
    decision: Decision,
    policy: Policy,
    cost: u64,
    at: Millis,
    trusted_until: Millis,
}

impl Answer {
    fn covers(&self, check: &Check) -> bool {
        self.policy == check.policy()
            && match self.decision.reason {
                Some(Reason::Blocked) => true,
                Some(Reason::CostExceedsLimit) => check.cost >= self.cost,
                _ => check.cost == self.cost,
            }
    }

    /// The same answer with its waits counted from `now`. `None` once a refusal's wait is over.
    fn repeat(&self, now: Millis) -> Option<Decision> {
        let age = now.saturating_sub(self.at);
        let mut decision = self.decision;
        decision.reset_ms = decision.reset_ms.map(|wait| wait.saturating_sub(age));
        decision.retry_after_ms = decision.retry_after_ms.map(|wait| wait.saturating_sub(age));
        (decision.reason.is_none() || decision.retry_after_ms != Some(0)).then_some(decision)
    }

    /// Two refusals that saw the same state.
    fn is_compatible_with(&self, other: &Self) -> bool {
        let state =
            |decision: Decision| decision.reason.map(|_| (decision.limit, decision.remaining));
        state(self.decision).is_some() && state(self.decision) == state(other.decision)
    }

    /// Whether a refusal has only just stopped being trusted, which shows a flood. After a lull,
    /// nobody is refused on an old answer.
    fn is_just_due(&self, now: Millis) -> bool {
        let due = self.at + TRUST_REFUSAL_FOR;
        self.decision.reason.is_some() && (due..due + TRUST_REFUSAL_FOR / 10).contains(&now)
    }
}

impl Subject {
    fn answer_to(&self, check: &Check) -> Option<&Answer> {
        self.answers.iter().rfind(|answer| answer.covers(check))
    }

    fn trusted_answer(&self, check: &Check, now: Millis) -> Option<Decision> {
        self.answer_to(check).filter(|answer| now < answer.trusted_until)?.repeat(now)
    }

    fn keep(&mut self, check: &Check, decision: Decision, at: Millis) {
        // Another isolate can free a slot at any moment, so that refusal is never repeated.
        if check.limit.is_concurrency() && decision.reason == Some(Reason::Exhausted) {
            return self.answers.clear();
        }
        let (policy, trusted_until) = (check.policy(), at + TRUST_REFUSAL_FOR);
        let answer = Answer { decision, policy, cost: check.cost, at, trusted_until };
        self.answers.retain(|known| known.is_compatible_with(&answer) && !known.covers(check));
        self.answers.drain(..self.answers.len().saturating_sub(MAX_ANSWERS - 1));
        self.answers.reserve_exact(1);
        self.answers.push(answer);
    }
}

impl Limits {
    /// Answers without Redis, if a refusal still stands or every cost is prepaid.
    pub(crate) fn decide_from_memory(
        &'static self,
        cx: &Context,
        checks: &[Check],
        address: Option<IpAddr>,
    ) -> Option<Verdict> {
        if address.is_some_and(|address| self.bans.just_refused(cx, address)) {
            return Some(Verdict::banned());
        }
        let mut subjects = self.memory.subjects.borrow_mut();
        if !checks.iter().any(|check| subjects.contains(&check.id)) {
            return None;
        }
        let now = cx.now();
        let (mut is_refused, mut can_pay) = (false, true);
        for check in checks {
            let subject = subjects.peek(&check.id);
            let answer = subject.and_then(|subject| subject.trusted_answer(check, now));
            is_refused |= answer.is_some_and(|decision| !decision.allowed);
            // A shadow limit that would refuse is not charged.
            can_pay &= answer.is_some_and(|decision| decision.reason.is_some())
                || subject.is_some_and(|subject| subject.demand.can_pay(check, now));
        }
        let may_be_banned = || !self.bans.are_fresh(now) || self.is_on_known_ban_list(address, now);
        if !is_refused && (!can_pay || (address.is_some() && may_be_banned())) {
            // One request asks Redis whether a refusal stands, while the flood behind it is refused.
            let answered_by = now + self.redis.timeout();
            for check in checks {
                let Some(subject) = subjects.peek_mut(&check.id) else { continue };
                let answer = subject.answers.iter_mut().rfind(|answer| answer.covers(check));
                if let Some(answer) = answer.filter(|answer| answer.is_just_due(now)) {
                    answer.trusted_until = answered_by;
                }
            }
            return None;
        }
        let answer = |check: &Check| {
            let unknown = Decision::fits(check.configured_limit());
            let Some(subject) = subjects.get_mut(&check.id) else { return unknown };
            match subject.trusted_answer(check, now) {
                Some(decision) if is_refused || decision.reason.is_some() => decision,
                _ if is_refused => unknown,
                _ => self.spend_prepaid(cx, check, &mut subject.demand, now).unwrap_or(unknown),
            }
        };
        Some(checks.iter().map(answer).collect::<Vec<_>>().into())
    }

    /// Keeps Redis's answers to checks that were sent at `asked_at`.
    pub(crate) fn learn(
        &'static self,
        cx: &Context,
        checks: &[Check],
        decisions: &[Decision],
        asked_at: Millis,
    ) {
        let mut subjects = self.memory.subjects.borrow_mut();
        let is_admitted = all_allow(decisions);
        for (check, &decision) in checks.iter().zip(decisions) {
            let subject = subjects.get_or_insert_mut_ref(&*check.id, Subject::default);
            subject.keep(check, decision, asked_at);
            if is_admitted && decision.reason.is_none() && !check.reserves() {
                self.note_admitted(cx, check, &mut subject.demand, &decision, asked_at);
            }
        }
    }

    /// Keeps a refusal from an outage, so that a flood does not reach D1.
    pub(crate) fn keep_refusal(&self, check: &Check, decision: Decision, asked_at: Millis) {
        if decision.reason.is_some() {
            let mut subjects = self.memory.subjects.borrow_mut();
            subjects
                .get_or_insert_mut_ref(&*check.id, Subject::default)
                .keep(check, decision, asked_at);
        }
    }

    /// A refusal by Redis whose wait is not over, however long ago it was given.
    pub(crate) fn standing_refusal(&self, check: &Check, now: Millis) -> Option<Decision> {
        let decision =
            self.memory.subjects.borrow_mut().get(&check.id)?.answer_to(check)?.repeat(now)?;
        // A refusal with no wait follows from the key's limit, which is looked up anew.
        (decision.retry_after_ms > Some(0) && !decision.degraded).then_some(decision)
    }

    pub(crate) fn last_limit(&self, check: &Check) -> Option<u64> {
        let subjects = self.memory.subjects.borrow();
        let mut answers = subjects.peek(&check.id)?.answers.iter();
        Some(answers.rfind(|answer| answer.policy == check.policy())?.decision.limit)
    }

    /// Whether the key's next request may be admitted without Redis, and so without its ban list.
    pub(crate) fn may_admit_alone_next(&self, check: &Check) -> bool {
        let is_known = || self.memory.subjects.borrow().contains(&check.id);
        !check.limit.is_exact() || (check.limit.shadow && is_known())
    }

    pub(crate) fn forget_answers(&self, check: &Check) {
        if let Some(subject) = self.memory.subjects.borrow_mut().peek_mut(&check.id) {
            subject.answers.clear();
            subject.estimate.iter_mut().for_each(|estimate| estimate.forget());
        }
    }
}
