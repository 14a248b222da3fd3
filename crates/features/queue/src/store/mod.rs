//! A queue's calls of the scripts in `lua/queue/`. `d1` has its SQL.

pub(crate) mod d1;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use weir_platform::Context;
use weir_platform::idempotency::RequestId;
use weir_platform::sql::SqlError;
use weir_platform::time::Millis;
use weir_redis::{Arg, Idempotency, Key, Op, RedisError, Script, StoreError, args, flag, script};

use crate::config::UniqueUntil;
use crate::{Depths, NewJob, Outcome, Placed, Queue};

static ADMIT: Script = script!("hashes", "idempotency", "queue/store", "queue/jobs", "queue/admit");
static CLAIM: Script = script!("hashes", "queue/store", "queue/jobs", "queue/claim");
static COPY: Script = script!("hashes", "queue/store", "queue/jobs", "queue/copy");
static DEAD: Script = script!("hashes", "queue/store", "queue/jobs", "queue/dead");
static DEPTHS: Script = script!("hashes", "queue/store", "queue/jobs", "queue/depths");
static MAINTAIN: Script = script!("hashes", "queue/store", "queue/jobs", "queue/maintain");
static SETTLE: Script = script!("hashes", "queue/store", "queue/jobs", "queue/settle");

/// In the order of `lua/queue/store.lua`.
const COLLECTIONS: [&str; 7] =
    ["payloads", "state", "waiting", "leased", "blocked", "dead", "finished"];
/// About where the scripts end a reply.
const MAX_REPLY_BYTES: usize = 2 << 20;

args! {
    struct ScriptQueue {
        keys: Vec<Key>,
        max_attempts: u64,
        is_durable: bool,
        is_unique_until_start: bool,
    }

    struct AdmitRequest<'a> {
        idempotency: Idempotency<'a>,
        max_jobs: u64,
        jobs: &'a [NewJob],
    }

    pub(crate) struct CopyRequest<'a> {
        /// The cursor moves to `through` if it has reached `from`.
        pub from: u64,
        pub through: u64,
        pub jobs: Vec<RecordedJob<'a>>,
    }

    pub(crate) struct RecordedJob<'a> {
        pub job: &'a NewJob,
        pub id: u64,
        /// The job before it in its group, or 0.
        pub after: u64,
        pub attempt: u64,
        /// As JSON.
        pub error: &'a str,
    }

    pub(crate) struct ClaimRequest {
        pub token: u64,
        pub lease_ms: Millis,
        pub max: u64,
        pub is_alone: bool,
    }

    pub(crate) struct ScriptVerdict {
        pub action: &'static str,
        pub id: u64,
        pub attempt: u64,
        pub token: u64,
        pub span_ms: Millis,
        /// As JSON, which has no NUL for SQLite to stop at.
        pub error: String,
    }

    pub(crate) struct DeadRequest<'a> {
        pub action: &'a str,
        pub after: u64,
        pub limit: u64,
        pub ids: &'a [u64],
    }

    struct MaintainRequest<'a> {
        is_pushed: bool,
        to_forget: &'a [u64],
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Admission {
    Accepted,
    Full,
    KeyReused,
}

#[derive(Deserialize)]
pub(crate) struct Copied {
    pub added: u64,
    pub cursor: u64,
}

#[derive(Deserialize)]
pub(crate) struct LeasedJob {
    pub id: u64,
    pub attempt: u64,
    pub payload: String,
    #[serde(deserialize_with = "flag")]
    pub is_grouped: bool,
}

#[derive(Deserialize)]
pub(crate) struct DeadPage {
    pub jobs: Vec<DeadJob>,
    #[serde(deserialize_with = "flag")]
    pub has_more: bool,
}

#[derive(Deserialize)]
pub(crate) struct DeadJob {
    pub id: u64,
    pub attempts: u64,
    pub died_at: Millis,
    pub error: String,
    pub payload: String,
}

#[derive(Deserialize)]
pub(crate) struct Inspected {
    pub cursor: u64,
    #[serde(deserialize_with = "flag")]
    pub is_ready: bool,
    pub to_forget: Vec<u64>,
}

/// A script's reply.
pub(crate) struct Ran<T> {
    pub result: T,
    changes: Vec<Value>,
    /// Whether D1 has copied the changes. If not, cron copies those that end a job.
    recorded: Result<(), SqlError>,
}

impl<T> Ran<T> {
    /// The result, if D1 has copied the changes that go with it.
    fn if_recorded(self) -> Result<T, StoreError> {
        Ok(self.recorded.map(|()| self.result)?)
    }

