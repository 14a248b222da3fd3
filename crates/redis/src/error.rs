use thiserror::Error;
use weir_platform::Context;
use weir_platform::sql::SqlError;

#[derive(Clone, Debug, PartialEq, Eq, Error)]
pub enum RedisError {
    /// Nothing changed, so anything may be sent again.
    #[error("{0}")]
    NotRun(Outage),
    /// No usable reply: send again only what is safe to repeat.
    #[error("{0}")]
    MayHaveRun(Outage),
    /// Redis is well but the operation is not. Writes before the error remain.
    #[error("Redis: {0}")]
    Failed(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Error)]
pub enum Outage {
    #[error("Redis did not answer in time")]
    TimedOut,
    #[error("Redis is unreachable")]
    Unreachable,
    #[error("Redis sent a reply that is not its protocol")]
    BadReply,
    #[error("Redis refused the token")]
    TokenRefused,
    #[error("Redis is over its request quota")]
    OverQuota,
    #[error("Redis is over its storage quota")]
    Full,
    /// Loading, failing over or blocked by a script.
    #[error("Redis is not ready")]
    NotReady,
    /// Not asked, because it has just failed.
    #[error("Redis is unreachable, or has just failed")]
    CircuitOpen,
    #[error("this invocation has no subrequest left for Redis")]
    OverBudget,
}

/// The failure of work that needs both Redis and D1.
#[derive(Clone, Debug, Error)]
pub enum StoreError {
    #[error(transparent)]
    Redis(#[from] RedisError),
    #[error(transparent)]
    Sql(#[from] SqlError),
}

impl Outage {
    /// Whether the next operation is likely to fail too. A full Redis answers at once, and still
    /// serves the reads and deletes that free it.
    pub(crate) fn is_lasting(self) -> bool {
        !matches!(self, Self::Full | Self::OverBudget)
    }

    pub fn log_event(self) -> &'static str {
        match self {
            Self::TimedOut => "redis_timeout",
            Self::Unreachable | Self::NotReady | Self::CircuitOpen => "redis_unavailable",
            Self::BadReply => "redis_bad_reply",
            Self::TokenRefused => "redis_token_refused",
            Self::OverQuota => "redis_quota_exceeded",
            Self::Full => "redis_full",
            Self::OverBudget => "subrequests_spent",
        }
    }
}

impl RedisError {
    /// Reads the `error` text of a reply.
    pub(crate) fn from_message(message: &str) -> Self {
        let has = |words: &[&str]| words.iter().any(|word| message.contains(word));
        let starts = |codes: &[&str]| codes.iter().any(|code| message.starts_with(code));
        if starts(&["WRONGPASS", "NOAUTH", "NOPERM", "Unauthorized"]) {
            Self::NotRun(Outage::TokenRefused)
        } else if has(&["max requests limit", "max daily request limit", "rate-limited"]) {
            Self::NotRun(Outage::OverQuota)
        } else if has(&["capacity quota exceeded", "OOM command not allowed"]) {
            // A script may have written before it met the ceiling.
            Self::MayHaveRun(Outage::Full)
        } else if starts(&["LOADING", "BUSY ", "READONLY", "MASTERDOWN"]) {
            Self::NotRun(Outage::NotReady)
        } else {
            Self::Failed(message.into())
        }
    }

    /// Logs a reply that the caller cannot make sense of.
    pub fn unreadable(cx: &Context) -> Self {
        let cause = "a reply had an unexpected shape";
        cx.warn("redis_error", cause);
        Self::Failed(cause.into())
    }

    pub fn outage(&self) -> Option<Outage> {
        match self {
            Self::NotRun(outage) | Self::MayHaveRun(outage) => Some(*outage),
            Self::Failed(_) => None,
        }
    }
}
