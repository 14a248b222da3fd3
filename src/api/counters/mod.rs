//! `/counters`: adds, reads and corrections. `history` and `public` have the other calls.

mod badge;
mod history;
mod public;
mod range;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_counter::add::{Add, AddError};
use weir_counter::read::Totals;
use weir_counter::{KeyTotal, MAX_BY, MAX_TOTAL};
use weir_platform::http::Response;
use weir_platform::idempotency::RequestId;
use weir_platform::input::{Key, Whole};
use weir_platform::time::{self, MINUTE, Millis};
use weir_platform::{Invalid, json};

use self::history::{KeysReply, SeriesReply, TopReply, UniquesReply};
use self::range::{FROM, TO};
use super::{Answer, Call, Endpoint, OneOrMany, Param, endpoint, ok};
use crate::problem::Problem;

pub const ENDPOINTS: &[Endpoint] = &[
    endpoint!(POST "/counters/{name}", Api, "addToCounter", add).describe(|op| {
        op.idempotent().one_or_many::<AddRequest>(MAX_ITEMS).reply::<AddReply>(200, "Counted")
    }),
    endpoint!(GET "/counters/{name}", Open, "getTotals", read)
        .query(&[Param::KEY.up_to(MAX_ITEMS)])
        .describe(|op| op.key_unless_public().reply::<ReadReply>(200, "Totals")),
    endpoint!(PUT "/counters/{name}", Admin, "setTotals", set).describe(|op| {
        op.one_or_many::<CounterSetRequest>(MAX_ITEMS).reply::<CounterSetReply>(200, "Replaced")
    }),
    endpoint!(DELETE "/counters/{name}", Admin, "eraseKey", erase)
        .query(&[Param::KEY])
        .describe(|op| op.reply::<EraseReply>(200, "Erased")),
    endpoint!(GET "/counters/{name}/series", Api, "getSeries", history::series)
        .query(&[
            Param::key("key").meaning("Default: the sum of all keys"),
            FROM,
            TO,
            Param::choice("by", &["hour", "day"]),
        ])
        .describe(|op| op.reply::<SeriesReply>(200, "Counts")),
    endpoint!(GET "/counters/{name}/uniques", Api, "getUniques", history::uniques)
        .query(&[Param::KEY, FROM, TO])
        .describe(|op| op.reply::<UniquesReply>(200, "Visitors")),
    endpoint!(GET "/counters/{name}/top", Api, "getTop", history::top)
        .query(&[FROM, TO, LIMIT.meaning("Default: 100")])
        .describe(|op| op.reply::<TopReply>(200, "The highest keys of the range, or of all time")),
    endpoint!(GET "/counters/{name}/keys", Api, "listKeys", history::keys)
        .query(&[
            Param::text("after").meaning("The last page's `next`"),
            LIMIT.meaning("Default: 1,000"),
            Param::text("changed_since").meaning("A date or an RFC 3339 time"),
        ])
        .describe(|op| op.reply::<KeysReply>(200, "A page of keys with their totals")),
    endpoint!(GET "/counters/{name}/badge.svg", Open, "getBadge", public::badge)
        .query(&[Param::KEY, Param::text("label").meaning("Up to 64 characters")])
        .describe(|op| op.key_unless_public().raw_reply("The total", "image/svg+xml")),
    endpoint!(POST "/counters/{name}/beacon", Open, "sendBeacon", public::beacon)
        .query(&[Param::KEY])
        .describe(|op| op.empty_reply(204, "Taken")),
];

const LIMIT: Param = Param::number("limit", 1, MAX_ITEMS as u64);

/// In one add, read or set.
pub const MAX_ITEMS: usize = 1000;
/// How far a caller's clock may be ahead.
const MAX_AHEAD: Millis = 5 * MINUTE;

/// One add. The body is one of these, or an array of up to 1,000 that all count or none.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AddRequest {
    pub key: Key,
    /// May be negative. Default: 1.
    pub by: Option<Whole<{ -MAX_BY }, MAX_BY>>,
    /// Who it was, for `dedupe` and `uniques`. Only a keyed hash of it leaves the Worker.
    pub visitor: Option<Key>,
    /// When it happened, in RFC 3339. Default: now.
    #[schemars(extend("format" = "date-time"))]
    pub at: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct AddReply {
    /// How many of the adds counted. The others were repeat visits.
    pub counted: usize,
}

