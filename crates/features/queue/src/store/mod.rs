//! A queue's calls of the scripts in `lua/queue/`. `d1` has its SQL.

pub(crate) mod d1;
mod messages;

use serde::de::{DeserializeOwned, IgnoredAny};
use weir_platform::Context;
use weir_platform::idempotency::RequestId;
use weir_platform::sql::SqlError;
use weir_platform::time::Millis;
use weir_redis::{Key, Op, RedisError, Script, StoreError, Waiter, script};

pub(crate) use self::messages::*;
pub use self::messages::{Repeat, repeat_keys};
use crate::config::UniqueUntil;
use crate::{Depths, Disposed, NewJob, Outcome, Placed, Queue};

macro_rules! queue_script {
    ($file:literal) => {
        script!(
            "journal",
            "repeats",
            "queue/store",
            "queue/jobs",
            "queue/groups",
            "queue/excess",
            $file
        )
    };
}

static ADMIT: Script = queue_script!("queue/admit");
static CLAIM: Script = queue_script!("queue/claim");
static COPY: Script = queue_script!("queue/copy");
static DEAD: Script = queue_script!("queue/dead");
static DEPTHS: Script = queue_script!("queue/depths");
static MAINTAIN: Script = queue_script!("queue/maintain");
static SETTLE: Script = queue_script!("queue/settle");
static UNCLAIM: Script = queue_script!("queue/unclaim");

/// In the order of `lua/queue/store.lua`.
const KEYS: [&str; 7] = ["state", "payloads", "waiting", "leased", "blocked", "dead", "finished"];
/// As `store.BYTES_PER_JOB` in that file.
const BYTES_PER_JOB: u64 = 350;

/// A script's reply.
pub(crate) struct Ran<T> {
    pub result: T,
    changes: Changes,
    /// Whether D1 has copied the changes. If not, cron copies all but the starts.
    recorded: Result<(), SqlError>,
}

impl<T> Ran<T> {
    pub fn is_start_unrecorded(&self, id: u64) -> bool {
        self.recorded.is_err() && self.changes.started.contains(&id)
    }
}

impl Queue {
    fn key(self, name: &str) -> Key {
        self.shared.redis.key(&["queue", self.name, name])
    }

    fn op(self, script: &'static Script) -> Op {
        let queue = ScriptQueue {
            keys: KEYS.map(|name| self.key(name)).into(),
            repeat_keys: repeat_keys(self.shared.redis, ["queue", self.name]),
            reserve_key: self.key("reserve"),
            max_attempts: self.attempts,
            max_bytes: self.byte_limit(),
            is_durable: self.durable,
            is_unique_until_start: self.unique_until == UniqueUntil::Start,
        };
        Op::script(script, queue)
    }

