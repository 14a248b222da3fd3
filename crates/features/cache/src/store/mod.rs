//! The cache's operations on Redis, and its `outbox` in D1.
//!
//! A slot's key holds a record: an entry, and the lease on its next fill. A large entry keeps its
//! payload in a second key. `budget` counts the bytes of both, and evicts the oldest.

mod budget;
pub mod format;
pub mod outbox;
mod read;
mod write;

use serde::de::DeserializeOwned;
use weir_platform::Context;
use weir_platform::time::Millis;
use weir_redis::{Arg, Key, Op, RedisError, Script};

pub use self::budget::delete_all;
use self::format::Head;
pub use self::format::Stamp;
pub use self::read::{LoadError, Read, Reader, State, Wanted, load, peek, read, take_memory};
pub use self::write::{
    Entry, Increment, IncrementState, Release, Written, can_write_plainly, increment, purge,
    release, touch, write, write_plainly,
};
use crate::memory::Moment;
use crate::{Cache, edge};

/// Names a lease, and then the entry stored under it.
pub type Id = u64;
pub const NO_ID: Id = 0;

/// Ends the name of the key that holds a large payload.
const BODY: &str = ":body";

pub fn new_id(cx: &Context) -> Id {
    cx.random().max(1)
}

/// The right to store what is computed from now on, unless a purge comes first.
#[derive(Clone, Copy, Debug)]
pub struct Lease {
    pub id: Id,
    pub since: Stamp,
    /// If set, a write by anyone else also ends the right.
    pub replaces: Option<Id>,
}

/// A result that was true at some time after `asked`, when the cache was at `stamp`.
pub struct Answered<T> {
    pub stamp: Stamp,
    pub asked: Moment,
    pub result: T,
}

fn key(cache: Cache, name: &str) -> Key {
    cache.shared.redis.key(&["cache", cache.name, name])
}

fn body_key(cache: Cache, slot: &str) -> Key {
    key(cache, &[slot, BODY].concat())
}

fn op(cache: Cache, script: &'static Script, request: impl Arg) -> Op {
    Op::script(script, key(cache, "head")).arg(key(cache, "purges")).arg(request)
}

/// Runs a script whose reply starts with the cache's head.
async fn call<T: DeserializeOwned>(
    cx: &Context,
    cache: Cache,
    op: Op,
) -> Result<Answered<T>, RedisError> {
    let asked = cache.shared.memory.moment(cx);
    let reply = cache.shared.redis.run::<(String, T)>(cx, op).await;
    let (head, result) = reply.inspect_err(|error| budget::relieve_if_full(cx, cache, error))?;
    Ok(Answered { stamp: learn(cx, cache, Head::parse(&head).as_ref(), asked), asked, result })
}

/// Notes the stamp in a reply, which vouches for the pages in memory and in the data centre.
fn learn(cx: &Context, cache: Cache, head: Option<&Head>, asked: Moment) -> Stamp {
    // An empty cache keeps no record of purges, so no two of its stamps may be equal.
    let empty = Stamp { sequence: asked.order, ..Stamp::default() };
    let (stamp, expires_at): (_, Millis) =
        head.map_or((empty, 0), |head| (head.stamp, head.expires_at));
    cache.shared.memory.learn(cache, stamp, asked, expires_at);
    edge::share_stamp(cx, cache);
    stamp
}
