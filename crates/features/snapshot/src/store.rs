//! Where a snapshot is kept: Redis, one row of D1, and each isolate's memory.

use std::cell::RefCell;
use std::rc::Rc;

use serde::Deserialize;
use weir_platform::Context;
use weir_platform::byte_lru::ByteLru;
use weir_platform::config::Named;
use weir_platform::single_flight::SingleFlight;
use weir_platform::sql::Statement;
use weir_platform::time::{DAY, Millis, SECOND};
use weir_redis::{Key, Op, Redis, RedisError, Script, args, script};

use crate::Snapshot;
use crate::config::{RankingRule, SnapshotRule};

static PUBLISH: Script = script!("snapshot/publish");

/// The least time between two reads of a snapshot's row by one isolate.
const READ_D1_EVERY: Millis = 5 * SECOND;
const D1_TIMEOUT: Millis = 2 * SECOND;
const MAX_MEMORY_BYTES: usize = 8 << 20;
/// From this size on, it is worth asking whether Redis has the snapshot that memory has.
const LARGE_BYTES: usize = 4096;

const READ: &str = "SELECT copy FROM snapshots WHERE name = ?1";
const STORE: &str = "
    INSERT INTO snapshots (name, fence, copy) VALUES (?1, ?2, ?3)
    ON CONFLICT DO UPDATE SET fence = excluded.fence, copy = excluded.copy
    WHERE excluded.fence >= fence";

args! {
    struct PublishRequest<'a> {
        key: Key,
        fence: u64,
        text: &'a str,
        ttl_ms: Millis,
    }
}

pub(crate) struct SnapshotStore {
    redis: &'static Redis,
    memory: RefCell<ByteLru<Remembered>>,
    look_ups: SingleFlight<Found>,
}

#[derive(Clone, Default)]
struct Remembered {
    found: Found,
    next_d1_read: Millis,
    /// D1 gave no answer when it was last asked.
    is_d1_down: bool,
}

#[derive(Clone, Default)]
pub struct Found {
    pub snapshot: Option<Rc<Snapshot>>,
    /// Redis does not back the answer.
    pub is_degraded: bool,
}

/// Where the snapshots of one rule go.
#[derive(Clone)]
pub(crate) struct Place {
    /// `ranking:<name>` or `snapshot:<name>`.
    name: String,
    /// How long Redis keeps one.
    ttl: Millis,
}

impl Place {
    pub fn of_ranking(ranking: Named<RankingRule>) -> Self {
        Self { name: ["ranking:", ranking.name].concat(), ttl: ranking.every.millis() + 7 * DAY }
    }

    pub fn of_snapshot(rule: Named<SnapshotRule>) -> Self {
        Self {
            name: ["snapshot:", rule.name].concat(),
            ttl: rule.keep().max(rule.every.millis()) + DAY,
        }
    }
}

impl SnapshotStore {
    pub fn new(redis: &'static Redis) -> Self {
        Self { redis, memory: ByteLru::new(MAX_MEMORY_BYTES).into(), look_ups: Default::default() }
    }

    fn recall(&self, place: &Place) -> Remembered {
        self.memory.borrow_mut().get(&place.name).cloned().unwrap_or_default()
    }

    /// Changes what memory holds, and keeps the newer of its snapshot and this one.
    fn remember(
        &self,
        place: &Place,
        snapshot: Option<Rc<Snapshot>>,
        change: impl FnOnce(&mut Remembered),
    ) -> Found {
        let mut entry = self.recall(place);
        let newest = entry.found.snapshot.into_iter().chain(snapshot).max_by_key(|one| one.fence);
        let bytes = newest.as_ref().map_or(0, |newest| newest.body.len());
        entry.found.snapshot = newest;
        change(&mut entry);
        self.memory.borrow_mut().insert(&place.name, entry.clone(), bytes);
        entry.found
    }

    /// Stores a new snapshot wherever no newer one is. It tries both stores even if one fails.
    pub async fn put(&self, cx: &Context, place: &Place, snapshot: Snapshot) -> Result<(), String> {
        let row =
            Statement::new(STORE).bind(&*place.name).bind(snapshot.fence).bind(snapshot.to_text());
        let stored = cx.sql(row).await;
        let published = match &stored {
            Ok(rows) if rows.changes == 0 => Ok(()),
            // D1 has found it to be the newest, which saves the script's two other commands.
            Ok(_) => {
                let set =
                    Op::command("SET").arg(self.redis.key(&[&place.name])).arg(snapshot.to_text());
                self.redis.send(cx, set.arg("PX").arg(place.ttl).repeatable()).await.map(drop)
            }
            Err(_) => self.publish(cx, place, &snapshot).await,
        };
        self.remember(place, Some(Rc::new(snapshot)), |_| {});
        stored.map_err(|error| error.to_string())?;
        published.map_err(|error| format!("built and kept in D1, but {error}"))
    }

