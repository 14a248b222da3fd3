//! The requests and replies of the scripts in `lua/queue/`.

use serde::{Deserialize, Serialize};
use weir_platform::idempotency::RequestId;
use weir_platform::time::Millis;
use weir_redis::{Key, Redis, args, flag};

use crate::{NewJob, Placed};

args! {
    /// What `lua/repeats.lua` needs to recognise a request that was sent before.
    pub struct Repeat<'a> {
        name: &'a str,
        fingerprint: &'a str,
        remember_for: Millis,
        own_key: Option<Key>,
    }

    pub(crate) struct ScriptQueue {
        pub keys: Vec<Key>,
        pub repeat_keys: Vec<Key>,
        pub reserve_key: Key,
        pub max_attempts: u64,
        pub max_bytes: u64,
        pub is_durable: bool,
        pub is_unique_until_start: bool,
    }

    pub(crate) struct AdmitRequest<'a> {
        pub id: Repeat<'a>,
        pub max_jobs: Option<u64>,
        pub jobs: &'a [NewJob],
    }

    pub(crate) struct CopyRequest<'a> {
        pub after: u64,
        pub through: u64,
        pub is_due_only: bool,
        pub last: u64,
        pub is_refused: bool,
        pub jobs: &'a [RecordedJob<'a>],
    }

    pub(crate) struct RecordedJob<'a> {
        pub job: &'a NewJob,
        pub id: u64,
        /// The job before it in its group, or 0.
        pub after: u64,
        pub attempt: u64,
        /// As JSON.
        pub error: &'a str,
    }

    pub(crate) struct ClaimRequest {
        pub lease_ms: Millis,
        pub max: usize,
        pub max_bytes: usize,
        pub is_alone: bool,
    }

    pub(crate) struct ScriptVerdict {
        pub action: &'static str,
        pub id: u64,
        pub attempt: u64,
        pub token: u64,
        pub span_ms: Millis,
        /// As JSON, which has no NUL for SQLite to stop at.
        pub error: String,
    }

    pub(crate) struct DeadRequest<'a> {
        pub action: &'a str,
        pub after: u64,
        pub limit: usize,
        pub max_bytes: usize,
        pub ids: &'a [u64],
    }

    pub(crate) struct MaintainRequest<'a> {
        pub is_pushed: bool,
        pub is_forced: bool,
        pub to_forget: &'a [u64],
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Admission {
    Accepted,
    Full,
    KeyReused,
}

/// Jobs in D1: those with ids above `after`, up to `last`.
#[derive(Clone, Copy, Deserialize)]
pub(crate) struct IdRange {
    pub after: u64,
    pub last: u64,
    #[serde(deserialize_with = "flag")]
    pub is_due_only: bool,
}

#[derive(Default, Deserialize)]
pub(crate) struct Copied {
    pub added: u64,
    /// Some jobs stay in D1 for lack of room.
    #[serde(deserialize_with = "flag")]
    pub has_left_any: bool,
    pub cursor: u64,
}

#[derive(Deserialize)]
pub(crate) struct Leases {
    pub jobs: Vec<LeasedJob>,
    #[serde(deserialize_with = "flag")]
    pub is_cut_short: bool,
    pub due_at: Millis,
    pub to_fetch: Option<IdRange>,
}

#[derive(Deserialize)]
pub(crate) struct LeasedJob {
    pub id: u64,
    pub attempt: u64,
    pub payload: String,
    #[serde(deserialize_with = "flag")]
    pub is_grouped: bool,
}

#[derive(Deserialize)]
pub(crate) struct DeadPage {
    pub jobs: Vec<DeadJob>,
    #[serde(deserialize_with = "flag")]
    pub has_more: bool,
}

#[derive(Deserialize)]
pub(crate) struct DeadJob {
    pub id: u64,
    pub attempts: u64,
    pub died_at: Millis,
    pub error: String,
    pub payload: String,
}

#[derive(Deserialize)]
pub(crate) struct Inspected {
    pub cursor: u64,
    /// Set while Redis has no room for the jobs after this id.
    pub restore_until: Option<u64>,
    pub to_fetch: Option<IdRange>,
    #[serde(deserialize_with = "flag")]
    pub is_ready: bool,
    pub to_forget: Vec<u64>,
}

/// What a script changed in a durable queue, for D1 to copy.
#[derive(Default, Deserialize)]
pub(crate) struct Changes {
    pub finished: Vec<u64>,
    pub started: Vec<u64>,
    pub revived: Vec<u64>,
    pub deaths: Vec<Death>,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct Death {
    id: u64,
    attempts: u64,
    at: Millis,
    /// As JSON.
    error: String,
}

impl Changes {
    pub fn add(&mut self, later: Self) {
        self.finished.extend(later.finished);
        self.started.extend(later.started);
        self.revived.extend(later.revived);
        self.deaths.extend(later.deaths);
    }
}

impl<'a> Repeat<'a> {
    /// `kind` and `name` say what is written to, as in `["queue", "emails"]`.
    pub fn new(redis: &Redis, [kind, name]: [&str; 2], id: &'a RequestId) -> Self {
        let own_key = id.is_from_caller.then(|| redis.key(&[kind, name, "request", &id.key]));
        Self { name: &id.key, fingerprint: &id.fingerprint, remember_for: id.remember_for, own_key }
    }

    /// A claim is remembered for as long as Weir may try to undo it.
    pub(crate) fn of_claim(token: &'a str) -> Self {
        Self { name: token, fingerprint: "-", remember_for: 60_000, own_key: None }
    }
}

/// The hashes in which `lua/repeats.lua` keeps the outcomes for a queue or a topic.
pub fn repeat_keys(redis: &Redis, [kind, name]: [&str; 2]) -> Vec<Key> {
    ["keys0", "keys1", "nonces0", "nonces1"].map(|hash| redis.key(&[kind, name, hash])).into()
}

impl<'a> CopyRequest<'a> {
    pub fn new(range: IdRange, through: u64, jobs: &'a [RecordedJob<'a>]) -> Self {
        let IdRange { after, last, is_due_only } = range;
        Self { after, through, is_due_only, last, is_refused: false, jobs }
    }
}

/// Reads an enqueue's outcome as Redis and D1 store it: the ids with spaces between them, and "="
/// before that of a duplicate.
pub(crate) fn read_outcome(stored: &str) -> Vec<Placed> {
    let read = |word: &str| {
        let id = word.trim_start_matches('=').parse().ok()?;
        Some(Placed { id, is_duplicate: word.starts_with('=') })
    };
    stored.split(' ').filter_map(read).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_outcome_tells_new_jobs_from_duplicates() {
        let placed = |id, is_duplicate| Placed { id, is_duplicate };
        assert_eq!(read_outcome("12 =9"), [placed(12, false), placed(9, true)]);
        assert_eq!(read_outcome(""), []);
    }
}
