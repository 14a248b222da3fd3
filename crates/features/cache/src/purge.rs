//! Purges, of pages and values alike.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_platform::http::parse_url;
use weir_platform::input::Key;
use weir_platform::path::split_target;
use weir_platform::{Checked, Context, Invalid};
use weir_redis::RedisError;

use crate::page::url::without_ignored_params;
pub use crate::store::outbox::MissedPurge;
use crate::{Cache, names, store};

pub const MAX_NAMES: usize = 1000;

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PurgeRequest {
    /// Values' keys; or pages, each as a URL or as a path with its query.
    pub keys: Vec<String>,
    /// Pages at these paths, with every query and variant, on every host.
    pub paths: Vec<String>,
    pub tags: Vec<Key>,
    /// Everything in this cache.
    pub all: bool,
    /// Makes entries stale instead of removing them.
    pub soft: bool,
}

/// What the `purges` topic is told.
#[derive(Serialize)]
pub struct Announcement<'a> {
    pub cache: &'a str,
    #[serde(flatten)]
    pub purge: &'a PurgeRequest,
}

#[derive(Debug, thiserror::Error)]
pub enum PurgeError {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error(transparent)]
    Redis(#[from] RedisError),
}

impl PurgeRequest {
    /// Refuses a pattern or a list that was typed where one name belongs, since it would match
    /// nothing. A value's key or tag may be any text, so those are checked only for a cache of pages.
    pub fn check_can_match(&self, has_pages: bool) -> Checked {
        let fault_in_page = |text: &str| {
            let mut later_parts = text.trim().split([',', ';', ' ', '\n', '\t']).skip(1);
            if later_parts.any(|part| part.starts_with('/') || parse_url(part).is_some()) {
                Some("names several pages; give each as an item of its own")
            } else if split_target(text).0.contains(['*', '{']) {
                Some(
                    "is a pattern, and a purge takes exact paths; purge by tag or purge all, or \
                     write a literal * as %2A",
                )
            } else {
                None
            }
        };
        let refuse =
            |field: &str, index, cause| Err(Invalid::new(format!("{field}[{index}]"), cause));
        for (index, path) in self.paths.iter().enumerate() {
            fault_in_page(path).map_or(Ok(()), |cause| refuse("paths", index, cause))?;
        }
        for (index, key) in self.keys.iter().enumerate().filter(|_| has_pages) {
            let cause = fault_in_page(key).filter(|_| key.starts_with('/') || key.contains("://"));
            cause.map_or(Ok(()), |cause| refuse("keys", index, cause))?;
        }
        match self.tags.iter().position(|tag| has_pages && tag.contains(',')) {
            Some(index) => {
                refuse("tags", index, "has a comma; give each tag as an item of its own")
            }
            None => Ok(()),
        }
    }

    fn selectors(&self, cache: Cache) -> Result<Vec<String>, Invalid> {
        let count = self.keys.len() + self.paths.len() + self.tags.len();
        if count == 0 && !self.all {
            return Err(Invalid::new("", "name what to purge: keys, paths, tags or all"));
        }
        if count > MAX_NAMES {
            let detail =
                format!("{count} keys, paths and tags are named; the limit is {MAX_NAMES}");
            return Err(Invalid::new("", detail));
        }
        let mut selectors: Vec<_> = self.tags.iter().map(|tag| names::of_tag(tag)).collect();
        for (index, key) in self.keys.iter().enumerate() {
            match page_target(cache, key.trim()) {
                Some(target) => selectors.push(names::of_target(&target)),
                None => drop(
                    Key::try_from(key.clone())
                        .map_err(|cause| Invalid::new(format!("keys[{index}]"), cause))?,
                ),
            }
            selectors.push(names::of_key(key));
        }
        for (index, path) in self.paths.iter().enumerate() {
            let target = page_target(cache, path.trim()).ok_or_else(|| {
                Invalid::new(format!("paths[{index}]"), "must be a URL, or start with /")
            })?;
            selectors.push(names::of_path(&target));
        }
        if self.all {
            selectors = vec![names::ALL.into()];
        }
        selectors.sort_unstable();
        Ok(selectors)
    }
}

fn page_target(cache: Cache, text: &str) -> Option<String> {
    // Only the start is parsed, since a caller may have left the rest unescaped.
    let site_ends = text.match_indices(['/', '?', '#']).nth(2).map_or(text.len(), |(at, _)| at);
    let (site, after_site) = text.split_at_checked(site_ends)?;
    let target = if text.starts_with('/') { text } else { parse_url(site).map(|_| after_site)? };
    Some(without_ignored_params(&cache, target.split('#').next()?).into_owned())
}

impl Cache {
    /// Returns once the purge holds.
    pub async fn purge(self, cx: &Context, request: &PurgeRequest) -> Result<(), PurgeError> {
        let selectors = request.selectors(self)?;
        let is_for_good = request.all && !request.soft;
        let logged = if is_for_good { &[] } else { &*selectors };
        if let Err(error) = store::purge(cx, self, logged, request.soft).await {
            self.shared.memory.forget(cx, self, &selectors);
            return Err(error.into());
        }
        if is_for_good {
            // The purge holds whether or not the room comes back.
            let _ = store::delete_all(cx, self).await;
        }
        Ok(())
    }
}
