use std::rc::Rc;

use futures_util::stream::LocalBoxStream;
use http::HeaderMap;
use serde::Serialize;
use serde::de::IgnoredAny;

use super::{BodyError, HeaderEdits, HeadersExt};
use crate::host::Task;
use crate::json;

/// A body as it arrives, decompressed. Dropping it cancels the rest.
pub type Chunks = LocalBoxStream<'static, Result<Vec<u8>, BodyError>>;

/// Another server's response, whose body has not been read. Dropping it cancels the body.
pub trait Upstream {
    fn status(&self) -> u16;

    fn header(&self, name: &str) -> Option<String>;

    fn headers(&self) -> HeaderMap;

    fn edit_headers(&mut self, edits: HeaderEdits);

    /// A copy of the body. The response can still be relayed, and is not held up by the copy.
    fn copy_body(&self) -> Chunks;

    /// The body as it goes to the client, once this response is relayed. The client gets it only
    /// as the stream is read, and the stream ends when the body does.
    fn watch_body(&mut self, how: Watch) -> Chunks;

    fn into_body(self: Box<Self>) -> Chunks;

    /// Lets the runtime have its own response back.
    fn into_any(self: Box<Self>) -> Box<dyn std::any::Any>;

    /// A whole copy of the body.
    fn read(&self, max_bytes: usize) -> Task<Result<Vec<u8>, BodyError>> {
        Box::pin(read_all(self.copy_body(), max_bytes))
    }
}

pub enum Watch {
    /// No chunks are wanted, so none enters Wasm.
    End,
    /// They go on coming after the client's `departure`.
    Chunks { departure: Task },
}

/// Reads a body without ever holding much more than its limit.
pub async fn read_all(mut chunks: Chunks, max_bytes: usize) -> Result<Vec<u8>, BodyError> {
    let mut bytes = Vec::new();
    while let Some(chunk) = futures_util::StreamExt::next(&mut chunks).await.transpose()? {
        if bytes.len() + chunk.len() > max_bytes {
            return Err(BodyError::TooLarge);
        }
        bytes.extend(chunk);
    }
    Ok(bytes)
}

pub enum Body {
    Empty,
    Text(String),
    /// Decompressed: the runtime compresses it to match any `content-encoding`.
    Bytes(Rc<[u8]>),
    Stream(LocalBoxStream<'static, String>),
    /// Streamed without entering Wasm, under its own status and headers. The response's
    /// `headers` are appended to those.
    Relayed(Box<dyn Upstream>),
}

pub struct Response {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Body,
}

impl Response {
    pub fn new(status: u16, body: Body) -> Self {
        Self { status, headers: HeaderMap::new(), body }
    }

    pub fn relay(upstream: Box<dyn Upstream>) -> Self {
        Self::new(upstream.status(), Body::Relayed(upstream))
    }

    pub fn text(status: u16, content_type: &str, text: String) -> Self {
        Self::new(status, Body::Text(text)).with("content-type", content_type)
    }

    pub fn json(status: u16, value: &impl Serialize) -> Self {
        Self::text(status, "application/json", json::to_string(value))
    }

    /// A header of this response, or of the one that it relays.
    pub fn header(&self, name: &str) -> Option<String> {
        self.headers.text(name).map(String::from).or_else(|| match &self.body {
            Body::Relayed(upstream) => upstream.header(name),
            _ => None,
        })
    }

    #[must_use]
    pub fn with(mut self, name: &str, value: impl AsRef<str>) -> Self {
        self.headers.set(name, value);
        self
    }

    /// Marks an answer that Redis does not back.
    #[must_use]
    pub fn degraded_if(self, is_degraded: bool) -> Self {
        if is_degraded { self.with("weir-degraded", "1") } else { self }
    }
}

/// The media type of a body that is written in the config.
pub fn guess_media_type(text: &str) -> &'static str {
    match serde_json::from_str::<IgnoredAny>(text) {
        Ok(_) => "application/json",
        Err(_) if text.trim_start().starts_with('<') => "text/html; charset=utf-8",
        Err(_) => "text/plain; charset=utf-8",
    }
}
