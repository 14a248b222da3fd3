//! Events whose jobs D1 accepted while Redis was down. Cron appends them when it is back.

use futures_util::future::join_all;
use serde_json::value::RawValue;
use weir_platform::Context;
use weir_platform::idempotency::RequestId;
use weir_queue::{NewJob, QueueError};

use crate::store::{self, Backlogged};
use crate::{Topic, Topics};

/// A run takes one page per this many calls, so that the queues keep most of them.
const CALLS_PER_PAGE: u32 = 5;

impl Topics {
    /// Gives how many publishes it appended.
    pub async fn publish_backlog(&'static self, cx: &Context) -> Result<usize, QueueError> {
        let topics = self.rules.keys().filter_map(|name| self.find(name).ok());
        let topics: Vec<_> = topics.filter(|topic| !topic.queues(true).is_empty()).collect();
        if topics.is_empty() {
            return Ok(0);
        }
        let waiting = self.backlogged(cx).await?;
        let (mut published, mut pages_left) = (0, cx.calls_left() / CALLS_PER_PAGE);
        for topic in
            topics.into_iter().filter(|topic| waiting.iter().any(|name| name == topic.name))
        {
            let copies = 1 + topic.queues(false).len() as u32;
            while pages_left > 0 && cx.can_afford(copies) {
                pages_left -= 1;
                match topic.publish_page(cx, copies).await? {
                    0 => break,
                    count => published += count,
                }
            }
        }
        Ok(published)
    }
}

impl Topic {
    async fn publish_page(self, cx: &Context, copies: u32) -> Result<usize, QueueError> {
        let page = self.oldest_backlogged(cx, copies).await?;
        if page.is_empty() {
            return Ok(0);
        }
        let positions: Vec<u64> = page.iter().map(|publish| publish.position).collect();
        let appends = page.into_iter().map(|publish| self.append_backlogged(cx, publish));
        join_all(appends).await.into_iter().collect::<Result<(), _>>()?;
        store::drop_backlogged(cx, &positions).await?;
        Ok(positions.len())
    }

    async fn append_backlogged(self, cx: &Context, publish: Backlogged) -> Result<(), QueueError> {
        let payloads: Vec<&RawValue> = serde_json::from_str(&publish.payloads).unwrap_or_default();
        let event =
            |payload: &RawValue| NewJob { payload: payload.get().into(), ..NewJob::default() };
        let events: Vec<_> = payloads.into_iter().map(event).collect();
        match self.append(cx, &events, &RequestId::recorded(publish.key, publish.fingerprint)).await
        {
            Err(error) if error.is_outage() => Err(error),
            // Any other refusal would only be repeated.
            _ => Ok(()),
        }
    }
}
