//! Settles a request's reservation by its response: the real cost, and the freeing of slots.
//!
//! It is background work from before the check is sent, because the runtime abandons a request
//! whose client has left unless such work is under way.

use std::pin::pin;

use futures_channel::oneshot::{self, Receiver, Sender};
use futures_util::future::{Either, FutureExt, Shared, join, select};
use futures_util::{StreamExt, stream};
use weir_limit::{Check, Reservation};
use weir_platform::Context;
use weir_platform::host::Task;
use weir_platform::http::{Body, Chunks, Request, Response, Watch};
use weir_platform::time::{Millis, SECOND};

use super::cost_scanner::{CostScanner, parse_cost};
use super::limits::Charges;
use super::route_limit::{CostFrom, RouteLimit};
use crate::app::App;

/// Background work ends 30 s after the client leaves, and the settle must fit into that too.
const READ_ON_FOR: Millis = 20 * SECOND;

type Departure = Shared<Task>;

/// A request's side of the background work. Dropping it early settles nothing new.
pub struct Settlement {
    entries: Vec<(String, &'static RouteLimit)>,
    departure: Departure,
    reserved: Option<Sender<Reservation>>,
    answered: Sender<Outcome>,
    /// Ends when the work does.
    done: Receiver<()>,
}

/// What is known of the response so far.
struct Outcome {
    meters: Vec<Meter>,
    /// The part of the body that is still to pass, if anything depends on it.
    body: Option<Chunks>,
    is_whole: bool,
}

/// Works out the cost for one entry of a route's `limits`.
struct Meter {
    check_id: String,
    estimate: u64,
    source: Source,
}

enum Source {
    Known(u64),
    Body(CostScanner<'static>),
}

impl Settlement {
    /// `None` if no check reserves.
    pub fn begin(
        app: &'static App,
        cx: &Context,
        request: &Request,
        charges: &Charges,
    ) -> Option<Self> {
        if !charges.checks.iter().any(Check::reserves) {
            return None;
        }
        let departure = request.source().departure().shared();
        let (reserved, reservation) = oneshot::channel();
        let (answered, outcome) = oneshot::channel();
        let (finished, done) = oneshot::channel();
        let (background, left) = (cx.clone(), departure.clone());
        cx.spawn(async move {
            if let Ok(reservation) = reservation.await {
                settle(app, &background, reservation, outcome, left).await;
            }
            let _ = finished.send(());
        });
        let id_of = |at: usize| Some(charges.checks.get(at)?.id.clone());
        let entries = charges.entries.iter().filter_map(|&(at, entry)| Some((id_of(at)?, entry)));
        Some(Self {
            entries: entries.collect(),
            departure,
            reserved: Some(reserved),
            answered,
            done,
        })
    }

    /// `None` if there is nothing to settle, as when a shadow limit would have refused.
    pub fn admitted(mut self, reservation: Option<Reservation>) -> Option<Self> {
        self.reserved.take()?.send(reservation?).ok()?;
        Some(self)
    }

    /// Whether the cost is to be read from the body.
    pub fn reads_body(&self) -> bool {
        self.entries.iter().any(|(_, entry)| matches!(entry.cost_from, Some(CostFrom::Json(_))))
    }

    pub async fn answered(self, app: &App, cx: &Context, response: &mut Response) {
        let meter =
            |(id, entry): &(String, &'static RouteLimit)| Meter::new(id.clone(), entry, response);
        let meters: Vec<_> = self.entries.iter().map(meter).collect();
        let scans = meters.iter().any(|meter| matches!(meter.source, Source::Body(_)));
        let has_slot = self.entries.iter().any(|(_, entry)| {
            app.config.limits.get(&entry.name).is_some_and(|rule| rule.is_concurrency())
        });
        let is_refund = self.entries.iter().any(|(_, entry)| !entry.charges_for(response.status));
        let whole = |bytes: &[u8]| stream::iter([Ok(bytes.to_vec())]).boxed_local();
        let body = match &mut response.body {
            Body::Relayed(upstream) if scans => {
                Some(upstream.watch_body(Watch::Chunks { departure: Box::pin(self.departure) }))
            }
            Body::Relayed(upstream) if has_slot => {
                Some(upstream.watch_body(Watch::End).take_until(self.departure).boxed_local())
            }
            Body::Text(text) if scans => Some(whole(text.as_bytes())),
            Body::Bytes(bytes) if scans => Some(whole(bytes)),
            _ => None,
        };
        // Someone who has just logged in must find that attempt given back on their next request.
        let waits = is_refund && body.is_none();
        let _ = self.answered.send(Outcome { meters, body, is_whole: false });
        if waits {
            cx.within(app.config.redis.timeout.millis(), self.done).await;
        }
    }
}

async fn settle(
    app: &'static App,
    cx: &Context,
    mut reservation: Reservation,
    answer: Receiver<Outcome>,
    departure: Departure,
) {
    let mut outcome = None;
    {
        let read = pin!(async {
            outcome = answer.await.ok();
            if let Some(outcome) = &mut outcome {
                outcome.read_body().await;
            }
        });
        if let Either::Right(((), read)) = select(read, departure).await {
            let slots = reservation.only(|check| check.limit.is_concurrency());
            reservation = reservation.only(|check| !check.limit.is_concurrency());
            let read_on = if reservation.checks().is_empty() { 0 } else { READ_ON_FOR };
            join(app.limits.settle_patiently(cx, &slots, |_| None), cx.within(read_on, read)).await;
        }
    }
    app.limits.settle_patiently(cx, &reservation, |check| outcome.as_ref()?.cost_of(check)).await;
}

impl Outcome {
    async fn read_body(&mut self) {
        let Some(mut body) = self.body.take() else { return };
        while let Some(chunk) = body.next().await {
            let Ok(chunk) = chunk else { return };
            for meter in &mut self.meters {
                if let Source::Body(scanner) = &mut meter.source {
                    scanner.feed(&chunk);
                }
            }
        }
        self.is_whole = true;
    }

    /// Where several entries share a check, it pays the highest of their costs.
    fn cost_of(&self, check: &Check) -> Option<u64> {
        let meters = self.meters.iter().filter(|meter| meter.check_id == check.id);
        meters.map(|meter| meter.cost(self.is_whole)).max()
    }
}

impl Meter {
    fn new(check_id: String, entry: &'static RouteLimit, response: &Response) -> Self {
        let estimate = entry.cost();
        let source = match &entry.cost_from {
            _ if !entry.charges_for(response.status) => Source::Known(0),
            None => Source::Known(estimate),
            Some(CostFrom::Header(name)) => Source::Known(
                response.header(name).as_deref().and_then(parse_cost).unwrap_or(estimate),
            ),
            Some(CostFrom::Json(path)) => {
                let media_type =
                    response.header("content-type").unwrap_or_default().to_ascii_lowercase();
                Source::Body(CostScanner::new(path, media_type.starts_with("text/event-stream")))
            }
        };
        Self { check_id, estimate, source }
    }

    fn cost(&self, is_whole: bool) -> u64 {
        match &self.source {
            Source::Known(cost) => *cost,
            Source::Body(scanner) if is_whole => scanner.cost.unwrap_or(self.estimate),
            // A running total from part of a stream is only a floor.
            Source::Body(scanner) => scanner.cost.unwrap_or_default().max(self.estimate),
        }
    }
}
