//! Tells a gateway's client where it stands, as in the IETF's RateLimit drafts 8 to 11.

use weir_limit::{Check, Decision};
use weir_platform::Context;
use weir_platform::http::{HeaderMap, HeadersExt};
use weir_platform::time::{Millis, SECOND};

/// Rounded up: a client told to wait 1 s for a 1.2 s delay would be refused again.
fn seconds(span: Millis) -> u64 {
    span.div_ceil(SECOND)
}

/// Until every limit would let the request through. `None` if one never will.
pub fn retry_after(decisions: &[Decision]) -> Option<u64> {
    let mut refusals = decisions.iter().filter(|decision| !decision.allowed);
    refusals.try_fold(0, |longest, refusal| Some(seconds(refusal.retry_after_ms?).max(longest)))
}

pub fn describe(cx: &Context, checks: &[Check], decisions: &[Decision]) -> HeaderMap {
    let shown = one_per_policy(checks, decisions);
    let now = cx.now();
    let (mut policies, mut standings) = (Vec::new(), Vec::new());
    for &(check, decision) in &shown {
        let (name, limit) = (check.limit.name(), decision.limit);
        policies.push(match check.limit.window_ms(|| now) {
            Some(window) => format!("\"{name}\";q={limit};w={}", seconds(window)),
            None => format!("\"{name}\";q={limit};qu=\"concurrent-requests\""),
        });
        match (decision.remaining, wait(decision)) {
            (Some(left), Some(wait)) => {
                standings.push(format!("\"{name}\";r={left};t={}", seconds(wait)))
            }
            (Some(left), None) => standings.push(format!("\"{name}\";r={left}")),
            (None, _) => {}
        }
    }
    let mut headers = HeaderMap::default();
    for (name, items) in [("ratelimit-policy", policies), ("ratelimit", standings)] {
        if !items.is_empty() {
            headers.add(name, items.join(", "));
        }
    }
    let with_x_headers = shown.iter().filter(|(check, _)| check.limit.x_headers);
    if let Some((_, decision)) = with_x_headers.min_by_key(|(_, decision)| slack(decision)) {
        let reset_at = wait(decision).map(|wait| seconds(now + wait));
        let values = [
            ("x-ratelimit-limit", Some(decision.limit)),
            ("x-ratelimit-remaining", decision.remaining),
            ("x-ratelimit-reset", reset_at),
        ];
        for (name, value) in values {
            value.into_iter().for_each(|value| headers.add(name, value.to_string()));
        }
    }
    if decisions.iter().any(|decision| decision.degraded) {
        headers.add("weir-degraded", "1");
    }
    headers
}

/// On a refusal this agrees with `Retry-After`.
fn wait(decision: &Decision) -> Option<Millis> {
    if decision.allowed { decision.reset_ms } else { decision.retry_after_ms }
}

/// Leaves out shadow limits, and shows one that is listed for two subjects at its tighter standing.
fn one_per_policy<'a>(
    checks: &'a [Check],
    decisions: &'a [Decision],
) -> Vec<(&'a Check, &'a Decision)> {
    let mut shown: Vec<(&Check, &Decision)> = Vec::new();
    for (check, decision) in checks.iter().zip(decisions).filter(|(check, _)| !check.limit.shadow) {
        match shown.iter_mut().find(|(earlier, _)| earlier.limit.name() == check.limit.name()) {
            Some((_, earlier)) if slack(decision) < slack(earlier) => *earlier = decision,
            Some(_) => {}
            None => shown.push((check, decision)),
        }
    }
    shown
}

fn slack(decision: &Decision) -> (bool, u64) {
    (decision.allowed, decision.remaining.unwrap_or(u64::MAX))
}
