//! Sleeping until something is published, on the REST API's `/subscribe`.

use futures_util::StreamExt;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use weir_platform::Context;
use weir_platform::http::{Chunks, HeaderMap, HeadersExt, Outgoing};
use weir_platform::metrics::REDIS_COMMANDS;
use weir_platform::time::{MINUTE, Millis};

use crate::{Key, Redis};

/// How long a server that turned a subscription down is not asked for another.
const RETRY_AFTER: Millis = MINUTE;

/// A stream of server-sent events. Dropping it ends the subscription.
pub struct Subscription(Chunks);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Woken {
    /// Something may have been published. A caller must look for itself.
    Message,
    TimedOut,
    Closed,
}

impl Redis {
    /// Listens on the channel of this name, for one billed command. Whatever is published after
    /// this returns ends a wait. `None` if it fails, or the server has no subscriptions.
    pub async fn subscribe(&self, cx: &Context, channel: &Key) -> Option<Subscription> {
        if self.is_down(cx) || cx.now() < self.no_subscriptions_until.get() {
            return None;
        }
        let channel = utf8_percent_encode(&channel.0, NON_ALPHANUMERIC);
        let headers = [("authorization", &*self.authorization), ("accept", "text/event-stream")];
        let request = Outgoing {
            method: "POST",
            url: format!("{}/subscribe/{channel}", self.url),
            headers: HeaderMap::from_lines(headers),
            timeout: self.timeout(),
            ..Outgoing::default()
        };
        let reply = cx.fetch(request).await.ok()?;
        let is_stream =
            reply.header("content-type").is_some_and(|kind| kind.contains("event-stream"));
        if reply.status() != 200 || !is_stream {
            self.no_subscriptions_until.set(cx.now() + RETRY_AFTER);
            return None;
        }
        cx.record(REDIS_COMMANDS, "", 1);
        // The first event says that the subscription is in force.
        let mut subscription = Subscription(reply.into_body());
        (subscription.wait(cx, self.timeout()).await == Woken::Message).then_some(subscription)
    }
}

impl Subscription {
    pub async fn wait(&mut self, cx: &Context, timeout: Millis) -> Woken {
        let next_event = async {
            // Every event has a field with commas in it, which a keep-alive comment lacks.
            while let Some(Ok(chunk)) = self.0.next().await {
                if chunk.contains(&b',') {
                    return Woken::Message;
                }
            }
            Woken::Closed
        };
        cx.within(timeout, next_event).await.unwrap_or(Woken::TimedOut)
    }
}
