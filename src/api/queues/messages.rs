//! The bodies of the queue calls.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use weir_platform::input::{Key, Whole};
use weir_queue::config::{MAX_DELAY, MAX_LEASE};
use weir_queue::{MAX_BATCH, Outcome};

use crate::api::locks::Wait;

type Delay = Whole<0, { MAX_DELAY as i64 }>;
type Lease = Whole<1, { MAX_LEASE as i64 }>;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EnqueueRequest {
    /// Any JSON value of up to 128 KB. It comes back byte for byte.
    pub payload: Box<RawValue>,
    /// Keeps the job back this long. At most 366 days.
    pub delay_ms: Option<Delay>,
    /// Keeps out other jobs with the same text until this one finishes, or starts.
    pub unique: Option<Key>,
    /// Jobs with the same text run one at a time, in order.
    pub group: Option<Key>,
}

#[derive(Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EnqueueReply {
    /// For a duplicate, the id of the job that kept it out.
    pub id: String,
    pub duplicate: bool,
    /// The job is safe in D1, and can be claimed once Redis is back and has room.
    pub degraded: bool,
}

#[derive(Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EnqueueManyReply {
    /// In the order of the request.
    pub ids: Vec<String>,
    /// The positions, from 0, of the jobs that were kept out.
    pub duplicates: Vec<usize>,
    /// The jobs are safe in D1, and can be claimed once Redis is back and has room.
    pub degraded: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ClaimRequest {
    /// At most 1,000. Default: 1.
    pub max: Option<Whole<1, { MAX_BATCH as i64 }>>,
    /// How long to wait for a job. At most 60,000. Default: 0.
    pub wait_ms: Option<Wait>,
    /// At most a day. Default: the queue's `lease`.
    pub lease_ms: Option<Lease>,
}

#[derive(Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ClaimReply {
    pub jobs: Vec<Job>,
}

#[derive(Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Job {
    /// The same on every attempt.
    pub id: String,
    /// Needed to ack, retry or extend.
    pub receipt: String,
    /// From 1.
    pub attempt: u64,
    pub payload: Box<RawValue>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AckRequest {
    pub receipt: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RetryRequest {
    pub receipt: String,
    /// Default: the queue's back-off.
    pub delay_ms: Option<Delay>,
    /// Shown if the job becomes a dead letter. The first 250 characters are kept.
    pub error: Option<String>,
    /// True makes it a dead letter now, whatever attempts are left.
    pub dead: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExtendRequest {
    pub receipt: String,
    /// The new lease, from now. At most a day. Default: the queue's `lease`.
    pub lease_ms: Option<Lease>,
}

#[derive(Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SettleReply {
    pub outcome: Outcome,
}

#[derive(Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SettleManyReply {
    /// In the order of the request. A superseded receipt does not stop the others.
    pub outcomes: Vec<Outcome>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RedriveRequest {
    /// At most 1,000. Default: all, up to 10,000 in one call.
    #[schemars(length(max = MAX_BATCH))]
    pub ids: Option<Vec<String>>,
}

#[derive(Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RedriveReply {
    pub redriven: u64,
    /// Dead letters that the queue still has.
    pub remaining: u64,
}

#[derive(Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeleteDeadReply {
    pub deleted: u64,
    /// Dead letters that the queue still has.
    pub remaining: u64,
}
