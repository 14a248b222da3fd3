//! What every feature stands on.
//!
//! [`host::Host`] is all that Weir needs from the place it runs in. Features use it through a
//! [`Context`], which belongs to one invocation and keeps it within the Workers plan.

// Reaching the world.
pub mod context;
pub mod edge_cache;
pub mod host;
pub mod http;
pub mod origin;
pub mod sql;

// Work that the requests of one isolate share.
pub mod backoff;
pub mod batcher;
pub mod byte_lru;
pub mod oneshot;
pub mod semaphore;
pub mod single_flight;

// Input from callers and from weir.toml.
pub mod address;
pub mod config;
pub mod idempotency;
pub mod input;
mod invalid;
pub mod json;
pub mod path;
pub mod secrets;
pub mod time;

// Seeing what Weir does.
mod log;
pub mod metrics;

#[cfg(test)]
mod testing;

pub use context::Context;
pub use invalid::{Checked, Invalid, suggest};
