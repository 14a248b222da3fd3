//! [`Host`] on Workers.

use futures_util::FutureExt;
use wasm_bindgen::JsValue;
use weir_platform::host::{
    FetchError, Fetched, Host, PublicKey, RestCall, RestReply, Signal, Task,
};
use weir_platform::http::Outgoing;
use weir_platform::sql::{Rows, SqlError, Statement};
use weir_platform::time::Millis;

use super::{crypto, d1, edge_cache, executor, fetch, js, wait};

pub struct Workers {
    pub env: JsValue,
    pub ctx: js::Context,
    pub origin: Option<js::Fetcher>,
}

impl Host for Workers {
    fn now(&self) -> Millis {
        js::now()
    }

    fn random(&self) -> u64 {
        // Fails only where there is no Web Crypto, which Workers always has.
        getrandom::u64().unwrap_or_default()
    }

    fn log(&self, line: &str) {
        web_sys::console::warn_1(&line.into());
    }

    fn wait(&self, timeout: Millis) -> (Signal, Task) {
        wait::wait(timeout)
    }

    fn spawn(&self, work: Task) {
        let _ = self.ctx.wait_until(&executor::spawn(work));
    }

    fn post_redis(&self, call: RestCall) -> Task<Result<RestReply, FetchError>> {
        Box::pin(fetch::post_redis(call))
    }

    fn sql(&self, statements: Vec<Statement>) -> Task<Result<Vec<Rows>, SqlError>> {
        Box::pin(d1::batch(self.env.clone(), statements))
    }

    fn fetch(&self, request: Outgoing) -> Task<Fetched> {
        Box::pin(fetch::send(self.origin.clone(), request))
    }

    fn verify_signature(&self, key: &PublicKey, message: &[u8], signature: &[u8]) -> Task<bool> {
        crypto::verify(key, message, signature)
    }

    fn edge_get(&self, url: String) -> Task<Option<Vec<u8>>> {
        Box::pin(edge_cache::get(url))
    }

    fn edge_put(&self, url: String, value: Vec<u8>, ttl: Millis) -> Task {
        Box::pin(edge_cache::put(url, value, ttl).map(drop))
    }
}
