//! A topic as server-sent events.
//!
//! The stream ends before the invocation's subrequests do, and when Redis fails. Clients then
//! connect again with `Last-Event-ID`, and miss nothing.

use futures_util::{StreamExt, stream};

use weir_platform::Context;
use weir_platform::http::{Body, Response};
use weir_topic::{Events, Follower, Topic};

/// `first` has been read already, so that an outage could still be told by its status.
pub fn respond(cx: &Context, topic: Topic, first: Events, limit: usize) -> Response {
    let follower = Follower::new(cx, topic, &first, limit);
    let opening = format!("retry: 500\n{}", show(&first, ""));
    let rest = stream::unfold((follower, first.next), async |(mut follower, after)| {
        let page = follower.next().await?;
        Some((show(&page, &after), (follower, page.next)))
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

/// `after` is the last id that the client was sent.
fn show(Events { events, next, missed, .. }: &Events, after: &str) -> String {
    let mut text = String::new();
    if *missed {
        text += "event: missed\ndata: {\"missed\":true}\n\n";
    }
    for event in events {
        // JSON has line breaks only between its tokens, so their form does not matter.
        let data = event.payload.get().replace("\r\n", "\n").replace('\r', "\n");
        text += &format!("id: {}\ndata: {}\n\n", event.id, data.replace('\n', "\ndata: "));
    }
    if events.is_empty() {
        // With no data neither is an event. The comment is how a closed connection is noticed.
        text += &if next == after { ":\n\n".into() } else { format!("id: {next}\n\n") };
    }
    text
}
