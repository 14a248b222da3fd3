//! Calls that come without a key and would reach Redis or D1: public totals, badges and beacons.

use weir_platform::http::{HeadersExt, Response};
use weir_platform::time::{Millis, SECOND};

use super::{Access, Call, Endpoint, for_any_site};
use crate::gateway::keyless::Purpose;
use crate::gateway::refusal;

const REPLY_LIFETIME: Millis = 5 * SECOND;
/// Each key of a read is a row of D1, so a read counts as one more call for this many keys.
const KEYS_PER_CALL: usize = 20;

/// Any other call without a key is answered, or refused, at no cost.
pub(super) fn is_costly(endpoint: &Endpoint, call: &Call) -> bool {
    let is_open = || {
        let counter = call.app.config.counters.get(&call.name);
        counter.is_some_and(|counter| counter.public || counter.beacon.is_some())
    };
    endpoint.access == Access::Open && is_open() && call.require(Access::Api).is_err()
}

pub(super) async fn answer(endpoint: &Endpoint, call: Call) -> Response {
    let (app, cx, request) = (call.app, call.cx.clone(), call.request.clone());
    let cost = 1 + (call.query.all("key").count() / KEYS_PER_CALL) as u64;
    let make = async || {
        if let Err(seconds) = app.allowance.spend(app, &cx, &request, Purpose::Call, cost).await {
            return Err(for_any_site(refusal::too_many(&request, Some(seconds), false)));
        }
        let response = (endpoint.handler)(call).await?;
        let is_public = response.headers.list("cache-control").any(|word| word == "public");
        if is_public { Ok(response) } else { Err(response) }
    };
    match endpoint.method {
        "GET" => app.replies.get_or_make(&cx, request.path_and_query(), REPLY_LIFETIME, make).await,
        _ => make().await.unwrap_or_else(|response| response),
    }
}
