//! Every Redis operation and SQL statement of counters.

// Redis.
pub mod buffer;
pub mod log;
mod released;

// D1.
pub mod apply;
pub mod outbox;
pub mod prune;
pub mod query;
pub mod rank;

use weir_redis::Key;

use crate::Counters;

impl Counters {
    fn buffer_key(&self) -> Key {
        self.redis.key(&["counters"])
    }

    fn log_key(&self) -> Key {
        self.redis.key(&["counters", "log"])
    }

    fn marks_key(&self) -> Key {
        self.redis.key(&["counters", "marks"])
    }
}
