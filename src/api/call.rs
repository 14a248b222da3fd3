//! One API call, and the ways to read its body.

use std::cell::Cell;

use serde::de::DeserializeOwned;
use weir_platform::http::{BodyError, Request};
use weir_platform::input::Key;
use weir_platform::semaphore::Permit;
use weir_platform::time::{Millis, SECOND};
use weir_platform::{Context, Invalid, json};

use super::{Access, Caller, Query};
use crate::app::App;
use crate::problem::Problem;

/// A body this small takes no share of the isolate's memory.
const SMALL_BODY_BYTES: usize = 16 << 10;
const WAIT_FOR_MEMORY: Millis = 2 * SECOND;
/// Frees the share of a call whose client has left.
const HOLD_MEMORY_FOR: Millis = 15 * SECOND;

pub struct Call {
    pub app: &'static App,
    pub cx: Context,
    pub request: Request,
    /// The path's `{name}`, or empty.
    pub name: String,
    pub query: Query,
    caller: Caller,
    /// The body's share of memory, which is kept until the call ends.
    permit: Cell<Option<Permit>>,
}

/// A body that may be one object or an array of them.
pub struct OneOrMany<T> {
    pub items: Vec<T>,
    pub is_array: bool,
}

impl<T> OneOrMany<T> {
    /// Turns each item into something else. An error's path starts inside the item.
    pub fn try_map<U>(self, convert: impl Fn(T) -> Result<U, Invalid>) -> Result<Vec<U>, Invalid> {
        let locate = |index, error: Invalid| {
            if self.is_array { error.within(&format!("[{index}]")) } else { error }
        };
        let items = self.items.into_iter().enumerate();
        items.map(|(index, item)| convert(item).map_err(|error| locate(index, error))).collect()
    }
}

impl Call {
    /// For bodies that carry keys and numbers but no payloads.
    pub const MAX_JSON_BYTES: usize = 2 << 20;

    pub fn new(
        app: &'static App,
        cx: &Context,
        request: &Request,
        caller: Caller,
        name: &str,
    ) -> Self {
        let (query, permit) = Default::default();
        Self {
            app,
            cx: cx.clone(),
            request: request.clone(),
            name: name.into(),
            query,
            caller,
            permit,
        }
    }

    pub fn require(&self, needed: Access) -> Result<(), Problem> {
        if needed == Access::Open || self.caller == Caller::InProcess {
            return Ok(());
        }
        let Some(header) = self.request.header("authorization") else {
            return Err(Problem::new(401, "send a key as `Authorization: Bearer <key>`"));
        };
        match self.app.secrets.access(&header, self.request.is_on_loopback()) {
            access if access >= needed => Ok(()),
            Access::Open => Err(Problem::new(
                401,
                "the key is not accepted: it must be in WEIR_API_KEY or WEIR_ADMIN_KEY, have 16 \
                 characters or more, and not be a local development key",
            )),
            _ => Err(Problem::new(403, "this call needs the admin key")),
        }
    }

    pub async fn bytes(&self, max_bytes: usize) -> Result<Vec<u8>, Problem> {
        let source = self.request.source();
        let length = self.request.header("content-length").and_then(|text| text.parse().ok());
        if length.is_none()
            && let Ok(bytes) = source.peek(SMALL_BODY_BYTES.min(max_bytes)).await
        {
            return Ok(bytes);
        }
        // A stated length that is too large is refused below, before anything is read.
        let expected = length.unwrap_or(max_bytes);
        if (SMALL_BODY_BYTES..=max_bytes).contains(&expected) {
            self.take_memory(expected).await?;
        }
        source.read(max_bytes).await.map_err(|error| match error {
            BodyError::TooLarge => {
                Problem::new(413, format!("the body is over the limit of {max_bytes} bytes"))
            }
            BodyError::Broken => Problem::new(400, "the body ended early"),
        })
    }

    async fn take_memory(&self, bytes: usize) -> Result<(), Problem> {
        let permit =
            Box::pin(self.cx.bodies().acquire(&self.cx, bytes, HOLD_MEMORY_FOR, WAIT_FOR_MEMORY));
        let busy = || {
            Problem::new(
                503,
                "too many large calls are under way; nothing was done, so send it again",
            )
        };
        self.permit.set(Some(permit.await.ok_or_else(busy)?));
        Ok(())
    }

    /// Reads JSON whatever the content type says. An empty body is `{}`.
    pub async fn json<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        self.json_up_to(Self::MAX_JSON_BYTES).await
    }

    pub async fn json_up_to<T: DeserializeOwned>(&self, max_bytes: usize) -> Result<T, Problem> {
        match trim_json(&self.bytes(max_bytes).await?) {
            // Serde would take its items for the fields, in order.
            [b'[', ..] => Err(Problem::invalid("", "must be an object, not an array")),
            text => Ok(json::parse(text)?),
        }
    }

    pub async fn one_or_many<T: DeserializeOwned>(
        &self,
        max_items: usize,
        max_bytes: usize,
    ) -> Result<OneOrMany<T>, Problem> {
        let bytes = self.bytes(max_bytes).await?;
        let text = trim_json(&bytes);
        let is_array = text.starts_with(b"[");
        let items: Vec<T> = if is_array { json::parse(text)? } else { vec![json::parse(text)?] };
        if items.len() > max_items {
            return Err(Problem::new(
                400,
                format!("the array has {} items; the limit is {max_items}", items.len()),
            ));
        }
        Ok(OneOrMany { items, is_array })
    }

    pub fn idempotency_key(&self) -> Result<Option<Key>, Invalid> {
        let key = self.request.header("idempotency-key").map(Key::try_from).transpose();
        key.map_err(|cause| Invalid::new("Idempotency-Key", cause))
    }
}

fn trim_json(body: &[u8]) -> &[u8] {
    match body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).trim_ascii() {
        [] => b"{}",
        text => text,
    }
}
