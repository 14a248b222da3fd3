//! Gets a page that is missing or stale: by waiting for whoever has the lease, or from the origin.
//!
//! A fill runs in the background of the request that starts it, so that it ends even if that
//! client leaves.

use std::cell::Cell;
use std::rc::Rc;

use super::request::{PageRequest, View};
use super::state::Role;
use super::{PageError, fetch, read};
use crate::store::State;
use weir_platform::backoff::Backoff;
use weir_platform::host::FetchError;
use weir_platform::http::Response;
use weir_platform::oneshot::{self, Sender};
use weir_platform::time::{Millis, SECOND};

const FIRST_PAUSE: Millis = 15;
const LONGEST_PAUSE: Millis = SECOND;
/// Left for the origin, the write and whatever follows the response.
const CALLS_IN_RESERVE: u32 = 16;

/// What a fill means for the requests that waited for it. It never holds a response.
#[derive(Clone)]
pub enum Outcome {
    /// Look again: the page is in memory, or it needs another fill.
    Again,
    /// The origin answered with this error, perhaps because of who asked.
    Erred(u16),
    /// Redis has failed.
    Offline,
    /// With the origin's status, if it answered.
    Failed(PageError, Option<u16>),
}

/// The way back to the request that started a fill, which alone may have the origin's response.
#[derive(Default)]
pub struct Client(Cell<Option<Sender<Result<Response, Outcome>>>>);

impl Client {
    /// Does nothing if the request has its answer, or is not waiting for one.
    pub fn answer(&self, response: impl FnOnce() -> Response) {
        if let Some(sender) = self.0.take() {
            sender.send(Ok(response()));
        }
    }
}

/// The longest that a fill takes: it may wait out a lease, wait for a turn, call the origin, and
/// call Redis before and after.
fn longest(request: &PageRequest) -> Millis {
    let redis = request.cache.shared.redis.timeout();
    patience(request) + 2 * request.cache.origin_timeout.millis() + 3 * redis + LONGEST_PAUSE
}

/// How long a waiter waits for another isolate's fill.
fn patience(request: &PageRequest) -> Millis {
    request.cache.lease.min(request.cache.origin_timeout).millis()
}

/// Fills, and returns this request's own response if the origin gave one.
pub async fn run(request: &Rc<PageRequest>, view: View, role: Role) -> Result<Response, Outcome> {
    let (sender, result) = oneshot::channel(&request.cx, longest(request));
    spawn(request, view, role, Client(Cell::new(Some(sender))));
    let timed_out = || Outcome::Failed(PageError::Origin(FetchError::TimedOut.into()), None);
    result.await.unwrap_or_else(|| Err(timed_out()))
}

pub fn spawn(request: &Rc<PageRequest>, view: View, role: Role, client: Client) {
    let (memory, now) = (request.memory(), request.cx.now());
    let lease = request.lease.take().map(|(_, lease)| lease);
    let stamp = lease.map_or(memory.known(request.cache).stamp, |lease| lease.since);
    let ends_at = now + longest(request);
    let flight = (role != Role::Uncached)
        .then(|| memory.traffic.fills.start(request.group(&view.key), stamp, ends_at));
    let filler = request.clone();
    request.cx.spawn(async move {
        let outcome = match role {
            Role::Waiter { is_busy } => wait(&filler, view, is_busy, &client).await,
            _ => fetch::run(&filler, &view, role, lease, &client).await,
        };
        if let Some(flight) = flight {
            filler.memory().traffic.fills.end(&flight, &outcome);
        }
        if let Some(sender) = client.0.take() {
            sender.send(Err(outcome));
        }
    });
}

/// Asks Redis until the page is there, or until this request is to fetch it after all.
async fn wait(request: &PageRequest, mut view: View, is_busy: bool, client: &Client) -> Outcome {
    let (cx, key) = (&request.cx.leaving(CALLS_IN_RESERVE), view.key.clone());
    let mut backoff = Backoff::new(cx, patience(request), FIRST_PAUSE..=LONGEST_PAUSE);
    let mut state = is_busy.then_some(State::Busy);
    while state.is_none() || backoff.again(cx).await {
        state = read::once(request, &view, true).await;
        view = request.view(cx.now());
        if view.key != key {
            request.give_lease_back();
            return Outcome::Again;
        }
        match (request.lease.take(), state) {
            (Some((_, lease)), _) => {
                return fetch::run(request, &view, Role::Leader, Some(lease), client).await;
            }
            (_, Some(State::Busy)) => {}
            (_, Some(_)) => return Outcome::Again,
            (_, None) => return Outcome::Offline,
        }
    }
    fetch::run(request, &view, Role::WithoutLease, None, client).await
}
