//! The data centre's Cache API: free, and shared by the isolates there, but with no promises.
//!
//! It may store nothing, drop a value at any time, and lose the earlier of two writes.

use crate::Context;
use crate::secrets::Secrets;
use crate::time::Millis;

/// Far more than a request's own work needs, so that this cache never crowds that work out.
const CALLS_TO_SPARE: u32 = 10;

pub struct EdgeCache {
    secrets: &'static Secrets,
    deployment: String,
}

impl EdgeCache {
    /// `deployment` keeps apart the Workers of one zone, which all share its Cache API.
    pub fn new(secrets: &'static Secrets, deployment: String) -> Self {
        Self { secrets, deployment }
    }

    pub async fn get(&self, cx: &Context, key: &[&str]) -> Option<Vec<u8>> {
        cx.host().edge_get(self.url(cx, key)?).await
    }

    pub async fn put(&self, cx: &Context, key: &[&str], value: Vec<u8>, ttl: Millis) {
        if let Some(url) = self.url(cx, key) {
            cx.host().edge_put(url, value, ttl).await;
        }
    }

    /// Spends the call's subrequest. No visitor can ask for the URL, since its host cannot exist.
    fn url(&self, cx: &Context, key: &[&str]) -> Option<String> {
        cx.can_afford(CALLS_TO_SPARE).then(|| cx.spend_subrequest())?.ok()?;
        let name = self.secrets.hash(&[&[&*self.deployment], key].concat());
        Some(["https://weir.invalid/", &name].concat())
    }
}
