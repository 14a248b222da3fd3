//! Gets an isolate's tallies out of its memory without adding to the Redis bill.
//!
//! They ride on a page view's append where there is one. A large number get an append of their
//! own, and the rest go to D1.

use std::cell::Cell;

use weir_counter::Counters;
use weir_platform::Context;
use weir_platform::metrics::Tallies;
use weir_platform::single_flight::InFlight;
use weir_platform::time::{Millis, SECOND};
use weir_redis::Redis;

use super::store;

/// How long tallies wait for others. An isolate's first wait is short, as it may not live long.
const FIRST_WAIT: Millis = SECOND;
const LATER_WAIT: Millis = 15 * SECOND;
/// Beside this many events, one more command is 2% at most.
const WORTH_A_COMMAND: u64 = 50;
/// While a send is planned, only one request in this many reads the clock to see if it died.
const LOOK_EVERY: u32 = 16;

pub struct Reporter {
    tallies: &'static Tallies,
    counters: &'static Counters,
    redis: &'static Redis,
    wait: Cell<Millis>,
    planned_send: InFlight,
    requests_until_look: Cell<u32>,
}

impl Reporter {
    pub fn new(
        tallies: &'static Tallies,
        counters: &'static Counters,
        redis: &'static Redis,
    ) -> Self {
        let (planned_send, requests_until_look) = Default::default();
        Self {
            tallies,
            counters,
            redis,
            wait: FIRST_WAIT.into(),
            planned_send,
            requests_until_look,
        }
    }

    /// Plans a send. On a fresh isolate it does so even with nothing tallied, for the background work.
    pub fn after_request(&'static self, cx: &Context) {
        if let Some(left) = self.requests_until_look.get().checked_sub(1) {
            return self.requests_until_look.set(left);
        }
        if self.tallies.is_empty() && self.wait.get() != FIRST_WAIT {
            return;
        }
        let wait = self.wait.replace(LATER_WAIT);
        if !self.planned_send.start(cx.now(), wait + SECOND) {
            return self.requests_until_look.set(LOOK_EVERY);
        }
        let sender = cx.afresh();
        cx.spawn(async move {
            sender.sleep(wait).await;
            self.planned_send.end();
            self.requests_until_look.set(0);
            self.send(&sender).await;
        });
    }

    /// Adds the tallies to the send that a page view has just started.
    pub fn ride_along(&self, cx: &Context) {
        self.tallies.prepay_command();
        self.counters.internal().add_in_background(cx, self.take());
    }

    /// Lets the read that follows see this isolate's events.
    pub fn before_read(&self, cx: &Context) {
        if self.tallies.events() > 0 && !self.redis.is_down(cx) {
            self.ride_along(cx);
        }
    }

    pub async fn send(&self, cx: &Context) {
        if self.tallies.events() >= WORTH_A_COMMAND && !self.redis.is_down(cx) {
            return self.ride_along(cx);
        }
        let tallies = self.take();
        if !tallies.is_empty() && store::add(cx, &tallies).await.is_err() {
            self.counters.internal().add_in_background(cx, tallies);
        }
    }

    fn take(&self) -> Vec<(String, i64)> {
        let tallies = self.tallies.take().into_iter();
        tallies
            .map(|tally| (super::key(tally.metric, tally.label), tally.count.cast_signed()))
            .collect()
    }
}
