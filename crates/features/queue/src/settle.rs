//! What a worker says of a job that it has claimed.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_platform::time::{Millis, SECOND};
use weir_platform::{Context, json};
use weir_redis::StoreError;

use crate::Queue;
use crate::store::ScriptVerdict;

const MAX_ERROR_CHARS: usize = 250;
/// Whatever kept Weir from handing a job over is unlikely to be gone at once.
const RELEASE_DELAY: Millis = SECOND;

/// Stands for one claim of one job.
#[derive(Clone, Copy)]
pub struct Receipt {
    pub id: u64,
    pub attempt: u64,
    pub(crate) token: u64,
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
    /// Weir could not hand the job over, so it gets its attempt back.
    Release,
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
                Verdict::Release => ("release", RELEASE_DELAY, &None),
            };
            let error: Option<String> =
                error.as_ref().map(|text| text.chars().take(MAX_ERROR_CHARS).collect());
            ScriptVerdict { action, id, attempt, token, span_ms, error: json::to_string(&error) }
        };
        self.run_settle(cx, &verdicts.iter().map(for_script).collect::<Vec<_>>()).await
    }
}
