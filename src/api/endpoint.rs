//! The one declaration of an API call.

use weir_platform::host::Task;

use super::openapi::Operation;
use super::{Access, Answer, Call, Param};

pub struct Endpoint {
    pub method: &'static str,
    /// Below `/_weir/v1`. A `{name}` segment becomes [`Call::name`].
    pub path: &'static str,
    pub access: Access,
    /// Its `operationId`, which clients name their methods by.
    pub id: &'static str,
    /// Any other parameter is refused.
    pub(super) query: &'static [Param],
    pub(super) describe: fn(Operation) -> Operation,
    pub(super) handler: fn(Call) -> Task<Answer>,
}

/// `endpoint!(POST "/locks", Api, "acquireLock", acquire)`, for `async fn acquire(call: Call) -> Answer`.
macro_rules! endpoint {
    ($method:ident $path:literal, $access:ident, $id:literal, $handler:path) => {
        $crate::api::Endpoint {
            method: stringify!($method),
            path: $path,
            access: $crate::api::Access::$access,
            id: $id,
            query: &[],
            describe: |operation| operation,
            handler: |call| Box::pin($handler(call)),
        }
    };
}
pub(super) use endpoint;

impl Endpoint {
    pub(super) const fn query(self, query: &'static [Param]) -> Self {
        Self { query, ..self }
    }

    /// Says what it takes and gives. The Worker serves the document from a file, so this is left
    /// out of the Wasm, and the schema generator with it.
    pub(super) const fn describe(self, describe: fn(Operation) -> Operation) -> Self {
        if cfg!(target_arch = "wasm32") { self } else { Self { describe, ..self } }
    }

    /// The `{name}` in `path`, or `""` for an endpoint without one. `None` if they do not match.
    pub(super) fn name_in<'a>(&self, path: &'a str) -> Option<&'a str> {
        let Some((before, after)) = self.path.split_once('{') else {
            return (self.path == path).then_some("");
        };
        let name = path.strip_prefix(before)?.strip_suffix(after.strip_prefix("name}")?)?;
        (!name.is_empty() && !name.contains('/')).then_some(name)
    }
}