#[derive(Serialize, JsonSchema)]
pub struct ReadReply {
    /// Each key's total, which is 0 for a key that was never counted.
    pub values: BTreeMap<String, i64>,
    /// True when Redis did not answer, so that adds since the last flush are missing.
    pub degraded: bool,
}

/// One total to replace. The body is one of these, or an array of up to 1,000.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CounterSetRequest {
    pub key: Key,
    pub value: Whole<{ -MAX_TOTAL }, MAX_TOTAL>,
    /// Whether to hide the key from callers with no API key. Default: as it is; a new key is public.
    pub private: Option<bool>,
}

#[derive(Serialize, JsonSchema)]
pub struct CounterSetReply {
    /// How many totals were given.
    pub set: usize,
    /// Always false: without Redis or D1 the call gets 503.
    pub degraded: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct EraseReply {
    /// Always true, whether or not the key had been counted.
    pub erased: bool,
    /// Always false: without Redis or D1 the call gets 503.
    pub degraded: bool,
}

impl AddRequest {
    fn into_add(self, now: Millis) -> Result<Add, Invalid> {
        let at = match self.at.as_deref().map(|text| time::from_rfc3339(text.trim())) {
            None => now,
            Some(Some(at)) if at <= now + MAX_AHEAD => at.min(now),
            Some(Some(_)) => {
                return Err(Invalid::new("at", "is more than 5 minutes in the future"));
            }
            Some(None) => {
                let advice = "must be an RFC 3339 time in 1970 or later, like 2030-01-31T09:00:00Z";
                return Err(Invalid::new("at", advice));
            }
        };
        let by = self.by.map_or(1, Whole::signed);
        Ok(Add {
            key: self.key.into(),
            by,
            visitor: self.visitor.map(String::from),
            at,
            is_private: false,
        })
    }
}

async fn add(call: Call) -> Answer {
    let (cx, secrets, counter) = (&call.cx, call.app.secrets, call.app.counters.find(&call.name)?);
    let body: OneOrMany<AddRequest> = call.one_or_many(MAX_ITEMS, Call::MAX_JSON_BYTES).await?;
    // Keyed, because the body may name visitors.
    let id = call.idempotency_key()?.map(|key| {
        RequestId::from_caller(
            &key,
            secrets.hash(&[&key]),
            secrets.hash(&[&json::to_string(&body.items)]),
        )
    });
    let now = cx.now();
    let adds = body.try_map(|item| item.into_add(now))?;
    let counted = counter.add(cx, &adds, id.as_ref()).await.map_err(|error| match error {
        AddError::Full => Problem::outage(error),
        AddError::KeyReused(error) => error.into(),
        AddError::Redis(error) => {
            cx.record("degraded", "counter", 1);
            error.into()
        }
    })?;
    ok(&AddReply { counted })
}

async fn read(call: Call) -> Answer {
    let (counter, reader) = public::find_readable(&call)?;
    let read = async {
        call.query.key()?;
        let keys: Vec<&str> = call.query.all("key").collect();
        let Totals { values, degraded } = counter.totals(&call.cx, &keys, reader.audience).await?;
        let values = keys.into_iter().map(String::from).zip(values).collect();
        Ok((Response::json(200, &ReadReply { values, degraded }), degraded))
    };
    Ok(reader.finish(read.await))
}

async fn set(call: Call) -> Answer {
    let counter = call.app.counters.find(&call.name)?;
    let body: OneOrMany<CounterSetRequest> =
        call.one_or_many(MAX_ITEMS, Call::MAX_JSON_BYTES).await?;
    let to_total = |CounterSetRequest { key, value, private }| KeyTotal {
        key: key.into(),
        total: value.signed(),
        private,
    };
    let totals: Vec<_> = body.items.into_iter().map(to_total).collect();
    counter.set_totals(&call.cx, &totals).await?;
    ok(&CounterSetReply { set: totals.len(), degraded: false })
}

async fn erase(call: Call) -> Answer {
    call.app.counters.find(&call.name)?.erase(&call.cx, &call.query.key()?).await?;
    ok(&EraseReply { erased: true, degraded: false })
}
