//! Runs Rust futures on JavaScript promises.
//!
//! `wasm_bindgen_futures` spends a microtask and several finalised closures on each await, which
//! on Workers is a quarter of a request's CPU, and never frees the task of a request that the
//! runtime cancels. Here one callback serves every promise, and polls the woken task at once.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use js_sys::Promise;
use wasm_bindgen::prelude::*;

use super::js::{self, Callback, Resolvers};
use weir_platform::host::Task;
use weir_platform::time::{MINUTE, Millis};

type Outcome = Result<JsValue, JsValue>;
/// Counts up from 1, and stays exact as a JavaScript number.
type Id = u64;
type Client = Rc<web_sys::Request>;

/// Past this many unfinished tasks, the old ones whose clients have left are dropped.
const SWEEP_ABOVE: usize = 2048;
/// Past this many, all the old ones are: a request can also be killed with its client still there.
const SWEEP_ALL_ABOVE: usize = 4 * SWEEP_ABOVE;
const SWEEP_EVERY: Millis = 2 * MINUTE;

struct Running {
    work: Task<Outcome>,
    waker: Waker,
    client: Option<Client>,
    /// Made when the task first has to wait.
    promised: Option<Resolvers>,
}

enum Slot {
    Awaited(Option<Waker>),
    Settled(Outcome),
}

#[derive(Default)]
struct Executor {
    last_id: Cell<Id>,
    tasks: RefCell<HashMap<Id, Running>>,
    slots: RefCell<HashMap<Id, Slot>>,
    /// Empty whenever control is with the runtime, so a task is only ever polled in its own request.
    woken: RefCell<VecDeque<Id>>,
    is_polling: Cell<bool>,
    /// That of the task being polled, which the tasks it spawns inherit.
    client: RefCell<Option<Client>>,
    /// When the last sweep was, and the newest task at that time.
    swept: Cell<(Millis, Id)>,
    is_sweeping: Cell<bool>,
}

thread_local! {
    static EXECUTOR: Executor = Executor::default();
    static FULFIL: Callback = callback(|id, value| settle(id, Ok(value)));
    static REJECT: Callback = callback(|id, error| settle(id, Err(error)));
}

fn callback(call: fn(Id, JsValue)) -> Callback {
    let call = move |id: f64, value| call(id as Id, value);
    Closure::<dyn Fn(f64, JsValue)>::new(call).into_js_value().unchecked_into()
}

struct TaskWaker(Id);

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        EXECUTOR.with(|executor| {
            executor.woken.borrow_mut().push_back(self.0);
            executor.poll_woken();
        });
    }
}

impl Executor {
    fn next_id(&self) -> Id {
        self.last_id.update(|id| id + 1);
        self.last_id.get()
    }

    fn adopt(&self, work: Task<Outcome>) -> (Id, Running) {
        let id = self.next_id();
        let (waker, client) = (Arc::new(TaskWaker(id)).into(), self.client.borrow().clone());
        (id, Running { work, waker, client, promised: None })
    }

    fn park(&self, id: Id, mut task: Running) -> Promise {
        let promise = task.promised.insert(Resolvers::new()).promise();
        self.tasks.borrow_mut().insert(id, task);
        promise
    }

    fn poll_woken(&self) {
        if self.is_polling.replace(true) {
            return;
        }
        loop {
            let Some(id) = self.woken.borrow_mut().pop_front() else { break };
            let Some(mut task) = self.tasks.borrow_mut().remove(&id) else { continue };
            self.client.replace(task.client.clone());
            match (task.poll(), &task.promised) {
                (Poll::Ready(Ok(value)), Some(promised)) => promised.resolve(&value),
                (Poll::Ready(Err(error)), Some(promised)) => promised.reject(&error),
                _ => drop(self.tasks.borrow_mut().insert(id, task)),
            }
        }
        self.is_polling.set(false);
    }

