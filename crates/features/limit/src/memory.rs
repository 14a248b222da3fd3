//! What an isolate remembers of recent subjects, and the answers it can give from that.

use std::cell::RefCell;
use std::num::NonZeroUsize;

use lru::LruCache;

use crate::prepaid::Demand;
use crate::{Check, Decision, Limits, Reason, plan, usage};
use weir_platform::Context;
use weir_platform::time::{Millis, SECOND};

const MAX_SUBJECTS: NonZeroUsize = NonZeroUsize::MIN.saturating_add(9_999);

/// How long a refusal is repeated before Redis is asked whether it still stands. This bounds how
/// late a reset, refund or change of plan takes effect.
const TRUST_REFUSAL_FOR: Millis = SECOND;

/// Refusals of different costs that are kept for one subject.
const MAX_ANSWERS: usize = 8;

pub struct Memory {
    // The keys are keyed hashes, so callers cannot aim at the map's hash function.
    pub(crate) subjects: RefCell<LruCache<String, Subject>>,
    pub(crate) in_outage: RefCell<LruCache<String, usage::Usage>>,
    pub(crate) pauses: plan::Pauses,
}

impl Default for Memory {
    fn default() -> Self {
        Self {
            subjects: LruCache::sparse(MAX_SUBJECTS).into(),
            in_outage: LruCache::sparse(MAX_SUBJECTS).into(),
            pauses: Default::default(),
        }
    }
}

#[derive(Default)]
pub(crate) struct Subject {
    /// What Redis last said, and its refusals since it last admitted anything. Newest last.
    answers: Vec<Answer>,
    pub demand: Demand,
}

struct Answer {
    decision: Decision,
    plan: &'static str,
    cost: u64,
    at: Millis,
    trusted_until: Millis,
}

impl Answer {
    fn covers(&self, check: &Check) -> bool {
        self.plan == check.plan_name()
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

    /// True only under a flood: after a lull, nobody is refused on an old answer.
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

    /// A refusal whose wait is not over, however long ago Redis gave it.
    pub fn standing_refusal(&self, check: &Check, now: Millis) -> Option<Decision> {
        self.answer_to(check)?.repeat(now).filter(|decision| decision.reason.is_some())
    }

    pub fn last_limit(&self, check: &Check) -> Option<u64> {
        let answer = self.answers.iter().rfind(|answer| answer.plan == check.plan_name());
        answer.map(|answer| answer.decision.limit)
    }
}

impl Limits {
    /// Answers without Redis, if a refusal still stands or every cost can be paid from a grant.
    pub(crate) fn decide_from_memory(
        &'static self,
        cx: &Context,
        checks: &[Check],
    ) -> Option<Vec<Decision>> {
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
            can_pay &= answer.is_some_and(|decision| decision.reason.is_some())
                || subject.is_some_and(|subject| subject.demand.can_pay(check, now));
        }
        if !is_refused && !can_pay {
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
            let unknown = Decision::new(check, check.configured_limit(), Some(0));
            let Some(subject) = subjects.get_mut(&check.id) else { return unknown };
            match subject.trusted_answer(check, now) {
                Some(decision) if is_refused || decision.reason.is_some() => decision,
                _ if is_refused => unknown,
                _ => self.spend_prepaid(cx, check, &mut subject.demand, now).unwrap_or(unknown),
            }
        };
        Some(checks.iter().map(answer).collect())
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
        let is_admitted = decisions.iter().all(|decision| decision.allowed);
        for (check, &decision) in checks.iter().zip(decisions) {
            let subject = subjects.get_or_insert_mut_ref(&*check.id, Subject::default);
            let (plan, cost, trusted_until) =
                (check.plan_name(), check.cost, asked_at + TRUST_REFUSAL_FOR);
            let answer = Answer { decision, plan, cost, at: asked_at, trusted_until };
            subject
                .answers
                .retain(|known| known.is_compatible_with(&answer) && !known.covers(check));
            subject.answers.drain(..subject.answers.len().saturating_sub(MAX_ANSWERS - 1));
            subject.answers.reserve_exact(1);
            subject.answers.push(answer);
            if is_admitted && decision.reason.is_none() {
                self.note_admitted(cx, check, &mut subject.demand, &decision, asked_at);
            }
        }
    }

    pub(crate) fn forget_answer(&self, check: &Check) {
        if let Some(subject) = self.memory.subjects.borrow_mut().peek_mut(&check.id) {
            subject.answers.clear();
        }
    }
}
