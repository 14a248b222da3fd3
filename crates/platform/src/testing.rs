//! A host with only a clock, for this crate's unit tests. `tests/support` has a whole one.

use std::cell::{Cell, RefCell};
use std::future::pending;
use std::rc::Rc;

use futures_channel::oneshot;
use futures_util::FutureExt;

use crate::Context;
use crate::config::WorkersPlan;
use crate::context::Isolate;
use crate::host::{FetchError, Fetched, Host, PublicKey, RestCall, RestReply, Signal, Task};
use crate::http::Outgoing;
use crate::sql::{Rows, SqlError, Statement};
use crate::time::Millis;

#[derive(Clone, Default)]
pub struct World {
    now: Rc<Cell<Millis>>,
    timers: Rc<RefCell<Vec<(Millis, Signal)>>>,
    tasks: Rc<RefCell<Vec<Task>>>,
}

impl World {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn context(&self) -> Context {
        Context::new(Box::leak(Box::new(Isolate::new(WorkersPlan::Free))), Box::new(self.clone()))
    }

    /// Fires the timers that fall due, then lets each background task take a step.
    pub fn advance(&self, span: Millis) {
        self.now.update(|now| now + span);
        let (due, later): (Vec<_>, _) =
            self.timers.take().into_iter().partition(|(at, _)| *at <= self.now());
        self.timers.replace(later);
        due.into_iter().for_each(|(_, signal)| signal());
        let mut tasks = self.tasks.take();
        tasks.retain_mut(|task| task.now_or_never().is_none());
        self.tasks.borrow_mut().extend(tasks);
    }
}

impl Host for World {
    fn now(&self) -> Millis {
        self.now.get()
    }

    fn random(&self) -> u64 {
        self.now()
    }

    fn log(&self, _: &str) {}

    fn wait(&self, timeout: Millis) -> (Signal, Task) {
        let (sender, receiver) = oneshot::channel::<()>();
        let sender = Rc::new(Cell::new(Some(sender)));
        let signal = |sender: Rc<Cell<_>>| -> Signal { Box::new(move || sender.set(None)) };
        self.timers.borrow_mut().push((self.now() + timeout, signal(sender.clone())));
        (signal(sender), receiver.map(drop).boxed_local())
    }

    fn spawn(&self, work: Task) {
        self.tasks.borrow_mut().push(work);
    }

    fn post_redis(&self, _: RestCall) -> Task<Result<RestReply, FetchError>> {
        Box::pin(pending())
    }

    fn sql(&self, _: Vec<Statement>) -> Task<Result<Vec<Rows>, SqlError>> {
        Box::pin(pending())
    }

    fn fetch(&self, _: Outgoing) -> Task<Fetched> {
        Box::pin(pending())
    }

    fn verify_signature(&self, _: &PublicKey, _: &[u8], _: &[u8]) -> Task<bool> {
        Box::pin(pending())
    }

    fn edge_get(&self, _: String) -> Task<Option<Vec<u8>>> {
        Box::pin(pending())
    }

    fn edge_put(&self, _: String, _: Vec<u8>, _: Millis) -> Task {
        Box::pin(pending())
    }
}
