//! Waiting for a change in Redis: asleep on a subscription, or else by asking again.

use std::ops::RangeInclusive;

use weir_platform::Context;
use weir_platform::backoff::Backoff;
use weir_platform::time::{Millis, SECOND};

use crate::{Key, Redis, Subscription, Woken};

const POLL_PAUSES: RangeInclusive<Millis> = 20..=500;
/// A subscriber looks this often anyway, in case a message was lost.
const LONGEST_SLEEP: Millis = 30 * SECOND;
/// With fewer calls left a waiter polls, since polling can spread them over the rest of its wait.
const CALLS_TO_LISTEN: u32 = 8;

pub struct Waiter {
    redis: &'static Redis,
    /// Taken by the first sleep, so that a caller who need not wait pays for no subscription.
    channel: Option<Key>,
    subscription: Option<Subscription>,
    deadline: Millis,
    backoff: Backoff,
}

/// Why a waiter should look at Redis again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wake {
    /// It has just subscribed, and has not heard of a change made since its last look.
    Subscribed,
    MayHaveChanged,
}

impl Waiter {
    pub fn new(redis: &'static Redis, cx: &Context, channel: Key, wait: Millis) -> Self {
        let (deadline, backoff) = (cx.now() + wait, Backoff::new(cx, wait, POLL_PAUSES));
        Self { redis, channel: Some(channel), subscription: None, deadline, backoff }
    }

    /// Starts another wait, on the same subscription.
    pub fn restart(&mut self, cx: &Context, wait: Millis) {
        (self.deadline, self.backoff) = (cx.now() + wait, Backoff::new(cx, wait, POLL_PAUSES));
    }

    /// Sleeps until it is worth looking again, which is at `due_at` at the latest. `None` when the
    /// wait is over.
    pub async fn sleep(&mut self, cx: &Context, due_at: Option<Millis>) -> Option<Wake> {
        let time_left = Some(self.deadline.saturating_sub(cx.now())).filter(|left| *left > 0)?;
        let until_due = due_at.map_or(Millis::MAX, |at| at.saturating_sub(cx.now()).max(1));
        if !cx.can_afford(CALLS_TO_LISTEN) {
            self.subscription = None;
        } else if let Some(channel) = self.channel.take() {
            self.subscription = self.redis.subscribe(cx, &channel).await;
            if self.subscription.is_some() {
                return Some(Wake::Subscribed);
            }
        }
        let Some(subscription) = &mut self.subscription else {
            let pause = self.backoff.next_pause(cx)?;
            cx.sleep(if cx.can_afford(CALLS_TO_LISTEN) { pause.min(until_due) } else { pause })
                .await;
            return Some(Wake::MayHaveChanged);
        };
        match subscription.wait(cx, time_left.min(until_due).min(LONGEST_SLEEP)).await {
            Woken::TimedOut if time_left < until_due && time_left <= LONGEST_SLEEP => return None,
            Woken::Closed => self.subscription = None,
            Woken::TimedOut | Woken::Message => {}
        }
        Some(Wake::MayHaveChanged)
    }
}
