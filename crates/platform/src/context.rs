//! The context of one invocation: its host, and what is left of its budget of calls.

use std::cell::Cell;
use std::fmt::Display;
use std::pin::pin;
use std::rc::Rc;

use futures_util::future::{Either, select};

use crate::config::WorkersPlan;
use crate::host::{FetchError, Fetched, Host, Task};
use crate::http::Outgoing;
use crate::log::Sampler;
use crate::metrics::Tallies;
use crate::semaphore::Semaphore;
use crate::sql::{Rows, SqlError, Statement};
use crate::time::Millis;

/// Calls that no work may plan on. They cover Redis's resends, and recording how the work ended.
const SPARE_CALLS: u32 = 4;
/// A body is copied several times on its way through the isolate, whose memory ends at 128 MB.
pub const MAX_BODY_BYTES_AT_ONCE: usize = 4 << 20;

/// What the invocations of one isolate share, whatever features they use.
pub struct Isolate {
    plan: WorkersPlan,
    invocations: Cell<u64>,
    log: Sampler,
    pub metrics: Tallies,
    bodies: Semaphore,
}

impl Isolate {
    pub fn new(plan: WorkersPlan) -> Self {
        let (invocations, log, metrics) = Default::default();
        Self { plan, invocations, log, metrics, bodies: Semaphore::new(MAX_BODY_BYTES_AT_ONCE) }
    }
}

/// Cheap to clone, but never to be handed to another request.
#[derive(Clone)]
pub struct Context {
    invocation: Rc<Invocation>,
    /// One bit for each dependency that has failed this request.
    given_up: Rc<Cell<u8>>,
    /// Calls that are kept for whatever runs after this context's work.
    reserved: u32,
    is_patient: bool,
}

struct Invocation {
    id: u64,
    isolate: &'static Isolate,
    host: Box<dyn Host>,
    subrequests_left: Cell<u32>,
    queries_left: Cell<u32>,
}

impl Context {
    pub fn new(isolate: &'static Isolate, host: Box<dyn Host>) -> Self {
        isolate.invocations.update(|count| count + 1);
        let invocation = Rc::new(Invocation {
            id: isolate.invocations.get(),
            isolate,
            host,
            subrequests_left: isolate.plan.subrequests().into(),
            queries_left: isolate.plan.queries().into(),
        });
        Self { invocation, given_up: Rc::default(), reserved: 0, is_patient: false }
    }

    /// The same invocation, willing to try a failed Redis again. For work that no response waits on.
    #[must_use]
    pub fn afresh(&self) -> Self {
        Self { given_up: Rc::default(), ..self.clone() }
    }

    /// For cron and diagnosis, which may run far from Redis and keep no visitor waiting.
    #[must_use]
    pub fn patient(&self) -> Self {
        Self { is_patient: true, ..self.afresh() }
    }

    pub fn is_patient(&self) -> bool {
        self.is_patient
    }

    /// Lets a request wait on a dead dependency only once. Each dependency has its own bit.
    pub fn given_up(&self) -> &Cell<u8> {
        &self.given_up
    }

    /// Tells this invocation from the isolate's others.
    pub fn id(&self) -> u64 {
        self.invocation.id
    }

    pub fn plan(&self) -> WorkersPlan {
        self.invocation.isolate.plan
    }

    pub fn host(&self) -> &dyn Host {
        &*self.invocation.host
    }

    pub fn now(&self) -> Millis {
        self.host().now()
    }

    pub fn random(&self) -> u64 {
        self.host().random()
    }

    /// 128 random bits in hex.
    pub fn unique_id(&self) -> String {
        format!("{:016x}{:016x}", self.random(), self.random())
    }

    pub fn sleep(&self, span: Millis) -> Task {
        self.host().wait(span).1
    }

    /// Gives up on `work`, and drops it, after `timeout`.
    pub async fn within<T>(&self, timeout: Millis, work: impl Future<Output = T>) -> Option<T> {
        match select(pin!(work), self.sleep(timeout)).await {
            Either::Left((value, _)) => Some(value),
            Either::Right(_) => None,
        }
    }

    /// Runs `work` in the background, for up to 30 s after the response.
    pub fn spawn(&self, work: impl Future<Output = ()> + 'static) {
        self.host().spawn(Box::pin(work));
    }

    /// Logs one JSON line, unless this event was logged in the last ten seconds.
    /// `detail` must hold no secret, caller's key or visitor's address.
    pub fn warn(&self, event: &'static str, detail: impl Display) {
        if let Some(line) = self.invocation.isolate.log.line(self.now(), event, &detail) {
            self.host().log(&line);
        }
    }

    /// Adds to a metric, for the rule or feature named by `label`.
    pub fn record(&self, metric: &'static str, label: &'static str, by: u64) {
        self.invocation.isolate.metrics.add(metric, label, by);
    }

    /// The isolate's memory for bodies, in bytes. Take a share before reading a large one.
    pub fn bodies(&self) -> &'static Semaphore {
        &self.invocation.isolate.bodies
    }

    /// Runs the statements as one transaction, which D1 counts as one query.
    pub async fn sql_batch(&self, statements: Vec<Statement>) -> Result<Vec<Rows>, SqlError> {
        let results = match spend(&self.invocation.queries_left) {
            true => self.host().sql(statements).await,
            false => Err(SqlError("this invocation has used all its queries".into())),
        };
        results.inspect_err(|error| self.warn("d1_failed", error))
    }

    pub async fn sql(&self, statement: Statement) -> Result<Rows, SqlError> {
        Ok(self.sql_batch(vec![statement]).await?.pop().unwrap_or_default())
    }

    pub async fn fetch(&self, request: Outgoing) -> Fetched {
        self.spend_subrequest()?;
        self.host().fetch(request).await
    }

    pub fn spend_subrequest(&self) -> Result<(), FetchError> {
        spend(&self.invocation.subrequests_left).then_some(()).ok_or(FetchError::OverBudget)
    }

    pub fn has_subrequests(&self) -> bool {
        self.invocation.subrequests_left.get() > 0
    }

    /// How many more Redis calls or fetches this work may plan on, and as many D1 queries.
    /// Work that could go on for ever asks this before each step. Other work need not ask.
    pub fn calls_left(&self) -> u32 {
        let left = self.invocation.subrequests_left.get().min(self.invocation.queries_left.get());
        left.saturating_sub(SPARE_CALLS + self.reserved)
    }

    pub fn can_afford(&self, calls: u32) -> bool {
        self.calls_left() >= calls
    }

    /// The same invocation, for work that must leave this many calls to whatever follows it.
    #[must_use]
    pub fn leaving(&self, calls: u32) -> Self {
        Self { reserved: self.reserved + calls, ..self.clone() }
    }
}

fn spend(left: &Cell<u32>) -> bool {
    left.replace(left.get().saturating_sub(1)) > 0
}

#[cfg(test)]
mod tests {
    use crate::host::FetchError;
    use crate::testing::World;

    #[test]
    fn work_leaves_what_is_reserved_and_nothing_passes_the_plan() {
        let cx = World::new().context();
        let first = cx.leaving(6);
        assert_eq!((cx.calls_left(), first.calls_left()), (46, 40));
        (0..40).for_each(|_| first.spend_subrequest().unwrap());
        assert_eq!((cx.calls_left(), first.can_afford(1)), (6, false));
        (0..10).for_each(|_| cx.spend_subrequest().unwrap());
        assert_eq!(cx.spend_subrequest(), Err(FetchError::OverBudget));
    }
}
