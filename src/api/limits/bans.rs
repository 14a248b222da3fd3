//! `/bans`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_limit::Ban;
use weir_limit::config::Network;
use weir_platform::Invalid;
use weir_platform::input::Whole;
use weir_platform::time::{self, DAY};

use crate::api::{Answer, Call, ok};

const MAX_NOTE_CHARS: usize = 500;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BanRequest {
    address: Network,
    /// How long the ban lasts. Default: until it is removed.
    ttl_ms: Option<Whole<1, { 3660 * DAY as i64 }>>,
    #[schemars(length(max = MAX_NOTE_CHARS))]
    note: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Ban")]
pub struct BanReply {
    address: Network,
    note: Option<String>,
    /// An RFC 3339 time.
    created_at: String,
    /// An RFC 3339 time, or null if the ban lasts until it is removed.
    expires_at: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct BansReply {
    /// The newest first.
    bans: Vec<BanReply>,
}

#[derive(Serialize, JsonSchema)]
pub struct RemovedBan {
    address: Network,
    /// False if exactly this address or network had no ban. A wider ban may still cover it.
    removed: bool,
}

impl From<Ban> for BanReply {
    fn from(ban: Ban) -> Self {
        Self {
            address: ban.network,
            note: ban.note,
            created_at: time::to_rfc3339(ban.created_at),
            expires_at: ban.expires_at.map(time::to_rfc3339),
        }
    }
}

pub async fn add(call: Call) -> Answer {
    let BanRequest { address, ttl_ms, note } = call.json().await?;
    let is_short = note.as_ref().is_none_or(|note| note.chars().count() <= MAX_NOTE_CHARS);
    Invalid::unless(is_short, "note", format!("is over the limit of {MAX_NOTE_CHARS} characters"))?;
    let created_at = call.cx.now();
    let expires_at = ttl_ms.map(|ttl| created_at + ttl.get());
    let ban = Ban { network: address, note, created_at, expires_at };
    call.app.limits.add_ban(&call.cx, &ban).await?;
    ok(&BanReply::from(ban))
}

pub async fn list(call: Call) -> Answer {
    let bans = call.app.limits.bans(&call.cx).await?;
    ok(&BansReply { bans: bans.into_iter().map(BanReply::from).collect() })
}

pub async fn remove(call: Call) -> Answer {
    let address = match call.query.text("address") {
        Some(text) => text.parse().map_err(|cause| Invalid::new("address", cause))?,
        None => call.json::<BanRequest>().await?.address,
    };
    ok(&RemovedBan { address, removed: call.app.limits.remove_ban(&call.cx, address).await? })
}
