//! Rankings and snapshots: values that only cron builds, and that requests only look up.
//!
//! `build` makes a [`Snapshot`] of a ranking or of an origin's reply, and `store` keeps and finds it.

mod build;
pub mod config;
mod snapshot;
mod store;

use weir_counter::Counters;
use weir_platform::Context;
use weir_platform::config::Named;
use weir_platform::origin::Origin;
use weir_platform::time::Millis;
use weir_redis::Redis;

use self::config::{RankingRule, SnapshotRule};
pub use self::snapshot::Snapshot;
pub use self::store::Found;
use self::store::{Place, SnapshotStore};

pub struct Snapshots {
    store: SnapshotStore,
    counters: &'static Counters,
    origin: &'static Origin,
}

impl Snapshots {
    pub fn new(
        redis: &'static Redis,
        counters: &'static Counters,
        origin: &'static Origin,
    ) -> Self {
        Self { store: SnapshotStore::new(redis), counters, origin }
    }

    /// [`Snapshot::items_for`] gives its items.
    pub async fn ranking(&'static self, cx: &Context, ranking: Named<RankingRule>) -> Found {
        self.store.find(cx, &Place::of_ranking(ranking)).await
    }

    /// Like [`Self::ranking`]. One that is too old to be served is not found.
    pub async fn snapshot(&'static self, cx: &Context, rule: Named<SnapshotRule>) -> Found {
        let mut found = self.store.find(cx, &Place::of_snapshot(rule)).await;
        found.snapshot.take_if(|snapshot| {
            let age = cx.now().saturating_sub(snapshot.built_at);
            age > rule.keep() && (snapshot.is_outdated || age > rule.overdue_after())
        });
        found
    }

    /// When the newest snapshot was built, however old that is.
    pub async fn built_at(
        &'static self,
        cx: &Context,
        rule: Named<SnapshotRule>,
    ) -> Option<Millis> {
        Some(self.store.find(cx, &Place::of_snapshot(rule)).await.snapshot?.built_at)
    }
}
