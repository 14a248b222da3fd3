//! `/locks`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_lock::{Acquired, Lease};
use weir_platform::http::Response;
use weir_platform::input::{Key, Whole};
use weir_platform::time::{DAY, MINUTE, Millis, SECOND, to_rfc3339};

use super::{Answer, Call, Endpoint, Param, endpoint, ok};
use crate::problem::Problem;

pub const ENDPOINTS: &[Endpoint] = &[
    endpoint!(POST "/locks", Api, "acquireLock", acquire)
        .describe(|op| op.body::<AcquireRequest>().reply::<LeaseReply>(200, "Held; 409 if taken")),
    endpoint!(GET "/locks", Api, "getLock", inspect)
        .query(&[Param::KEY])
        .describe(|op| op.reply::<LockState>(200, "Its state")),
    endpoint!(POST "/locks/renew", Api, "renewLock", renew)
        .describe(|op| op.body::<HolderRequest>().reply::<LeaseReply>(200, "Renewed; 409 if lost")),
    endpoint!(POST "/locks/release", Api, "releaseLock", release).describe(|op| {
        op.body::<HolderRequest>().reply::<ReleaseReply>(200, "Released; 409 if lost")
    }),
];

pub const MAX_WAIT: Millis = MINUTE;
pub type Wait = Whole<0, { MAX_WAIT as i64 }>;
type Ttl = Whole<1, { 30 * DAY as i64 }>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AcquireRequest {
    pub key: Key,
    /// How long the lock is held unless renewed or released. At most 30 days.
    pub ttl_ms: Ttl,
    /// Whoever sends this token acts as the holder. Default: a new random one.
    pub owner: Option<Key>,
    /// How long to wait for a lock that is taken. At most 60,000. Default: 0.
    pub wait_ms: Option<Wait>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HolderRequest {
    pub key: Key,
    pub owner: Key,
    /// For a renewal: the new lease, from now. Default: as long as the last one.
    pub ttl_ms: Option<Ttl>,
}

#[derive(Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LeaseReply {
    /// Needed to renew or release.
    pub owner: String,
    /// Higher than that of every earlier holder. Have the guarded store refuse lower ones.
    pub fence: u64,
    pub expires_at: String,
}

#[derive(Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReleaseReply {
    pub released: bool,
}

#[derive(Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LockState {
    pub held: bool,
    /// Null when the lock is free, as are `fence` and `expires_at`.
    pub owner: Option<String>,
    pub fence: Option<u64>,
    pub expires_at: Option<String>,
}

async fn acquire(call: Call) -> Answer {
    let cx = &call.cx;
    let AcquireRequest { key, ttl_ms, owner, wait_ms } = call.json().await?;
    let owner = owner.map_or_else(|| cx.unique_id(), String::from);
    let wait = wait_ms.map_or(0, Whole::get);
    match call.app.locks.acquire_within(cx, &key, &owner, ttl_ms.get(), wait).await? {
        Acquired::Held(lease) => Ok(held(lease)),
        Acquired::Busy(other) => {
            let detail = format!("the lock is held until {}", to_rfc3339(other.expires_at));
            let seconds = other.expires_at.saturating_sub(cx.now()).div_ceil(SECOND);
            Ok(Response::from(Problem::new(409, detail)).with("retry-after", seconds.to_string()))
        }
    }
}

async fn renew(call: Call) -> Answer {
    let HolderRequest { key, owner, ttl_ms } = call.json().await?;
    let lease = call.app.locks.renew(&call.cx, &key, &owner, ttl_ms.map(Whole::get)).await?;
    lease.map(held).ok_or_else(not_holder)
}

async fn release(call: Call) -> Answer {
    let HolderRequest { key, owner, .. } = call.json().await?;
    match call.app.locks.release(&call.cx, &key, &owner).await? {
        true => ok(&ReleaseReply { released: true }),
        false => Err(not_holder()),
    }
}

async fn inspect(call: Call) -> Answer {
    let key = call.query.key()?;
    let lease = call.app.locks.inspect(&call.cx, &key).await?;
    let state = LockState {
        held: lease.is_some(),
        fence: lease.as_ref().map(|lease| lease.fence),
        expires_at: lease.as_ref().map(|lease| to_rfc3339(lease.expires_at)),
        owner: lease.map(|lease| lease.owner),
    };
    ok(&state)
}

fn held(Lease { owner, fence, expires_at }: Lease) -> Response {
    Response::json(200, &LeaseReply { owner, fence, expires_at: to_rfc3339(expires_at) })
}

fn not_holder() -> Problem {
    Problem::new(409, "this owner does not hold the lock: its lease ended, or it never had one")
}
