//! Requests and responses as tests write and read them.

use std::any::Any;

use futures_util::StreamExt;
use futures_util::future::Shared;
use serde_json::Value;
use weir_platform::host::Task;
use weir_platform::http::{
    Body, BodyError, Chunks, HeaderEdits, HeaderMap, HeadersExt, Response, Upstream, Watch,
};

use super::ADMIN_KEY;

/// Header lines in order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Headers(pub Vec<(String, String)>);

impl Headers {
    pub fn of(map: &HeaderMap) -> Self {
        Self(map.lines().map(|(name, value)| (name.into(), value.into())).collect())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.iter().find(|line| line.0 == name).map(|(_, value)| value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (&**name, &**value))
    }

    pub fn append(&mut self, name: impl Into<String>, value: impl Into<String>) {
        self.0.push((name.into(), value.into()));
    }

    pub fn set(&mut self, name: &str, value: impl Into<String>) {
        self.remove(name);
        self.append(name, value);
    }

    pub fn remove(&mut self, name: &str) {
        self.0.retain(|line| line.0 != name);
    }

    pub fn edit(&mut self, edits: HeaderEdits) {
        self.0.retain(|(name, _)| !edits.removed.contains(name));
        self.0.extend(edits.added);
    }

    /// Joins repeated lines, as Workers does.
    pub fn joined(&self) -> HeaderMap {
        let mut joined = HeaderMap::new();
        for (name, value) in self.iter() {
            match joined.text(name).filter(|_| name != "set-cookie") {
                Some(earlier) => joined.set(name, format!("{earlier}, {value}")),
                None => joined.add(name, value),
            }
        }
        joined
    }
}

/// A request, from a client to Weir or from Weir to another server.
#[derive(Clone, Debug, Default)]
pub struct Sent {
    pub method: String,
    pub url: String,
    pub headers: Headers,
    pub body: Vec<u8>,
    /// What Cloudflare knows of the client.
    pub country: Option<String>,
    pub is_verified_bot: bool,
    /// The client hangs up this long after its request.
    pub leaves_after: Option<u64>,
}

impl Sent {
    /// `target` is a whole URL, or a path on `https://site.test`.
    pub fn new(method: &str, target: &str) -> Self {
        let site = if target.starts_with('/') { "https://site.test" } else { "" };
        Self { method: method.into(), url: format!("{site}{target}"), ..Self::default() }
    }

    pub fn get(target: &str) -> Self {
        Self::new("GET", target)
    }

    /// A call below `/_weir/v1` with the admin key. A null body is no body.
    pub fn api(method: &str, path: &str, body: Value) -> Self {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        Self::new(method, &format!("/_weir/v1{path}"))
            .header("authorization", &format!("Bearer {ADMIN_KEY}"))
            .body(body)
    }

    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.set(name, value.to_owned());
        self
    }

    pub fn ip(self, address: &str) -> Self {
        self.header("cf-connecting-ip", address)
    }

    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..self }
    }
}

/// A response, from Weir or to it.
#[derive(Clone, Debug, Default)]
pub struct Answer {
    pub status: u16,
    pub headers: Headers,
    pub body: Vec<u8>,
    /// How long the origin takes to send it.
    pub delay: u64,
    /// The origin dies before the body ends.
    pub is_cut_short: bool,
    /// The last of the body, which only [`Upstream::watch_body`] waits for.
    pub end: Option<Shared<Task<Vec<u8>>>>,
}

impl Answer {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, body: body.into(), ..Self::default() }
    }

    pub fn with(mut self, name: &'static str, value: &str) -> Self {
        self.headers.append(name, value.to_owned());
        self
    }

    pub fn after(self, delay: u64) -> Self {
        Self { delay, ..self }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        let parsed = serde_json::from_slice(&self.body);
        parsed.unwrap_or_else(|_| panic!("not JSON: {} {}", self.status, self.text()))
    }

    pub(super) async fn from_response(response: Response) -> Self {
        let status = response.status;
        let mut answer = match response.body {
            Body::Empty => Self::new(status, ""),
            Body::Text(text) => Self::new(status, text),
            Body::Bytes(bytes) => Self::new(status, &*bytes),
            Body::Stream(texts) => Self::new(status, texts.collect::<String>().await),
            Body::Relayed(upstream) => *upstream.into_any().downcast().unwrap(),
        };
        answer.headers.0.extend(Headers::of(&response.headers).0);
        answer
    }
}

pub(super) fn read(body: &[u8], max_bytes: usize) -> Result<Vec<u8>, BodyError> {
    if body.len() > max_bytes { Err(BodyError::TooLarge) } else { Ok(body.to_vec()) }
}

impl Upstream for Answer {
    fn status(&self) -> u16 {
        self.status
    }

    fn header(&self, name: &str) -> Option<String> {
        self.headers().text(name).map(String::from)
    }

    fn headers(&self) -> HeaderMap {
        self.headers.joined()
    }

    fn edit_headers(&mut self, edits: HeaderEdits) {
        self.headers.edit(edits);
    }

    fn copy_body(&self) -> Chunks {
        // Small pieces, so that a reader meets every kind of boundary.
        let pieces =
            self.body.chunks((self.body.len() / 16).max(7)).map(|piece| Ok(piece.to_vec()));
        let pieces: Vec<_> =
            pieces.chain(self.is_cut_short.then_some(Err(BodyError::Broken))).collect();
        futures_util::stream::iter(pieces).boxed_local()
    }

    fn watch_body(&mut self, _: Watch) -> Chunks {
        let end = futures_util::stream::iter(self.end.clone()).then(|end| end);
        self.copy_body().chain(end.map(Ok)).boxed_local()
    }

    fn into_body(self: Box<Self>) -> Chunks {
        self.copy_body()
    }

    fn into_any(self: Box<Self>) -> Box<dyn Any> {
        self
    }
}
