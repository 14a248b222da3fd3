//! The ways in which a fill ends: the page is stored, it may not be, or the origin has failed.

use std::iter::once;
use std::rc::Rc;

use futures_util::future::join;
use weir_platform::http::Response;
use weir_platform::origin::is_failure;
use weir_platform::time::{Millis, SECOND};
use weir_redis::RedisError;

use super::fetch::Fetch;
use super::fill::Outcome;
use super::state::Role;
use super::stored::Page;
use super::traffic::PASS_FOR;
use super::{PageError, respond};
use crate::edge;
use crate::memory::{CachedPage, Moment, Source};
use crate::sharing::Kind;
use crate::store::{self, Answered, Entry, Release, Stamp, Written};

/// The slower a fill, the likelier that a purge and a newer fill have overtaken it. Only the script
/// can see that, and leave the newer page alone.
const PLAIN_WRITE_WITHIN: Millis = SECOND;

impl Fetch<'_> {
    /// Returns the outcome, and what `Cache-Status` says of it.
    pub async fn keep(&self, page: &Rc<Page>, is_renewed: bool) -> (Outcome, &'static str) {
        let (request, key, policy) = (self.request, &*self.view.key, &page.policy);
        let (cx, cache, memory) = (&request.cx, request.cache, request.memory());
        // If every request must revalidate the page, none gains by waiting for another.
        let is_reusable = cx.now() < policy.fresh_until + policy.while_revalidating;
        if !is_reusable && is_renewed {
            self.pass(false).await;
            return (Outcome::Again, "detail=revalidated");
        }
        request.set_passed(key, !is_reusable);
        let cached = |(stamp, checked, source)| {
            let (page, id, fresh_until) = (page.clone(), self.lease.id, policy.fresh_until);
            CachedPage { page, id, fresh_until, stamp, checked, source }
        };
        let written = if request.is_offline.get() { None } else { self.write(page).await.ok() };
        match written.map(|stored| stored.map(cached)) {
            Some(Some(stored)) => {
                memory.set(key, Some(stored.clone()), stored.checked);
                if memory.known(cache).stamp == stored.stamp {
                    edge::share_page(cx, cache, key, stored);
                }
                (Outcome::Again, "stored")
            }
            Some(None) => (Outcome::Again, "detail=overtaken"),
            None => {
                request.is_offline.set(true);
                // Redis may be down for this isolate alone, and have taken a purge since the
                // fill began. So the page counts as checked no later than that.
                if memory.known(cache).stamp == self.lease.since {
                    memory.set(
                        key,
                        Some(cached((self.lease.since, self.began, Source::Outage))),
                        self.began,
                    );
                }
                (Outcome::Offline, "detail=redis-down")
            }
        }
    }

    /// The stamp at which the stored page was good, and when that was. `None` if a purge is known
    /// to have come first.
    async fn write(&self, page: &Page) -> Result<Option<(Stamp, Moment, Source)>, RedisError> {
        let (request, cx, cache) = (self.request, &self.request.cx, self.request.cache);
        let entry = Entry {
            slot: request.slot(&self.view.key),
            lease: Some(self.lease),
            if_absent: false,
            fresh_until: page.policy.fresh_until,
            ends_at: page.policy.ends_at,
            selectors: page.selectors.clone(),
            payload: page.encode(cx.plan()),
            length: page.body.len(),
        };
        let is_quick = self.role == Role::Leader && cx.now() < self.began.at + PLAIN_WRITE_WITHIN;
        if !is_quick || !store::can_write_plainly(cache, &entry) {
            let Answered { stamp, asked, result } = store::write(cx, cache, once(entry)).await?;
            return Ok((result == [Written::Stored]).then_some((stamp, asked, Source::Redis)));
        }
        // A plain write brings no news of purges. Where the next request has a limit to check, it
        // gets that news for nothing. Elsewhere one more command spares it a trip.
        let source = Source::Unchecked(request.memory().moment(cx));
        let read_stamp = async {
            if !request.is_limited || edge::shares_stamp(cache) {
                let _ = store::peek(cx, cache, &[]).await;
            }
        };
        join(store::write_plainly(cx, cache, entry, self.lease), read_stamp).await.0?;
        Ok(Some((self.lease.since, self.began, source)))
    }

    /// Ends a fill whose response cannot be stored, and gives that to the client unless it has it.
    pub async fn refuse(&self, response: Option<Response>, status: u16, refusal: &str) -> Outcome {
        if let Some(response) = response {
            self.answer(response, status, &format!("detail={refusal}"));
        }
        match (status, refusal) {
            // These say nothing about the next answer, so one of those waiting tries for all.
            (206 | 304 | 412 | 416 | 429 | 500.., _) | (_, "request" | "no-memory") => {
                self.release(Release::default()).await;
            }
            _ => self.pass(self.request.caller.kind() == Kind::Ordinary).await,
        }
        if is_failure(status) { Outcome::Erred(status) } else { Outcome::Again }
    }

    /// Hit-for-pass: remembers that requests like this one gain nothing by waiting for each other.
    async fn pass(&self, drops_entry: bool) {
        self.request.set_passed(&self.view.key, true);
        let drops_entry = drops_entry && !self.view.is_taken;
        if drops_entry {
            self.request.memory().set(&self.view.key, None, self.began);
        }
        let pass_marker = self.request.pass_marker();
        self.release(Release { pass_marker, pass_for: PASS_FOR, drops_entry }).await;
    }

    pub async fn fail(&self, error: PageError, status: Option<u16>) -> Outcome {
        self.release(Release::default()).await;
        Outcome::Failed(error, status)
    }

    async fn release(&self, leaves: Release) {
        if self.role == Role::Leader {
            let (request, slot) = (self.request, self.request.slot(&self.view.key));
            store::release(&request.cx, request.cache, &slot, self.lease.id, leaves).await;
        }
    }

    pub fn answer(&self, response: Response, origin_status: u16, detail: &str) {
        let report =
            format!("fwd={}; fwd-status={origin_status}; {detail}", self.view.why_forwarded());
        self.client.answer(|| respond::report(self.request, response, "cache_miss", &report));
    }
}
