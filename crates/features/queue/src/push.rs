//! Posts jobs to a queue's `push` URL. Weir is then the consumer, with leases like any other.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;

use futures_util::future::join_all;
use weir_platform::Context;
use weir_platform::host::FetchError;
use weir_platform::http::{HeaderMap, HeadersExt, Outgoing};
use weir_platform::time::{self, Millis, SECOND};

use crate::config::MAX_DELAY;
use crate::signature::Signer;
use crate::{Claimed, Maintained, Queue, QueueError, Queues, Receipt, Verdict};

/// Workers holds further fetches back, and their time would run meanwhile.
const CONNECTIONS: u32 = 6;
/// A claim and a settlement.
const REDIS_CALLS: u32 = 2;
/// Work after a response is ended at 30 s.
const BACKGROUND_TIME: Millis = 28 * SECOND;
/// What a lease has beyond the push's timeout, in which to store the outcome.
const LEASE_MARGIN: Millis = 5 * SECOND;

/// Pushes several queues side by side. Each has its own share of the connections, so a URL that
/// hangs holds up no other queue.
struct Pusher<'a> {
    cx: &'a Context,
    /// By when the last push must have its answer.
    deadline: Millis,
    waiting: RefCell<VecDeque<Queue>>,
    lanes: Cell<u32>,
    free_connections: Cell<u32>,
    /// Calls that the rounds under way may still make.
    promised_calls: Cell<u32>,
    totals: RefCell<&'a mut Maintained>,
}

impl Queues {
    /// Makes the first tries, once the response is on its way.
    pub fn start_pushing(&self, cx: &Context, queues: &[Queue]) {
        let queues: Vec<_> = queues.iter().copied().filter(|queue| queue.push.is_some()).collect();
        if queues.is_empty() {
            return;
        }
        let (background, deadline) = (cx.afresh(), cx.now() + BACKGROUND_TIME);
        cx.spawn(async move {
            let mut totals = Maintained::default();
            push_all(&background, queues, deadline, &mut totals).await;
            totals.errors.iter().for_each(|error| background.warn("push_stopped", error));
        });
    }
}

/// Pushes until the queues have no job ready, or the time or the calls run out.
pub(crate) async fn push_all(
    cx: &Context,
    queues: Vec<Queue>,
    deadline: Millis,
    totals: &mut Maintained,
) {
    let lanes = CONNECTIONS.min(queues.len() as u32);
    let pusher = Pusher {
        cx,
        deadline,
        waiting: RefCell::new(queues.into()),
        lanes: lanes.into(),
        free_connections: CONNECTIONS.into(),
        promised_calls: Cell::new(0),
        totals: totals.into(),
    };
    join_all((0..lanes).map(|_| pusher.run_lane())).await;
}

impl Pusher<'_> {
    async fn run_lane(&self) {
        while let Some((queue, room)) = self.next_round() {
            self.free_connections.update(|free| free - room);
            self.promised_calls.update(|calls| calls + room + REDIS_CALLS);
            let may_have_more = self.round(queue, room).await;
            self.free_connections.update(|free| free + room);
            self.promised_calls.update(|calls| calls - room - REDIS_CALLS);
            match may_have_more {
                Ok(true) => self.waiting.borrow_mut().push_back(queue),
                Ok(false) => {}
                Err(error) => self.totals.borrow_mut().fail(queue.name, &error),
            }
        }
        self.lanes.update(|lanes| lanes - 1);
    }

    /// The next queue in turn, and how many of its jobs may be posted together.
    fn next_round(&self) -> Option<(Queue, u32)> {
        let calls = self.cx.leaving(self.promised_calls.get() + REDIS_CALLS).calls_left();
        let room = (CONNECTIONS / self.lanes.get()).min(self.free_connections.get()).min(calls);
        let mut waiting = self.waiting.borrow_mut();
        waiting.retain(|queue| self.cx.now() + queue.push_timeout.millis() <= self.deadline);
        Some((waiting.pop_front_if(|_| room > 0)?, room))
    }

    /// Claims a few jobs, posts them together, and stores how each fared. True if more may be ready.
    async fn round(&self, queue: Queue, room: u32) -> Result<bool, QueueError> {
        let (cx, url) = (self.cx, queue.push.as_deref().unwrap_or_default());
        let signer = queue.shared.signer.as_ref().map_err(|cause| QueueError::CannotSign(cause))?;
        let lease = queue.lease.millis().max(queue.push_timeout.millis() + LEASE_MARGIN);
        let jobs = queue.claim_now(cx, room as usize, lease).await?.jobs;
        let verdicts = join_all(jobs.iter().map(|job| queue.post(cx, url, signer, job))).await;
        queue.settle(&cx.afresh(), &verdicts).await?;
        let mut totals = self.totals.borrow_mut();
        for (_, verdict) in verdicts {
            totals.pushed += u64::from(matches!(verdict, Verdict::Ack));
            totals.push_failures += u64::from(matches!(verdict, Verdict::Retry { .. }));
        }
        Ok(jobs.len() == room as usize || jobs.iter().any(|job| job.is_grouped))
    }
}

impl Queue {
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
            Err(FetchError::OverBudget) => return (*receipt, Verdict::Release),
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

#[cfg(test)]
mod tests {
    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let texts = [" 2 ", "Thu, 01 Jan 1970 00:00:05 GMT", "soon"];
        assert_eq!(
            texts.map(|text| super::retry_after(text, 1000)),
            [Some(2000), Some(4000), None]
        );
    }
}
