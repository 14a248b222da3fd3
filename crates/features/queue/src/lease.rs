//! Claiming jobs, and answering for them.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use weir_platform::time::Millis;
use weir_platform::{Context, json};
use weir_redis::{RedisError, StoreError};

use crate::Queue;
use crate::store::{ClaimRequest, LeasedJob, ScriptVerdict};

const MAX_ERROR_CHARS: usize = 250;
/// Enough for a second claim and the round of pushes that may follow it.
const CALLS_TO_ASK_AGAIN: u32 = 8;

/// Stands for one claim of one job.
#[derive(Clone, Copy)]
pub struct Receipt {
    pub id: u64,
    pub attempt: u64,
    token: u64,
}

impl Receipt {
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = text.splitn(3, '.').map(|part| part.parse().ok());
        Some(Self { id: parts.next()??, attempt: parts.next()??, token: parts.next()?? })
    }
}

impl fmt::Display for Receipt {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}.{}.{}", self.id, self.attempt, self.token)
    }
}

pub struct Claimed {
    pub receipt: Receipt,
    pub payload: Box<RawValue>,
    /// Its end may let another job start.
    pub is_grouped: bool,
}

pub enum Verdict {
    Ack,
    /// Becomes `Bury` once the attempts are used up.
    Retry {
        delay: Millis,
        error: Option<String>,
    },
    Bury {
        error: Option<String>,
    },
    Extend {
        lease: Millis,
    },
}

/// What became of a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Done,
    Retrying,
    Dead,
    Extended,
    /// The job has been claimed again or has ended, so nothing was changed.
    Superseded,
}

impl Queue {
    pub async fn claim(
        self,
        cx: &Context,
        max: u64,
        lease_ms: Millis,
    ) -> Result<Vec<Claimed>, RedisError> {
        let token = cx.random();
        let request = |is_alone| ClaimRequest { token, lease_ms, max, is_alone };
        let mut ran = self.run_claim(cx, request(false)).await?;
        if ran.result.is_none() && cx.can_afford(CALLS_TO_ASK_AGAIN) {
            ran = self.run_claim(cx, request(true)).await?;
        }
        // While D1 holds a job's `unique`, its duplicates are dropped, so it must not start yet.
        let withheld = ran.unrecorded_starts();
        let mut claimed = Vec::new();
        for LeasedJob { id, attempt, payload, is_grouped } in ran.result.unwrap_or_default() {
            let receipt = Receipt { id, attempt, token };
            match RawValue::from_string(payload) {
                Ok(_) if withheld.contains(&id) => {}
                Ok(payload) => claimed.push(Claimed { receipt, payload, is_grouped }),
                Err(_) => cx.warn("queue_payload_corrupt", self.public_id(id)),
            }
        }
        Ok(claimed)
    }

    pub async fn settle(
        self,
        cx: &Context,
        verdicts: &[(Receipt, Verdict)],
    ) -> Result<Vec<Outcome>, StoreError> {
        let for_script = |&(Receipt { id, attempt, token }, ref verdict): &(Receipt, Verdict)| {
            let (action, span_ms, error) = match verdict {
                Verdict::Ack => ("ack", 0, &None),
                Verdict::Retry { delay, error } => ("retry", *delay, error),
                Verdict::Bury { error } => ("bury", 0, error),
                Verdict::Extend { lease } => ("extend", *lease, &None),
            };
            let error: Option<String> =
                error.as_ref().map(|text| text.chars().take(MAX_ERROR_CHARS).collect());
            ScriptVerdict { action, id, attempt, token, span_ms, error: json::to_string(&error) }
        };
        self.run_settle(cx, verdicts.iter().map(for_script).collect()).await
    }
}
