//! Statements for D1, and what comes back.

use serde::de::DeserializeOwned;
use serde_json::Value;

pub struct Statement {
    pub sql: &'static str,
    /// Null, numbers and strings. D1 binds numbers as doubles, and takes 100 at most:
    /// pass many rows as one JSON string to `json_each`.
    pub params: Vec<Value>,
}

impl Statement {
    pub fn new(sql: &'static str) -> Self {
        Self { sql, params: Vec::new() }
    }

    #[must_use]
    pub fn bind(mut self, param: impl Into<Value>) -> Self {
        self.params.push(param.into());
        self
    }
}

/// One statement's result.
#[derive(Debug, Default)]
pub struct Rows {
    /// A JSON array with an object per row.
    pub json: String,
    pub changes: u64,
    /// What D1 bills, index rows included.
    pub rows_written: u64,
    pub rows_read: u64,
}

impl Rows {
    pub fn decode<T: DeserializeOwned>(&self) -> Result<Vec<T>, SqlError> {
        serde_json::from_str(&self.json)
            .map_err(|error| SqlError(format!("unreadable row: {error}")))
    }
}

/// The transaction may or may not have been committed.
#[derive(Clone, Debug, thiserror::Error)]
#[error("D1: {0}")]
pub struct SqlError(pub String);

impl SqlError {
    pub fn is_unmigrated(&self) -> bool {
        self.0.contains("no such table")
    }
}
