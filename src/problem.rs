//! RFC 9457 problems. Features have errors of their own, which become HTTP only here and in the
//! API's modules. Upstream detail goes only to the log.

use http::StatusCode;
use schemars::JsonSchema;
use serde::Serialize;
use weir_platform::config::NotDefined;
use weir_platform::host::FetchError;
use weir_platform::http::Response;
use weir_platform::idempotency::KeyReused;
use weir_platform::origin::OriginError;
use weir_platform::sql::SqlError;
use weir_platform::{Invalid, json};
use weir_redis::{RedisError, StoreError};

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Problem {
    #[serde(rename = "type")]
    kind: &'static str,
    pub title: &'static str,
    pub status: u16,
    pub detail: String,
    /// The part of the request that is at fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    /// True when the cause is an outage of Redis or D1.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub degraded: bool,
}

impl Problem {
    pub fn new(status: u16, detail: impl ToString) -> Self {
        let title = StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason());
        let (title, detail) = (title.unwrap_or("Error"), detail.to_string());
        Self { kind: "about:blank", title, status, detail, field: None, degraded: false }
    }

    pub fn invalid(field: impl Into<String>, cause: impl Into<String>) -> Self {
        Invalid::new(field, cause).into()
    }

    pub fn outage(detail: impl ToString) -> Self {
        Self::new(503, detail).degraded_if(true)
    }

    #[must_use]
    pub fn degraded_if(self, degraded: bool) -> Self {
        Self { degraded, ..self }
    }

    #[must_use]
    pub fn about(self, field: &str) -> Self {
        Self { field: Some(field.into()), ..self }
    }
}

impl From<Invalid> for Problem {
    fn from(invalid: Invalid) -> Self {
        match &*invalid.path {
            "" => Self::new(400, format!("the body: {invalid}")),
            path => Self::new(400, &invalid).about(path),
        }
    }
}

impl From<NotDefined> for Problem {
    fn from(error: NotDefined) -> Self {
        Self::new(404, error)
    }
}

impl From<KeyReused> for Problem {
    fn from(error: KeyReused) -> Self {
        Self::new(422, error)
    }
}

impl From<RedisError> for Problem {
    fn from(error: RedisError) -> Self {
        Self::outage(match error {
            RedisError::NotRun(outage) => format!("{outage}; the call did not reach it"),
            RedisError::MayHaveRun(outage) => format!("{outage}; the call may have taken effect"),
            RedisError::Failed(_) => "Redis could not run the call; the log has the cause".into(),
        })
    }
}

impl From<SqlError> for Problem {
    fn from(error: SqlError) -> Self {
        Self::outage(if error.is_unmigrated() {
            "D1 lacks Weir's tables; run `wrangler d1 migrations apply DB`"
        } else {
            "D1 failed; the log has the cause"
        })
    }
}

impl From<StoreError> for Problem {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Redis(error) => error.into(),
            StoreError::Sql(error) => error.into(),
        }
    }
}

impl From<OriginError> for Problem {
    fn from(error: OriginError) -> Self {
        let status = match error {
            OriginError::NotSet => 404,
            OriginError::Fetch(FetchError::TimedOut) => 504,
            OriginError::Fetch(_) => 502,
        };
        Self::new(status, error)
    }
}

impl From<Problem> for Response {
    fn from(problem: Problem) -> Self {
        let body = json::to_string(&problem);
        let response = Self::text(problem.status, "application/problem+json", body)
            .with("cache-control", "no-store");
        match problem.status {
            401 => response.with("www-authenticate", "Bearer"),
            503 => response.with("retry-after", "1").degraded_if(problem.degraded),
            _ => response,
        }
    }
}
