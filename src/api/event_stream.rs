//! A topic as server-sent events.
//!
//! The stream ends before the invocation's subrequests do, and when Redis fails. Clients then
//! connect again with `Last-Event-ID`, and miss nothing.

use futures_util::{StreamExt, stream};

use weir_platform::Context;
use weir_platform::http::{Body, Response};
use weir_platform::time::{MINUTE, Millis, SECOND};
use weir_topic::{Events, Topic};

const SHORTEST_PAUSE: Millis = 100;
const LONGEST_PAUSE: Millis = SECOND;
/// Lets a new deployment, or a key that was withdrawn, take effect.
const MAX_DURATION: Millis = 5 * MINUTE;

struct Follower {
    cx: Context,
    topic: Topic,
    limit: u64,
    after: String,
    pause: Millis,
    deadline: Millis,
}

/// `first` has been read already, so that an outage could still be told by its status.
pub fn respond(cx: &Context, topic: Topic, first: Events, limit: u64) -> Response {
    let (after, deadline) = (String::new(), cx.now() + MAX_DURATION);
    let mut follower = Follower { cx: cx.clone(), topic, limit, after, pause: 0, deadline };
    let opening = format!("retry: {}\n{}", LONGEST_PAUSE / 2, follower.show(first));
    let rest = stream::unfold(follower, async |mut follower| {
        let text = follower.next().await?;
        Some((text, follower))
    });
    Response::new(200, Body::Stream(stream::iter([opening]).chain(rest).boxed_local()))
        .with("content-type", "text/event-stream")
        // Compression would hold events back.
        .with("cache-control", "no-store, no-transform")
}

/// For a client that connects again in an outage. Any status but 200 ends an `EventSource` for good.
pub fn come_back_later() -> Response {
    Response::text(200, "text/event-stream", "retry: 2000\n\n".into()).degraded_if(true)
}

impl Follower {
    async fn next(&mut self) -> Option<String> {
        if !self.cx.can_afford(1) || self.cx.now() >= self.deadline {
            return None;
        }
        self.cx.sleep(self.pause).await;
        let read = self.topic.read(&self.cx, &self.after, self.limit).await.ok()?;
        Some(self.show(read))
    }

    fn show(&mut self, Events { events, next, missed, more }: Events) -> String {
        let mut text = String::new();
        if missed {
            text += "event: missed\ndata: {\"missed\":true}\n\n";
        }
        for event in &events {
            // JSON has line breaks only between its tokens, so their form does not matter.
            let data = event.payload.get().replace("\r\n", "\n").replace('\r', "\n");
            text += &format!("id: {}\ndata: {}\n\n", event.id, data.replace('\n', "\ndata: "));
        }
        if events.is_empty() {
            // With no data neither is an event. The comment is how a closed connection is noticed.
            text += &if next == self.after { ":\n\n".into() } else { format!("id: {next}\n\n") };
        }
        self.pause = match events.is_empty() {
            _ if more => 0,
            true => (self.pause * 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE),
            false => SHORTEST_PAUSE,
        };
        self.after = next;
        text
    }
}
