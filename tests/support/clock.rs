//! Virtual time, and the tasks that run in it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use futures_channel::oneshot;
use futures_executor::{LocalPool, LocalSpawner};
use futures_util::task::LocalSpawnExt;
use weir_platform::host::{Signal, Task};
use weir_platform::time::Millis;

pub struct Clock {
    now: Cell<Millis>,
    timers: RefCell<BTreeMap<(Millis, u64), Signal>>,
    timers_made: Cell<u64>,
    pool: RefCell<LocalPool>,
    spawner: LocalSpawner,
}

impl Clock {
    pub fn new(now: Millis) -> Self {
        let pool = LocalPool::new();
        let spawner = pool.spawner();
        let (timers, timers_made) = Default::default();
        Self { now: now.into(), timers, timers_made, pool: pool.into(), spawner }
    }

    pub fn now(&self) -> Millis {
        self.now.get()
    }

    pub fn spawn(&self, work: impl Future<Output = ()> + 'static) {
        self.spawner.spawn_local(work).unwrap();
    }

    pub fn wait(&self, timeout: Millis) -> (Signal, Task) {
        let (sender, receiver) = oneshot::channel();
        let sender = Rc::new(Cell::new(Some(sender)));
        let signal = || -> Signal {
            let sender = sender.clone();
            Box::new(move || _ = sender.take().map(|sender| sender.send(())))
        };
        self.timers_made.update(|count| count + 1);
        self.timers.borrow_mut().insert((self.now() + timeout, self.timers_made.get()), signal());
        (signal(), Box::pin(async { receiver.await.unwrap_or_default() }))
    }

    /// Fires timers in order, none later than `deadline`, until `is_done`.
    pub fn run_until(&self, deadline: Millis, is_done: impl Fn() -> bool) {
        loop {
            self.pool.borrow_mut().run_until_stalled();
            if is_done() {
                return;
            }
            let mut timers = self.timers.borrow_mut();
            let Some(next) = timers.first_entry().filter(|next| next.key().0 <= deadline) else {
                return self.now.set(deadline);
            };
            self.now.set(next.key().0);
            next.remove()();
        }
    }
}
