//! Structured logs, sampled so that an outage writes a few lines instead of one per request.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt::Display;

use crate::time::{Millis, SECOND};

const QUIET_FOR: Millis = 10 * SECOND;
const MAX_DETAIL_CHARS: usize = 400;

/// Per event: when it may be logged again, and how often it was left out since.
#[derive(Default)]
pub(crate) struct Sampler(RefCell<HashMap<&'static str, (Millis, u64)>>);

impl Sampler {
    /// `None` if the event is to be left out.
    pub fn line(&self, now: Millis, event: &'static str, detail: &dyn Display) -> Option<String> {
        let mut events = self.0.borrow_mut();
        let (quiet_until, skipped) = events.entry(event).or_default();
        if now < *quiet_until {
            *skipped += 1;
            return None;
        }
        let detail: String = detail.to_string().chars().take(MAX_DETAIL_CHARS).collect();
        let line = serde_json::json!({ "event": event, "detail": detail, "skipped": *skipped });
        (*quiet_until, *skipped) = (now + QUIET_FOR, 0);
        Some(line.to_string())
    }
}