    async fn publish(
        &self,
        cx: &Context,
        place: &Place,
        snapshot: &Snapshot,
    ) -> Result<(), RedisError> {
        let (key, text) = (self.redis.key(&[&place.name]), &snapshot.to_text());
        let request = PublishRequest { key, fence: snapshot.fence, text, ttl_ms: place.ttl };
        self.redis.send(cx, Op::script(&PUBLISH, request).repeatable()).await.map(drop)
    }

    /// The newest snapshot there is. Requests that come while one is looking share its answer.
    pub async fn find(&'static self, cx: &Context, place: &Place) -> Found {
        let (now, last) = (cx.now(), Found { is_degraded: true, ..self.recall(place).found });
        let flight = match self.look_ups.find(&place.name, now) {
            // There is no point in waiting on a Redis that is known to be down.
            Some(_) if last.snapshot.is_some() && self.redis.is_down(cx) => return last,
            Some(flight) => flight,
            None => {
                let deadline = now + 2 * self.redis.timeout() + D1_TIMEOUT;
                let flight = self.look_ups.start(place.name.clone(), (), deadline);
                let (leader, place, led) = (cx.clone(), place.clone(), flight.clone());
                cx.spawn(async move {
                    let (found, must_restore) = self.look_up(&leader, &place).await;
                    self.look_ups.end(&led, &found);
                    if let Some(snapshot) = found.snapshot.filter(|_| must_restore) {
                        // If this fails, the next read of D1 tries again.
                        let _ = self.publish(&leader, &place, &snapshot).await;
                    }
                });
                flight
            }
        };
        flight.join(cx).await.unwrap_or(last)
    }

    /// Also says whether Redis lacks a snapshot that D1 has.
    async fn look_up(&self, cx: &Context, place: &Place) -> (Found, bool) {
        let last = self.recall(place).found.snapshot;
        let has_none = last.is_none();
        let in_redis = self.read_redis(cx, place, last).await;
        let (is_in_redis, is_missing) =
            (matches!(in_redis, Ok(Some(_))), matches!(in_redis, Ok(None)));
        let snapshot = match in_redis {
            Ok(Some(snapshot)) => Some(snapshot),
            _ => self.read_d1(cx, place, is_missing && has_none).await,
        };
        let must_restore = is_missing && snapshot.is_some();
        let found = self.remember(place, snapshot, |entry| {
            let is_unbuilt = is_missing && entry.found.snapshot.is_none() && !entry.is_d1_down;
            entry.found.is_degraded = !is_in_redis && !is_unbuilt;
        });
        (found, must_restore)
    }

    /// A damaged snapshot is a missing one.
    async fn read_redis(
        &self,
        cx: &Context,
        place: &Place,
        last: Option<Rc<Snapshot>>,
    ) -> Result<Option<Rc<Snapshot>>, RedisError> {
        let key = self.redis.key(&[&place.name]);
        let last = last.map(|snapshot| (snapshot.stamp(), snapshot));
        if let Some((stamp, snapshot)) =
            last.as_ref().filter(|(_, last)| last.body.len() >= LARGE_BYTES)
        {
            let op = Op::command("GETRANGE").arg(&key).args([0, stamp.len() - 1]);
            if self.redis.send(cx, op.repeatable()).await? == **stamp {
                return Ok(Some(snapshot.clone()));
            }
        }
        let texts: Vec<Option<String>> = self.redis.run(cx, Op::get([key]).bulk()).await?;
        Ok(texts.into_iter().flatten().next().and_then(|text| match last {
            Some((stamp, snapshot)) if text.starts_with(&stamp) => Some(snapshot),
            _ => Snapshot::from_text(&text).map(Rc::new),
        }))
    }

    /// `is_needed` skips the pause unless D1 is down: only D1 can tell a wipe from no build yet.
    async fn read_d1(&self, cx: &Context, place: &Place, is_needed: bool) -> Option<Rc<Snapshot>> {
        #[derive(Deserialize)]
        struct Row {
            copy: String,
        }
        let (now, entry) = (cx.now(), self.recall(place));
        if now < entry.next_d1_read && (entry.is_d1_down || !is_needed) {
            return None;
        }
        let rows = cx.within(D1_TIMEOUT, cx.sql(Statement::new(READ).bind(&*place.name))).await;
        let rows = rows.and_then(|rows| rows.ok()?.decode::<Row>().ok());
        self.remember(place, None, |entry| {
            (entry.next_d1_read, entry.is_d1_down) = (now + READ_D1_EVERY, rows.is_none())
        });
        Snapshot::from_text(&rows?.first()?.copy).map(Rc::new)
    }
}
