//! Keeps large transfers and cron away from the trips of limit checks and locks.

use std::rc::Rc;

use weir_platform::Context;
use weir_platform::batcher::{Batcher, Linger};
use weir_platform::time::{Millis, SECOND};

use crate::breaker::Breaker;
use crate::{Op, Outage, Redis, RedisError, Reply};

/// Small batches let Redis work on one while the isolate collects the next.
const LINGER: Linger = Linger { at_most: 1, until_items: 20 };
/// A larger operation goes in the bulk lane.
const MAX_FAST_BYTES: usize = 16 << 10;
/// A larger operation travels alone.
const MAX_SHARED_BYTES: usize = 64 << 10;
/// An operation that travels alone gets the time that it needs on a link this slow.
const SLOWEST_BYTES_PER_MS: usize = 500;
/// The time for each further script call in such a trip.
const MS_PER_PART: usize = 100;
/// Cron runs wherever Cloudflare has room, which may be a world away from Redis.
const PATIENT_TIMEOUT: Millis = 5 * SECOND;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lane {
    Fast,
    Bulk,
    /// For a patient context. It asks Redis whatever the breakers say.
    Patient,
}

#[derive(Default)]
pub(crate) struct Lanes([LaneState; 3]);

pub(crate) struct LaneState {
    batcher: Rc<Batcher<Op, Reply>>,
    pub breaker: Breaker,
}

impl Default for LaneState {
    fn default() -> Self {
        Self { batcher: Batcher::new(LINGER), breaker: Breaker::default() }
    }
}

impl Lanes {
    pub fn state(&self, lane: Lane) -> &LaneState {
        let [fast, bulk, patient] = &self.0;
        match lane {
            Lane::Fast => fast,
            Lane::Bulk => bulk,
            Lane::Patient => patient,
        }
    }
}

impl Lane {
    fn of(cx: &Context, is_bulk: bool) -> Self {
        match (cx.is_patient(), is_bulk) {
            (true, _) => Self::Patient,
            (_, true) => Self::Bulk,
            _ => Self::Fast,
        }
    }
}

impl Redis {
    /// Whether a small operation would fail at once, without being sent.
    pub fn is_down(&self, cx: &Context) -> bool {
        self.known_outage(cx, Lane::of(cx, false)).is_some()
    }

    /// Like [`Self::run`], with the reply as it came.
    pub async fn send(&'static self, cx: &Context, op: Op) -> Reply {
        let lane = Lane::of(cx, op.is_bulk || op.bytes() > MAX_FAST_BYTES);
        self.check_lane(cx, lane)?;
        let reply = self.travel(cx, lane, op).await;
        let reply = reply.unwrap_or(Err(RedisError::MayHaveRun(Outage::TimedOut)));
        reply.inspect_err(|error| self.note_failure(cx, lane, error))
    }

    /// Sends the parts of one large piece of work, in order, in a bulk trip of their own.
    pub async fn send_parts(&'static self, cx: &Context, parts: Vec<Op>) -> Vec<Reply> {
        let parts = match <[Op; 1]>::try_from(parts) {
            Ok([whole]) => return vec![self.send(cx, whole).await],
            Err(parts) if parts.is_empty() => return Vec::new(),
            Err(parts) => parts,
        };
        let lane = Lane::of(cx, true);
        if let Err(error) = self.check_lane(cx, lane) {
            return vec![Err(error); parts.len()];
        }
        let replies = self.travel_alone(cx, lane, &parts).await;
        let errors = replies.iter().filter_map(|reply| reply.as_ref().err());
        errors.for_each(|error| self.note_failure(cx, lane, error));
        replies
    }

    fn check_lane(&'static self, cx: &Context, lane: Lane) -> Result<(), RedisError> {
        // If small operations fail, large ones will. The reverse does not follow.
        let fast = (lane == Lane::Bulk).then_some(Lane::Fast);
        for lane in fast.into_iter().chain([lane]) {
            if let Some(outage) = self.known_outage(cx, lane) {
                self.probe_if_due(cx, lane);
                return Err(RedisError::NotRun(outage));
            }
        }
        // Were it to lead a batch, it would fail the others in it too.
        if !cx.has_subrequests() {
            return Err(RedisError::NotRun(Outage::OverBudget));
        }
        Ok(())
    }

    fn note_failure(&self, cx: &Context, lane: Lane, error: &RedisError) {
        if error.outage() == Some(Outage::Full) {
            self.note_full();
        }
        if let RedisError::Failed(cause) = error {
            cx.warn("redis_error", cause);
        } else if error.outage().is_some_and(Outage::is_lasting) {
            cx.given_up().update(|bits| bits | self.bit(lane));
        }
    }

    fn known_outage(&self, cx: &Context, lane: Lane) -> Option<Outage> {
        let breaker = &self.lanes.state(lane).breaker;
        let has_given_up = cx.given_up().get() & self.bit(lane) != 0;
        let is_open = lane != Lane::Patient && breaker.is_open(cx);
        (has_given_up || is_open).then(|| breaker.cause())
    }

    fn bit(&self, lane: Lane) -> u8 {
        1 << (3 * self.settings.index + lane as u8)
    }

    fn timeout_in(&self, lane: Lane) -> Millis {
        self.timeout().max(if lane == Lane::Patient { PATIENT_TIMEOUT } else { 0 })
    }

    async fn travel_alone(&'static self, cx: &Context, lane: Lane, ops: &[Op]) -> Vec<Reply> {
        let bytes: usize = ops.iter().map(|op| op.bytes() + op.reply_bytes.unwrap_or(0)).sum();
        let extra = bytes / SLOWEST_BYTES_PER_MS + ops.len().saturating_sub(1) * MS_PER_PART;
        // Boxed, or every future that can reach Redis would have room for a whole trip.
        Box::pin(self.trip(cx, lane, ops, self.timeout_in(lane) + extra as Millis)).await
    }

    async fn travel(&'static self, cx: &Context, lane: Lane, op: Op) -> Option<Reply> {
        let (timeout, bytes) = (self.timeout_in(lane), op.bytes());
        if op.reply_bytes.is_some() || bytes > MAX_SHARED_BYTES {
            return self.travel_alone(cx, lane, &[op]).await.pop();
        }
        let work = move |cx, ops: Vec<Op>| {
            Box::pin(async move { self.trip(&cx, lane, &ops, timeout).await }) as _
        };
        self.lanes.state(lane).batcher.join(cx, (op, bytes), timeout, work).await
    }
}
