//! Following a topic over one connection.

use weir_platform::Context;
use weir_platform::time::{MINUTE, Millis, SECOND};
use weir_redis::Waiter;

use crate::{Events, Topic};

/// Lets the events of a busy topic be read a few at a time.
const PAUSE_AFTER_EVENTS: Millis = 100;
/// A quiet topic is read this often, which also lets a closed connection be noticed.
const HEARTBEAT: Millis = 30 * SECOND;
/// Lets a new deployment, or a key that was withdrawn, take effect.
const MAX_DURATION: Millis = 5 * MINUTE;

pub struct Follower {
    cx: Context,
    topic: Topic,
    limit: usize,
    waiter: Waiter,
    deadline: Millis,
    after: String,
    had_events: bool,
    has_more: bool,
}

impl Follower {
    /// Goes on from a page that has been read.
    pub fn new(cx: &Context, topic: Topic, first: &Events, limit: usize) -> Self {
        Self {
            cx: cx.clone(),
            topic,
            limit,
            waiter: topic.waiter(cx, HEARTBEAT),
            deadline: cx.now() + MAX_DURATION,
            after: first.next.clone(),
            had_events: false,
            has_more: first.more,
        }
    }

    /// The next page, which may be empty. `None` when time or calls run out, or Redis fails.
    pub async fn next(&mut self) -> Option<Events> {
        let cx = &self.cx;
        if !cx.can_afford(1) || cx.now() >= self.deadline {
            return None;
        }
        if !self.has_more {
            if self.had_events {
                cx.sleep(PAUSE_AFTER_EVENTS).await;
                self.waiter.restart(cx, HEARTBEAT);
            }
            if self.waiter.sleep(cx, None).await.is_none() {
                self.waiter.restart(cx, HEARTBEAT);
            }
        }
        let page = self.topic.read_now(cx, &self.after, self.limit).await.ok()?;
        (self.had_events, self.has_more) = (!page.events.is_empty(), page.more);
        self.after.clone_from(&page.next);
        Some(page)
    }
}
