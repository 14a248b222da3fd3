//! Weir on a real Redis and a real SQLite, under a virtual clock.
//!
//! Time moves only when the test says so, or when everything is waiting on a timer.

// Each test program uses its own part of this.
#![allow(dead_code, unused_imports)]

mod clock;
mod host;
mod isolate;
mod message;
mod redis;
mod sqlite;
mod subscription;
mod world;

pub use isolate::{Isolate, Pending};
pub use message::{Answer, Headers, Sent};
pub use world::{ADMIN_KEY, API_KEY, Fault, START, World};
