//! Gets a page that is missing or stale: by waiting for whoever has the lease, or from the origin.
//!
//! A fill runs in the background of the request that starts it, so that it ends even if that
//! client leaves.

use std::cell::Cell;
use std::rc::Rc;

use super::visit::{View, Visit};
use super::{PageError, fetch, read};
use crate::store::{Lease, State};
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
    /// The response was not for sharing, so each must get its own.
    Alone,
    /// Redis has failed.
    Offline,
    /// With the origin's status, if it answered.
    Failed(PageError, Option<u16>),
}

#[derive(Clone, Copy)]
pub enum Role {
    /// Holds the lease, and calls the origin for the others.
    Leader(Lease),
    /// Gets the lease or the page on behalf of this isolate. True if it has just been refused.
    Seeker { is_busy: bool },
    /// Calls the origin for this isolate with no lease, since Redis is down or the holder is slow.
    Deputy,
    /// Calls the origin for itself, with nobody waiting.
    Alone,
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

/// A lease to wait out, a turn to wait for, the origin, and Redis on either side.
fn longest(visit: &Visit) -> Millis {
    let redis = visit.cache.shared.redis.timeout();
    patience(visit) + 2 * visit.cache.origin_timeout.millis() + 3 * redis + LONGEST_PAUSE
}

fn patience(visit: &Visit) -> Millis {
    visit.cache.lease.min(visit.cache.origin_timeout).millis()
}

/// Fills, and returns this request's own response if the origin gave one.
pub async fn run(visit: &Rc<Visit>, view: View, role: Role) -> Result<Response, Outcome> {
    let (sender, result) = oneshot::channel(&visit.cx, longest(visit));
    spawn(visit, view, role, Client(Cell::new(Some(sender))));
    let timed_out = || Outcome::Failed(PageError::Origin(FetchError::TimedOut.into()), None);
    result.await.unwrap_or_else(|| Err(timed_out()))
}

pub fn spawn(visit: &Rc<Visit>, view: View, role: Role, client: Client) {
    let (memory, now) = (visit.memory(), visit.cx.now());
    let stamp = match role {
        Role::Leader(lease) => lease.since,
        _ => memory.known(visit.cache).stamp,
    };
    let ends_at = now + longest(visit);
    let flight = (!matches!(role, Role::Alone))
        .then(|| memory.traffic.fills.start(visit.group(&view.key), stamp, ends_at));
    let filler = visit.clone();
    visit.cx.spawn(async move {
        let outcome = match role {
            Role::Seeker { is_busy } => seek(&filler, view, is_busy, &client).await,
            _ => fetch::run(&filler, &view, role, &client).await,
        };
        if let Some(flight) = flight {
            filler.memory().traffic.fills.end(&flight, &outcome);
        }
        if let Some(sender) = client.0.take() {
            sender.send(Err(outcome));
        }
    });
}

async fn seek(visit: &Visit, mut view: View, is_busy: bool, client: &Client) -> Outcome {
    let (cx, key) = (&visit.cx, view.key.clone());
    let gives_up_at = cx.now() + patience(visit);
    let mut pause = if is_busy { FIRST_PAUSE } else { 0 };
    let role = loop {
        if pause > 0 {
            cx.sleep(pause).await;
        }
        let found = read::once(visit, &view, true).await;
        view = visit.view(cx.now());
        if view.key != key {
            found.give_back(visit).await;
            return Outcome::Again;
        }
        let is_spent = cx.now() >= gives_up_at || !cx.can_afford(CALLS_IN_RESERVE);
        match (found.lease.take(), found.state) {
            (Some(lease), _) => break Role::Leader(lease),
            (_, Some(State::Busy)) if is_spent => break Role::Deputy,
            (_, Some(State::Busy)) => pause = (pause * 3 / 2).clamp(FIRST_PAUSE, LONGEST_PAUSE),
            (_, Some(_)) => return Outcome::Again,
            (_, None) => return Outcome::Offline,
        }
    };
    fetch::run(visit, &view, role, client).await
}