    /// Runs the parts of one piece of work in one trip, and has D1 copy what they changed.
    async fn run_parts<T: DeserializeOwned>(
        self,
        cx: &Context,
        parts: Vec<Op>,
    ) -> Result<Ran<Vec<T>>, RedisError> {
        let (mut result, mut changes, mut failure) = (Vec::new(), Changes::default(), None);
        for reply in self.shared.redis.send_parts(cx, parts).await {
            let read =
                |reply| serde_json::from_value(reply).map_err(|_| RedisError::unreadable(cx));
            match reply.and_then(read) {
                Ok((part, changed)) => {
                    result.push(part);
                    changes.add(changed);
                }
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        let recorded = d1::copy_changes(cx, self, &changes).await;
        let failure = failure.inspect(|_| cx.record("degraded", "queue", 1));
        failure.map_or(Ok(Ran { result, changes, recorded }), Err)
    }

    async fn run<T: DeserializeOwned>(self, cx: &Context, op: Op) -> Result<Ran<T>, RedisError> {
        let Ran { mut result, changes, recorded } =
            self.run_parts(cx, vec![op.repeatable()]).await?;
        let result = result.pop().ok_or_else(|| RedisError::unreadable(cx))?;
        Ok(Ran { result, changes, recorded })
    }

    /// Reads some of the queue's counters with one command. `None` is one that was never set.
    async fn counters<const N: usize>(
        self,
        cx: &Context,
        names: [&str; N],
    ) -> Result<[Option<u64>; N], RedisError> {
        let op = Op::command("HMGET").arg(self.key("state")).args(names).repeatable();
        let values = self.shared.redis.send(cx, op).await?;
        Ok(std::array::from_fn(|at| values.get(at)?.as_str()?.parse().ok()))
    }

    /// The jobs and bytes that the queue would hold with these jobs added.
    pub(crate) async fn read_usage_with(
        self,
        cx: &Context,
        jobs: &[NewJob],
    ) -> Result<(u64, u64), RedisError> {
        let [size, bytes] = self.counters(cx, ["size", "bytes"]).await?;
        let size = size.unwrap_or(0) + jobs.len() as u64;
        let new_bytes: usize = jobs.iter().map(|job| job.payload.len()).sum();
        Ok((size, bytes.unwrap_or(0) + new_bytes as u64 + size * BYTES_PER_JOB))
    }

    /// The cursor, and when the queue next needs an inspection. Cron asks a durable queue only if
    /// D1 has jobs for it.
    pub(crate) async fn read_cron_state(
        self,
        cx: &Context,
    ) -> Result<(u64, Option<Millis>), RedisError> {
        let [cursor, quiet_until, size] =
            self.counters(cx, ["cursor", "quiet_until", "size"]).await?;
        let has_jobs = self.durable || size > Some(0);
        Ok((cursor.unwrap_or(0), has_jobs.then(|| quiet_until.unwrap_or(0))))
    }

    /// No job can be claimed before this, unless the waiter hears of it. `None` for an empty queue.
    pub(crate) async fn read_due_at(self, cx: &Context) -> Result<Option<Millis>, RedisError> {
        let [size, due_at] = self.counters(cx, ["size", "due_at"]).await?;
        Ok(size.filter(|size| *size > 0).map(|_| due_at.unwrap_or(0)))
    }

    pub(crate) fn waiter(self, cx: &Context, wait: Millis) -> Waiter {
        Waiter::new(self.shared.redis, cx, self.key("state"), wait)
    }

    /// Also says whether D1 has jobs that Redis has no room for.
    pub(crate) async fn run_depths(self, cx: &Context) -> Result<(Depths, bool), RedisError> {
        let (depths, has_excess): (_, Option<u8>) = self.run(cx, self.op(&DEPTHS)).await?.result;
        Ok((depths, has_excess.is_some()))
    }

    /// One call however many jobs there are, since it must add all of them or none.
    pub(crate) async fn run_admit(
        self,
        cx: &Context,
        jobs: &[NewJob],
        id: &RequestId,
        max_jobs: Option<u64>,
    ) -> Result<(Admission, Vec<Placed>), RedisError> {
        let id = Repeat::new(self.shared.redis, ["queue", self.name], id);
        let op = self.op(&ADMIT).arg(AdmitRequest { id, max_jobs, jobs }).weighing(jobs.len());
        let (admission, outcome): (_, String) = self.run(cx, op).await?.result;
        Ok((admission, read_outcome(&outcome)))
    }

    pub(crate) async fn run_copy(
        self,
        cx: &Context,
        parts: Vec<CopyRequest<'_>>,
    ) -> Result<Copied, RedisError> {
        let op =
            |part: CopyRequest| self.op(&COPY).weighing(part.jobs.len()).arg(part).repeatable();
        let copied: Vec<Copied> =
            self.run_parts(cx, parts.into_iter().map(op).collect()).await?.result;
        Ok(copied.into_iter().fold(Copied::default(), |total, part| Copied {
            added: total.added + part.added,
            has_left_any: total.has_left_any || part.has_left_any,
            cursor: part.cursor,
        }))
    }

    pub(crate) async fn run_claim(
        self,
        cx: &Context,
        token: u64,
        request: ClaimRequest,
    ) -> Result<Ran<Leases>, RedisError> {
        let op = self.op(&CLAIM).arg(Repeat::of_claim(&token.to_string())).arg(&request);
        let op = if request.is_alone { op.alone(request.max_bytes) } else { op.bulk() };
        self.run(cx, op.weighing(request.max)).await
    }

    pub(crate) async fn run_unclaim(self, cx: &Context, token: u64) -> Result<(), RedisError> {
        let op = self.op(&UNCLAIM).arg(Repeat::of_claim(&token.to_string()));
        self.run::<IgnoredAny>(cx, op.weighing(Op::MAX_WEIGHT / 4)).await.map(drop)
    }

    pub(crate) async fn run_settle(
        self,
        cx: &Context,
        verdicts: &[ScriptVerdict],
    ) -> Result<Vec<Outcome>, StoreError> {
        let op = |part: &[_]| self.op(&SETTLE).arg(part).weighing(part.len()).repeatable();
        let parts = verdicts.chunks(Op::MAX_WEIGHT).map(op).collect();
        let ran: Ran<Vec<Vec<Outcome>>> = self.run_parts(cx, parts).await?;
        // Until D1 knows, a wipe would bring the job back. The caller may send the receipt again.
        Ok(ran.recorded.map(|()| ran.result.concat())?)
    }

    pub(crate) async fn read_dead(
        self,
        cx: &Context,
        after: u64,
        limit: usize,
        max_bytes: usize,
    ) -> Result<DeadPage, RedisError> {
        let request = DeadRequest { action: "list", after, limit, max_bytes, ids: &[] };
        Ok(self.run(cx, self.op(&DEAD).arg(request).alone(max_bytes)).await?.result)
    }

    pub(crate) async fn change_dead(
        self,
        cx: &Context,
        parts: Vec<DeadRequest<'_>>,
    ) -> Result<Disposed, StoreError> {
        let op = |part| self.op(&DEAD).arg(part).weighing(Op::MAX_WEIGHT).bulk();
        let ran: Ran<Vec<Disposed>> =
            self.run_parts(cx, parts.into_iter().map(op).collect()).await?;
        let add =
            |total: Disposed, part: Disposed| Disposed { count: total.count + part.count, ..part };
        Ok(ran.recorded.map(|()| ran.result.into_iter().fold(Disposed::default(), add))?)
    }

    pub(crate) async fn run_maintain(
        self,
        cx: &Context,
        is_forced: bool,
        to_forget: &[u64],
    ) -> Result<Inspected, StoreError> {
        let request = MaintainRequest { is_pushed: self.push.is_some(), is_forced, to_forget };
        let ran = self.run(cx, self.op(&MAINTAIN).arg(request).weighing(Op::MAX_WEIGHT)).await?;
        Ok(ran.recorded.map(|()| ran.result)?)
    }
}