    /// The jobs whose start D1 had to copy, and did not.
    pub fn unrecorded_starts(&self) -> Vec<u64> {
        let starts = self
            .changes
            .iter()
            .filter(|change| self.recorded.is_err() && d1::is(change, "started"));
        starts.filter_map(|change| change.get(1)?.as_u64()).collect()
    }
}

impl Queue {
    fn key(self, collection: &str) -> Key {
        self.shared.redis.key(&["queue", self.name, collection])
    }

    fn op(self, script: &'static Script) -> Op {
        let queue = ScriptQueue {
            keys: COLLECTIONS.map(|collection| self.key(collection)).into(),
            max_attempts: self.attempts,
            is_durable: self.durable,
            is_unique_until_start: self.unique_until == UniqueUntil::Start,
        };
        Op::script(script, queue)
    }

    async fn run<T: DeserializeOwned>(self, cx: &Context, op: Op) -> Result<Ran<T>, RedisError> {
        let reply = self.shared.redis.run(cx, op).await;
        let (result, changes): (T, Vec<Value>) =
            reply.inspect_err(|_| cx.record("degraded", "queue", 1))?;
        let recorded = d1::copy_changes(cx, self, &changes).await;
        Ok(Ran { result, changes, recorded })
    }

    async fn run_repeatable<T: DeserializeOwned>(
        self,
        cx: &Context,
        script: &'static Script,
        request: impl Arg,
    ) -> Result<Ran<T>, RedisError> {
        self.run(cx, self.op(script).arg(request).repeatable()).await
    }

    /// Calls that are awaited together share one trip.
    pub async fn depths(self, cx: &Context) -> Result<Depths, RedisError> {
        Ok(self.run(cx, self.op(&DEPTHS).repeatable()).await?.result)
    }

    /// Reads some of the queue's counters with one command. `None` is one that was never set.
    pub(crate) async fn counters<const N: usize>(
        self,
        cx: &Context,
        names: [&str; N],
    ) -> Result<[Option<u64>; N], RedisError> {
        let op = Op::command("HMGET").arg(self.key("state")).args(names).repeatable();
        let values = self.shared.redis.send(cx, op).await?;
        Ok(std::array::from_fn(|at| values.get(at)?.as_str()?.parse().ok()))
    }

    pub(crate) async fn run_admit(
        self,
        cx: &Context,
        jobs: &[NewJob],
        id: &RequestId,
        max_jobs: u64,
    ) -> Result<(Admission, Vec<Placed>), RedisError> {
        let idempotency = self.shared.redis.idempotency(["queue", self.name], id);
        Ok(self
            .run_repeatable(cx, &ADMIT, AdmitRequest { idempotency, max_jobs, jobs })
            .await?
            .result)
    }

    pub(crate) async fn run_copy(
        self,
        cx: &Context,
        request: CopyRequest<'_>,
    ) -> Result<Copied, RedisError> {
        Ok(self.run_repeatable(cx, &COPY, request).await?.result)
    }

    /// `None` if the jobs are too large for a shared reply.
    pub(crate) async fn run_claim(
        self,
        cx: &Context,
        request: ClaimRequest,
    ) -> Result<Ran<Option<Vec<LeasedJob>>>, RedisError> {
        let op = self.op(&CLAIM).arg(&request).repeatable().bulk();
        self.run(cx, if request.is_alone { op.alone(MAX_REPLY_BYTES) } else { op }).await
    }

    pub(crate) async fn run_settle(
        self,
        cx: &Context,
        verdicts: Vec<ScriptVerdict>,
    ) -> Result<Vec<Outcome>, StoreError> {
        // Until D1 knows, a wipe would bring the job back. The caller may send the receipt again.
        self.run_repeatable(cx, &SETTLE, verdicts).await?.if_recorded()
    }

    pub(crate) async fn read_dead(
        self,
        cx: &Context,
        after: u64,
        limit: u64,
    ) -> Result<DeadPage, RedisError> {
        let op = self.op(&DEAD).arg(DeadRequest { action: "list", after, limit, ids: &[] });
        Ok(self.run(cx, op.repeatable().alone(MAX_REPLY_BYTES)).await?.result)
    }

    pub(crate) async fn change_dead(
        self,
        cx: &Context,
        request: DeadRequest<'_>,
    ) -> Result<crate::Disposed, StoreError> {
        self.run(cx, self.op(&DEAD).arg(request)).await?.if_recorded()
    }

    pub(crate) async fn run_maintain(
        self,
        cx: &Context,
        to_forget: &[u64],
    ) -> Result<Inspected, StoreError> {
        let request = MaintainRequest { is_pushed: self.push.is_some(), to_forget };
        self.run_repeatable(cx, &MAINTAIN, request).await?.if_recorded()
    }
}
