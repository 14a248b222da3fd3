//! Bounds what callers without a key can cost, with no setting.
//!
//! A repeated call is answered from [`Replies`]. Any other uses up its address's [`Allowance`].

mod allowance;
mod replies;

pub use allowance::{Allowance, Purpose};
pub use replies::Replies;