    /// The runtime never resumes a request whose client has left, and does not say so.
    fn sweep(&self) {
        let (swept_at, newest_then) = self.swept.get();
        if self.tasks.borrow().len() <= SWEEP_ABOVE || js::now() < swept_at + SWEEP_EVERY {
            return;
        }
        self.swept.set((js::now(), self.last_id.get()));
        let is_crowded = self.tasks.borrow().len() > SWEEP_ALL_ABOVE;
        let old: Vec<Id> =
            self.tasks.borrow().keys().copied().filter(|id| *id <= newest_then).collect();
        self.is_sweeping.set(true);
        for id in old {
            let Some(task) = self.tasks.borrow_mut().remove(&id) else { continue };
            if !is_crowded && !task.client.as_deref().is_some_and(js::has_left) {
                self.tasks.borrow_mut().insert(id, task);
            }
        }
        // A dropped task may have woken another of its request, which must not run in this one.
        self.woken.borrow_mut().clear();
        self.is_sweeping.set(false);
    }
}

impl Running {
    fn poll(&mut self) -> Poll<Outcome> {
        self.work.as_mut().poll(&mut Context::from_waker(&self.waker))
    }
}

/// Runs an entry point. Gives its value, or a promise of that if it has to wait; or null, having
/// done nothing, if it must be called again on a new instance.
pub fn enter(client: Option<Client>, work: Task<Outcome>) -> Outcome {
    EXECUTOR.with(|executor| {
        if executor.is_polling.replace(true) {
            // A trap or an exception cut the last poll short, so no state can be trusted.
            wasm_bindgen::handler::schedule_reinit();
            return Ok(JsValue::NULL);
        }
        executor.sweep();
        executor.client.replace(client);
        let (id, mut task) = executor.adopt(work);
        let outcome = match task.poll() {
            Poll::Ready(outcome) => outcome,
            Poll::Pending => Ok(executor.park(id, task).into()),
        };
        executor.is_polling.set(false);
        executor.poll_woken();
        outcome
    })
}

/// Starts `work` once the current task has gone as far as it can.
pub fn spawn(work: Task) -> Promise {
    EXECUTOR.with(|executor| {
        let (id, task) = executor.adopt(Box::pin(async {
            work.await;
            Ok(JsValue::UNDEFINED)
        }));
        let waker = task.waker.clone();
        let promise = executor.park(id, task);
        waker.wake();
        promise
    })
}

/// Whether a value being dropped belongs to the current request, and so may release its I/O.
pub fn owns_io() -> bool {
    !EXECUTOR.with(|executor| executor.is_sweeping.get())
}

fn settle(id: Id, outcome: Outcome) {
    EXECUTOR.with(|executor| {
        let mut slots = executor.slots.borrow_mut();
        let before = slots.get_mut(&id).map(|slot| std::mem::replace(slot, Slot::Settled(outcome)));
        drop(slots);
        if let Some(Slot::Awaited(Some(waker))) = before {
            // The waker may be a combinator's, which holds a lock while it wakes the task.
            let was_polling = executor.is_polling.replace(true);
            waker.wake();
            executor.is_polling.set(was_polling);
            executor.poll_woken();
        }
    });
}

/// A promise's outcome. Dropping it leaves no rejection unhandled.
pub struct Settled(Id);

pub fn settled(promise: Promise) -> Settled {
    EXECUTOR.with(|executor| {
        let id = executor.next_id();
        executor.slots.borrow_mut().insert(id, Slot::Awaited(None));
        let bind = |callback: &Callback| callback.bind(&JsValue::UNDEFINED, id as f64);
        promise.unchecked_ref::<js::Thenable>().then(&FULFIL.with(bind), &REJECT.with(bind));
        Settled(id)
    })
}

impl Future for Settled {
    type Output = Outcome;

    fn poll(self: Pin<&mut Self>, task: &mut Context) -> Poll<Outcome> {
        let awaited = Slot::Awaited(Some(task.waker().clone()));
        match EXECUTOR.with(|executor| executor.slots.borrow_mut().insert(self.0, awaited)) {
            Some(Slot::Settled(outcome)) => Poll::Ready(outcome),
            _ => Poll::Pending,
        }
    }
}

impl Drop for Settled {
    fn drop(&mut self) {
        EXECUTOR.with(|executor| executor.slots.borrow_mut().remove(&self.0));
    }
}
