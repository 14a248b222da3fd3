//! A circuit breaker: stops asking a Redis that keeps failing, and notices when it is back.

use std::cell::Cell;

use weir_platform::Context;
use weir_platform::single_flight::InFlight;
use weir_platform::time::{Millis, SECOND};

use crate::lane::Lane;
use crate::{Op, Outage, Redis};

const FAILURES_TO_OPEN: u32 = 3;
/// Under traffic, failed probes keep renewing this, and no request waits. On an idle isolate it
/// runs out, and the next request tries for itself.
const OPEN_FOR: Millis = 4 * SECOND;
const PROBE_EVERY: Millis = SECOND;

#[derive(Default)]
pub(crate) struct Breaker {
    failures: Cell<u32>,
    last_outage: Cell<Option<Outage>>,
    open_until: Cell<Millis>,
    probe: InFlight,
}

impl Breaker {
    pub fn is_open(&self, cx: &Context) -> bool {
        self.failures.get() >= FAILURES_TO_OPEN && cx.now() < self.open_until.get()
    }

    /// What to tell a caller whose operation is not sent. An outage that will not end by itself
    /// is named every time, so that the operator learns what to mend.
    pub fn cause(&self) -> Outage {
        match self.last_outage.get() {
            Some(outage @ (Outage::TokenRefused | Outage::OverQuota)) => outage,
            _ => Outage::CircuitOpen,
        }
    }
}

impl Redis {
    pub(crate) fn probe_if_due(&'static self, cx: &Context, lane: Lane) {
        let breaker = &self.lanes.state(lane).breaker;
        if breaker.is_open(cx) && cx.can_afford(1) && breaker.probe.start(cx.now(), PROBE_EVERY) {
            let background = cx.clone();
            cx.spawn(async move {
                // Not PING, which is free and so passes on a spent quota.
                let probe = Op::command("GET").arg(self.key(&["probe"]));
                self.trip(&background, lane, &[probe], self.timeout()).await;
            });
        }
    }

    /// Takes note of how a trip ended.
    pub(crate) fn record_trip(&self, cx: &Context, lane: Lane, outage: Option<Outage>) {
        let breaker = &self.lanes.state(lane).breaker;
        let which = if self.holds_state() { "" } else { "the cache's " };
        if let Some(outage) = outage {
            cx.warn(outage.log_event(), format_args!("{which}{outage}"));
        }
        breaker.last_outage.set(outage);
        if outage.is_some_and(Outage::is_lasting) {
            breaker.failures.update(|failures| failures.saturating_add(1));
            breaker.open_until.set(cx.now() + OPEN_FOR);
        } else if breaker.failures.take() >= FAILURES_TO_OPEN {
            cx.warn("redis_recovered", format_args!("{which}Redis answers again"));
        }
    }
}
