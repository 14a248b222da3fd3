//! Adds in the form in which they leave the Worker, with each visitor reduced to keyed hashes.

use serde::{Deserialize, Serialize};
use weir_platform::Context;
use weir_platform::time::{DAY, Millis, SECOND};

use crate::add::Add;
use crate::config::Retention;
use crate::{Counter, pending, sketch};

/// How far apart the clocks of two isolates, or a view and its arrival, commonly are.
const SKEW: Millis = 5 * SECOND;

/// Adds that count together and once. A log entry holds one as JSON.
#[derive(Serialize, Deserialize)]
pub struct Call {
    /// Tells a call that is sent again from a new one.
    pub receipt: String,
    pub receipt_life: Millis,
    /// Visitors made these adds, so they are dropped if there is no room.
    pub is_anonymous: bool,
    pub sent_at: Millis,
    pub items: Vec<Item>,
}

#[derive(Serialize, Deserialize)]
pub struct Item {
    pub field: String,
    pub by: i64,
    /// `None` for an add that is too old for the series.
    pub hour: Option<u64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_private: bool,
    /// A day, and the visitor as that day's sketch takes them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unique: Option<(u64, String)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub visit: Option<Visit>,
}

#[derive(Serialize, Deserialize)]
pub struct Visit {
    pub at: Millis,
    pub dedupe: Millis,
    /// The start of each period in which an earlier visit may be marked, and that mark's name.
    /// This visit's own period comes first.
    pub marks: Vec<(Millis, String)>,
}

pub fn new_receipt(cx: &Context) -> String {
    format!("{:016x}", cx.random())
}

impl Counter {
    /// `may_be_late` if it can reach Redis after visits that have yet to be made.
    pub(crate) fn to_item(self, add: &Add, now: Millis, may_be_late: bool) -> Item {
        let (secrets, visitor, day) = (self.shared.secrets, add.visitor.as_deref(), add.at / DAY);
        let visit = visitor.zip(self.dedupe).map(|(visitor, dedupe)| {
            let dedupe = dedupe.millis();
            let own = add.at - add.at % dedupe;
            let later = Some(own + dedupe).filter(|later| may_be_late || *later <= now + SKEW);
            let marks =
                [Some(own), own.checked_sub(dedupe), later].into_iter().flatten().map(|start| {
                    // The name changes with the key and the period, so marks cannot be linked.
                    let mut name =
                        secrets.hash(&[itoa::Buffer::new().format(start), &add.key, visitor]);
                    name.truncate(16);
                    (start, name)
                });
            Visit { at: add.at, dedupe, marks: marks.collect() }
        });
        // The hash is the same on every day, or a range of days would count each return.
        let unique = visitor
            .filter(|_| self.uniques && day >= self.first_uniques_day(now))
            .map(|visitor| (day, sketch::visit(&secrets.hash(&["unique", &add.key, visitor]))));
        Item {
            field: pending::field(self.name, &add.key),
            by: add.by,
            hour: Retention::of(self, now).hour_of(add.at),
            is_private: add.is_private,
            unique,
            visit,
        }
    }
}
