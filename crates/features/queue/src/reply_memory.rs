//! Bounds the replies that carry payloads: claims, dead letters and a topic's events.

use weir_platform::Context;
use weir_platform::semaphore::Permit;
use weir_platform::time::{Millis, SECOND};

/// About where such a reply ends.
pub const MAX_REPLY_BYTES: usize = 2_000_000;
/// For one script call in a shared trip, which has little time. This much needs no permit.
pub const MAX_SHARED_REPLY_BYTES: usize = 400_000;

const WAIT: Millis = 2 * SECOND;
/// Frees the share of a call whose client has left.
const HOLD_FOR: Millis = 15 * SECOND;

/// A share of the isolate's memory, or `None` if there is none after a short wait.
pub async fn memory_for_reply(cx: &Context, bytes: usize) -> Option<Permit> {
    Box::pin(cx.bodies().acquire(cx, bytes.min(MAX_REPLY_BYTES), HOLD_FOR, WAIT)).await
}
