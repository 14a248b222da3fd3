//! An isolate's counts, and when they are worth the commands that sending them costs.

use std::cell::Cell;

use weir_counter::Counters;
use weir_platform::Context;
use weir_platform::metrics::Tallies;
use weir_platform::single_flight::InFlight;
use weir_platform::time::{MINUTE, Millis, SECOND};
use weir_redis::Redis;

/// From the request that calls for a send until that send. Background work ends after 30 s.
const GATHER_FOR: Millis = 15 * SECOND;
/// An isolate earns one send in this time, and starts with all that it can save up.
const EARN_EVERY: Millis = 15 * MINUTE;
const MAX_SAVED: u64 = 4;
/// Beside this many events and commands a send costs nothing to speak of, and needs no earning.
const PLENTY: u64 = 2000;
/// Fewer wait for `EARN_EVERY`, or isolates that serve one request would multiply the bill.
const FEW_EVENTS: u64 = 5;
/// Well above what a send and its flush take, so that they never call for another.
const FEW_COMMANDS: u64 = 200;
/// While a send is planned, only one request in this many reads the clock to see if it died.
const LOOK_EVERY: u32 = 64;

/// Sends the isolate's tallies to the internal counter.
pub struct Reporter {
    tallies: &'static Tallies,
    counters: &'static Counters,
    redis: &'static Redis,
    /// When a request first left something unsent, or 0.
    held_since: Cell<Millis>,
    /// When the sends so far will have been earned.
    earned_at: Cell<Millis>,
    planned_send: InFlight,
    requests_until_look: Cell<u32>,
}

impl Reporter {
    pub fn new(
        tallies: &'static Tallies,
        counters: &'static Counters,
        redis: &'static Redis,
    ) -> Self {
        let (held_since, earned_at, planned_send, requests_until_look) = Default::default();
        Self { tallies, counters, redis, held_since, earned_at, planned_send, requests_until_look }
    }

    fn has_plenty(&self) -> bool {
        self.tallies.events().saturating_add(self.tallies.commands()) >= PLENTY
    }

    fn can_afford(&self, now: Millis) -> bool {
        self.has_plenty() || self.earned_at.get() <= now + (MAX_SAVED - 1) * EARN_EVERY
    }

    /// Plans a send if one is called for. Only requests do, so an idle deployment sends nothing.
    pub fn after_request(&'static self, cx: &Context) {
        if let Some(left) = self.requests_until_look.get().checked_sub(1) {
            return self.requests_until_look.set(left);
        }
        let has_commands = self.tallies.commands() >= FEW_COMMANDS;
        if self.tallies.events() == 0 && !has_commands {
            return;
        }
        let now = cx.now();
        if self.held_since.get() == 0 {
            self.held_since.set(now);
        }
        if self.planned_send.is_under_way(now) {
            return self.requests_until_look.set(LOOK_EVERY);
        }
        let is_old = now >= self.held_since.get() + EARN_EVERY;
        if (self.tallies.events() >= FEW_EVENTS || has_commands || is_old) && self.can_afford(now) {
            self.planned_send.start(now, GATHER_FOR + SECOND);
            let sender = cx.afresh();
            cx.spawn(async move {
                sender.sleep(GATHER_FOR).await;
                self.planned_send.end();
                self.requests_until_look.set(0);
                // A read or cron may have sent it all meanwhile.
                if self.held_since.get() > 0 {
                    self.send(&sender);
                }
            });
        }
    }

    /// Lets the flush that follows take this isolate's events along.
    pub fn before_cron(&'static self, cx: &Context) {
        if self.tallies.events() > 0 && self.can_afford(cx.now()) {
            self.send(cx);
        }
    }

    /// Lets the read that follows see this isolate's counts. Reading takes commands too, so those
    /// alone are sent only as often as the isolate can afford.
    pub fn before_read(&'static self, cx: &Context) {
        if self.tallies.events() > 0 || (self.tallies.commands() > 0 && self.can_afford(cx.now())) {
            self.send(cx);
        }
    }

    /// Hands the tallies to the counters, which send them until Redis has answered.
    fn send(&'static self, cx: &Context) {
        // Here they can wait out an outage of any length.
        if self.redis.is_down(cx) {
            return;
        }
        let now = cx.now();
        if !self.has_plenty() {
            let earned_at = self.earned_at.get().max(now) + EARN_EVERY;
            self.earned_at.set(earned_at.min(now + MAX_SAVED * EARN_EVERY));
        }
        self.held_since.set(0);
        let tallies = self.tallies.take().into_iter();
        let pairs =
            tallies.map(|tally| (super::key(tally.metric, tally.label), tally.count.cast_signed()));
        self.counters.internal().add_in_background(cx, pairs.collect());
    }
}
