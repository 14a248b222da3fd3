//! The hand-off between requests.
//!
//! The waiter makes its own promise, so that the runtime resumes it in its own request whoever
//! resolves it, and its own timer, without which the runtime would cancel it as hung.

use wasm_bindgen::JsValue;

use super::executor;
use super::js::{self, Resolvers};
use weir_platform::host::{Signal, Task};
use weir_platform::time::Millis;

struct Timer(JsValue);

impl Drop for Timer {
    fn drop(&mut self) {
        if executor::owns_io() {
            js::clear_timeout(&self.0);
        }
    }
}

pub fn wait(timeout: Millis) -> (Signal, Task) {
    let promised = Resolvers::new();
    let timer = js::set_timeout(&promised.resolver(), timeout as f64).map(Timer);
    let ended = executor::settled(promised.promise());
    let wait = async move {
        let _ = ended.await;
        drop(timer);
    };
    (Box::new(move || promised.resolve(&JsValue::UNDEFINED)), Box::pin(wait))
}
