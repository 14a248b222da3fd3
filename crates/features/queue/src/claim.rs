//! Handing jobs to a worker, and waiting for them.

use serde_json::value::RawValue;
use weir_platform::Context;
use weir_platform::semaphore::Permit;
use weir_platform::time::{Millis, SECOND};
use weir_redis::{Op, RedisError, Wake};

use crate::store::{ClaimRequest, LeasedJob, Leases};
use crate::{
    MAX_PAYLOAD_BYTES, MAX_REPLY_BYTES, MAX_SHARED_REPLY_BYTES, Queue, QueueError, Receipt,
    Verdict, memory_for_reply,
};

/// Enough for another step of a claim, and for a round of pushes after it.
const CALLS_TO_GO_ON: u32 = 10;
/// Room for one job of any size, with its record.
const BYTES_PER_JOB: usize = MAX_PAYLOAD_BYTES + 1024;
/// Larger claims share a call with few others, so a trip may have many calls, and each gets less.
const SMALL_CLAIM: usize = 8;
/// A claim that holds more than this takes a share of memory before it asks for more jobs.
const SMALL_BYTES: usize = 64 << 10;
/// Before each try to undo a claim. Work after a response ends at 30 s.
const UNDO_PAUSES: [Millis; 3] = [0, 2 * SECOND, 8 * SECOND];

#[derive(Default)]
pub struct Claim {
    pub jobs: Vec<Claimed>,
    /// When there may be more work.
    due_at: Option<Millis>,
    memory: Option<Permit>,
}

pub struct Claimed {
    pub receipt: Receipt,
    pub payload: Box<RawValue>,
    /// Its end may let another job start.
    pub is_grouped: bool,
}

impl Claim {
    fn bytes(&self) -> usize {
        self.jobs.iter().map(|job| job.payload.get().len()).sum()
    }
}

impl Queue {
    /// Leases up to `max` jobs. If none is ready, it sleeps for up to `wait` until one is.
    pub async fn claim(
        self,
        cx: &Context,
        max: usize,
        lease_ms: Millis,
        wait: Millis,
    ) -> Result<Claim, QueueError> {
        // What the last look finds may take two more calls.
        let (mut waiter, budget) = (self.waiter(cx, wait), cx.leaving(2));
        loop {
            let claim = self.claim_now(cx, max, lease_ms).await?;
            if !claim.jobs.is_empty() {
                return Ok(claim);
            }
            let mut due_at = claim.due_at;
            drop(claim);
            loop {
                match Box::pin(waiter.sleep(&budget, due_at)).await {
                    None => return Ok(Claim::default()),
                    Some(Wake::MayHaveChanged) => break,
                    Some(Wake::Subscribed) => due_at = self.read_due_at(cx).await?,
                }
            }
        }
    }

    /// Takes several steps if the jobs are many, large, or still in D1.
    pub(crate) async fn claim_now(
        self,
        cx: &Context,
        max: usize,
        lease_ms: Millis,
    ) -> Result<Claim, QueueError> {
        let mut claim = Claim::default();
        loop {
            match self.claim_more(cx, &mut claim, max, lease_ms).await {
                Ok(true) if cx.can_afford(CALLS_TO_GO_ON) => {}
                Err(error) if claim.jobs.is_empty() => return Err(error),
                _ => return Ok(claim),
            }
        }
    }

    /// One step. True if another could add jobs to the claim.
    async fn claim_more(
        self,
        cx: &Context,
        claim: &mut Claim,
        wanted: usize,
        lease_ms: Millis,
    ) -> Result<bool, QueueError> {
        let (had, is_alone) = (claim.jobs.len(), claim.memory.is_some());
        let max = (wanted - had).min(Op::MAX_WEIGHT);
        let max_bytes = match max {
            _ if is_alone => MAX_REPLY_BYTES.saturating_sub(claim.bytes()),
            ..=SMALL_CLAIM => MAX_SHARED_REPLY_BYTES,
            _ => BYTES_PER_JOB,
        };
        let leases = self.lease(cx, ClaimRequest { lease_ms, max, max_bytes, is_alone }, claim);
        let Leases { is_cut_short, due_at, to_fetch, .. } = leases.await?;
        claim.due_at = Some(due_at);

        let has_more = claim.jobs.len() == had + max && claim.jobs.len() < wanted;
        if !is_alone && (is_cut_short || (has_more && claim.bytes() > SMALL_BYTES)) {
            let memory = memory_for_reply(cx, wanted * BYTES_PER_JOB).await;
            claim.memory = Some(memory.ok_or(QueueError::Busy)?);
            return Ok(true);
        }
        match to_fetch.filter(|_| claim.jobs.is_empty()) {
            Some(range) => Ok(Box::pin(self.fetch_excess(cx, range)).await.is_ok()),
            None => Ok(has_more),
        }
    }

    /// Adds the leased jobs to `claim`. A job that will not reach the worker uses no attempt.
    async fn lease(
        self,
        cx: &Context,
        request: ClaimRequest,
        claim: &mut Claim,
    ) -> Result<Leases, RedisError> {
        let token = cx.random();
        let mut ran = self.run_claim(cx, token, request).await.inspect_err(|error| {
            if !matches!(error, RedisError::NotRun(_)) {
                cx.spawn(self.undo_claim(cx.patient(), token));
            }
        })?;
        let mut withheld = Vec::new();
        for job in std::mem::take(&mut ran.result.jobs) {
            let LeasedJob { id, attempt, payload, is_grouped } = job;
            let receipt = Receipt { id, attempt, token };
            match RawValue::from_string(payload) {
                // While D1 has a job's `unique`, it drops the duplicates, so the job must not start.
                Ok(_) if ran.is_start_unrecorded(id) => withheld.push((receipt, Verdict::Release)),
                Ok(payload) => claim.jobs.push(Claimed { receipt, payload, is_grouped }),
                Err(_) => cx.warn("queue_payload_corrupt", self.public_id(id)),
            }
        }
        if !withheld.is_empty() && Box::pin(self.settle(cx, &withheld)).await.is_err() {
            cx.warn("claim_not_undone", self.name);
        }
        Ok(ran.result)
    }

    async fn undo_claim(self, cx: Context, token: u64) {
        for pause in UNDO_PAUSES {
            cx.sleep(pause).await;
            if self.run_unclaim(&cx.afresh(), token).await.is_ok() {
                return;
            }
        }
        cx.warn("claim_not_undone", self.name);
    }
}
