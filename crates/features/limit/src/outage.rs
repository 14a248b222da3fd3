//! Decides by each limit's `on_outage` when Redis cannot.

use crate::config::OnOutage;
use crate::{Check, Decision, Limits};
use weir_platform::Context;
use weir_platform::time::Millis;

impl Limits {
    /// `None` if a limit would rather fail than guess.
    pub(crate) fn decide_in_outage(
        &'static self,
        cx: &Context,
        checks: &[Check],
    ) -> Option<Vec<Decision>> {
        if checks.iter().any(|check| check.limit.on_outage == OnOutage::Deny && !check.limit.shadow)
        {
            return None;
        }
        let now = cx.now();
        let mut decisions: Vec<_> = checks.iter().map(|check| self.consider(check, now)).collect();
        let is_admitted = decisions.iter().all(|decision| decision.allowed);
        let mut usages = self.memory.in_outage.borrow_mut();
        for (check, decision) in checks.iter().zip(&mut decisions) {
            decision.degraded = true;
            let is_counted_here =
                check.limit.on_outage == OnOutage::Local && decision.remaining.is_none();
            let Some(usage) = usages.peek_mut(&check.id).filter(|_| is_counted_here) else {
                continue;
            };
            if is_admitted && decision.reason.is_none() {
                usage.charge(&check.limit, check.cost);
            }
            let remaining = check.limit.capacity(decision.limit).saturating_sub(usage.used);
            let reset_ms = usage.wait(&check.limit, decision.limit, remaining + 1, now);
            *decision = decision.with_room(remaining, reset_ms.unwrap_or(0));
        }
        Some(decisions)
    }

    /// Whether the cost fits, without charging it.
    fn consider(&self, check: &Check, now: Millis) -> Decision {
        let memory = &self.memory;
        let mut subjects = memory.subjects.borrow_mut();
        let subject = subjects.get(&check.id);
        // A key keeps the plan that this isolate last saw it have.
        let limit = subject.and_then(|subject| subject.last_limit(check));
        let limit = limit.unwrap_or(check.configured_limit());
        if check.limit.on_outage != OnOutage::Local {
            return Decision::new(check, limit, Some(0));
        }
        subject.and_then(|subject| subject.standing_refusal(check, now)).unwrap_or_else(|| {
            let mut usages = memory.in_outage.borrow_mut();
            let usage = usages.get_or_insert_mut_ref(&*check.id, Default::default);
            usage.advance(&check.limit, limit, now);
            Decision::new(check, limit, usage.wait(&check.limit, limit, check.cost, now))
        })
    }
}
