//! The data centre's Cache API.

use weir_platform::time::{Millis, SECOND};
use worker::{Cache, Response};

pub async fn get(url: String) -> Option<Vec<u8>> {
    Cache::default().get(url, false).await.ok()??.bytes().await.ok()
}

pub async fn put(url: String, value: Vec<u8>, ttl: Millis) -> worker::Result<()> {
    let mut response = Response::from_bytes(value)?;
    response.headers_mut().set("cache-control", &format!("max-age={}", ttl.div_ceil(SECOND)))?;
    Cache::default().put(url, response).await
}
