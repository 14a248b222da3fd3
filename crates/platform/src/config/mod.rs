//! The pieces that each feature builds its section of `weir.toml` from.

mod choice;
mod section;
mod span;

pub use choice::choose;
pub use section::{Named, NotDefined, Rule, Section, check_name};
pub use span::Span;

pub use crate::choices;

choices! {
    pub enum WorkersPlan { Free = "free", Paid = "paid" }
}

impl WorkersPlan {
    /// Fetches, Redis trips and Cache API calls in one invocation.
    pub fn subrequests(self) -> u32 {
        if self == Self::Free { 50 } else { 10_000 }
    }

    /// D1 queries in one invocation.
    pub fn queries(self) -> u32 {
        if self == Self::Free { 50 } else { 1000 }
    }
}
