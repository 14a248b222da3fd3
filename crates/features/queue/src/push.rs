//! Posts jobs to a queue's `push` URL. Weir is then the consumer, with leases like any other.

use futures_util::future::join_all;
use weir_platform::Context;
use weir_platform::http::{HeaderMap, HeadersExt, Outgoing};
use weir_platform::time::{self, Millis, SECOND};

use crate::config::MAX_DELAY;
use crate::signature::Signer;
use crate::{Claimed, Queue, QueueError, Queues, Receipt, Verdict};

/// Workers holds further fetches back, and their time would run meanwhile.
const AT_ONCE: u32 = 6;
/// A claim and a settlement.
const REDIS_CALLS: u32 = 2;
/// Work after a response is ended at 30 s.
const BACKGROUND_TIME: Millis = 28 * SECOND;
/// What a lease has beyond the push's timeout, in which to store the outcome.
const LEASE_MARGIN: Millis = 5 * SECOND;

#[derive(Default)]
pub struct Round {
    pub delivered: u64,
    pub failed: u64,
    pub may_have_more: bool,
}

impl Queues {
    /// Makes the first tries, once the response is on its way.
    pub fn start_pushing(&self, cx: &Context, queues: &[Queue]) {
        let mut busy: Vec<Queue> =
            queues.iter().copied().filter(|queue| queue.push.is_some()).collect();
        if busy.is_empty() {
            return;
        }
        let (background, deadline) = (cx.afresh(), cx.now() + BACKGROUND_TIME);
        cx.spawn(async move {
            let cx = &background;
            while !busy.is_empty() {
                let queue = busy.remove(0);
                if cx.now() + queue.push_timeout.millis() > deadline {
                    continue;
                }
                match queue.push_round(cx).await {
                    Ok(round) if round.may_have_more => busy.push(queue),
                    Ok(_) => {}
                    Err(error) => cx.warn("push_stopped", error),
                }
            }
        });
    }
}

impl Queue {
    /// Claims a few jobs, posts them together, and stores how each fared.
    pub async fn push_round(self, cx: &Context) -> Result<Round, QueueError> {
        let room = cx.leaving(REDIS_CALLS).calls_left().min(AT_ONCE);
        let url = self.push.as_deref().filter(|_| room > 0);
        let Some(url) = url else { return Ok(Round::default()) };
        let signer = self.shared.signer.as_ref().map_err(|cause| QueueError::CannotSign(cause))?;
        let lease = self.lease.millis().max(self.push_timeout.millis() + LEASE_MARGIN);
        let jobs = self.claim(cx, room.into(), lease).await?;
        if jobs.is_empty() {
            return Ok(Round::default());
        }
        let may_have_more = jobs.len() == room as usize || jobs.iter().any(|job| job.is_grouped);
        let verdicts = join_all(jobs.iter().map(|job| self.post(cx, url, signer, job))).await;
        self.settle(&cx.afresh(), &verdicts).await?;
        let delivered =
            verdicts.iter().filter(|(_, verdict)| matches!(verdict, Verdict::Ack)).count();
        let failed = verdicts.len() - delivered;
        Ok(Round { delivered: delivered as u64, failed: failed as u64, may_have_more })
    }

    async fn post(
        self,
        cx: &Context,
        url: &str,
        signer: &Signer,
        Claimed { receipt, payload, .. }: &Claimed,
    ) -> (Receipt, Verdict) {
        let (id, timestamp) = (self.public_id(receipt.id), (cx.now() / SECOND).to_string());
        let mut headers = HeaderMap::default();
        headers.add("content-type", "application/json");
        headers.add("webhook-signature", signer.sign(&id, &timestamp, payload.get()));
        headers.add("webhook-id", id);
        headers.add("webhook-timestamp", timestamp);
        headers.add("weir-attempt", receipt.attempt.to_string());
        let (body, timeout) = (Some(payload.get().into()), self.push_timeout.millis());
        let request = Outgoing {
            method: "POST",
            url: url.into(),
            headers,
            body,
            timeout,
            ..Outgoing::default()
        };
        let (error, asked_wait) = match self.shared.origin.fetch(cx, request).await {
            Ok(answer) if (200..300).contains(&answer.status()) => return (*receipt, Verdict::Ack),
            Ok(answer) => {
                let wait =
                    answer.header("retry-after").and_then(|text| retry_after(&text, cx.now()));
                (format!("the push URL answered {}", answer.status()), wait)
            }
            Err(error) => (format!("the push URL {error}"), None),
        };
        cx.warn("push_failed", format_args!("{}: {error}", self.name));
        let backoff = self.backoff_after(receipt.attempt, cx.random());
        let delay = backoff.max(asked_wait.unwrap_or(0).min(MAX_DELAY));
        (*receipt, Verdict::Retry { delay, error: Some(error) })
    }
}

/// Seconds, or an HTTP date.
fn retry_after(text: &str, now: Millis) -> Option<Millis> {
    if let Ok(seconds) = text.trim().parse::<u64>() {
        return Some(seconds.saturating_mul(SECOND));
    }
    Some(time::from_http_date(text.trim())?.saturating_sub(now))
}
