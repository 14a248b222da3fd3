//! A one-shot channel, which passes a value from one request to another in the same isolate.
//!
//! A Rust channel cannot do this on Workers: it would resume the waiter inside the sender's
//! request, where the waiter's own I/O is forbidden. Only plain data may cross.

use std::cell::Cell;
use std::rc::Rc;

use crate::Context;
use crate::host::Signal;
use crate::time::Millis;

pub struct Sender<T> {
    slot: Rc<Cell<Option<T>>>,
    signal: Signal,
}

impl<T> Sender<T> {
    pub fn send(self, value: T) {
        self.slot.set(Some(value));
        (self.signal)();
    }
}

/// The receiver yields `None` after `timeout`, since a sender's request can end without a trace.
pub fn channel<T>(
    cx: &Context,
    timeout: Millis,
) -> (Sender<T>, impl Future<Output = Option<T>> + use<T>) {
    let (signal, wait) = cx.host().wait(timeout);
    let slot = Rc::new(Cell::new(None));
    let sender = Sender { slot: slot.clone(), signal };
    (sender, async move {
        wait.await;
        slot.take()
    })
}
