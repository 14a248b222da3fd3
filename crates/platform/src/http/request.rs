use std::cell::OnceCell;
use std::rc::Rc;

use http::HeaderMap;

use super::HeaderEdits;
use crate::host::{Fetched, Task};
use crate::path::split_target;
use crate::time::Millis;

/// The runtime's side of a request. Everything is read on demand, because copying it all into
/// Wasm costs more than most requests do.
pub trait Incoming {
    /// `name` must be a valid header name.
    fn header(&self, name: &str) -> Option<String>;

    fn headers(&self) -> HeaderMap;

    /// In lower case, joined by commas. Much cheaper than [`Self::headers`].
    fn header_names(&self) -> String {
        self.headers().keys().map(|name| name.as_str()).collect::<Vec<_>>().join(",")
    }

    /// Takes the body, which can then not be forwarded.
    fn read(&self, max_bytes: usize) -> Task<Result<Vec<u8>, BodyError>>;

    /// A copy of the body, which leaves it to be forwarded.
    fn peek(&self, max_bytes: usize) -> Task<Result<Vec<u8>, BodyError>>;

    /// Sends this request on to the origin at `url`, streaming its body and following no redirect.
    fn forward(&self, url: &str, how: Forward) -> Task<Fetched>;

    /// Ends when the client hangs up.
    fn departure(&self) -> Task;

    /// The two-letter code of the country where Cloudflare places the client.
    fn country(&self) -> Option<String>;

    /// Whether Cloudflare knows the client to be a crawler, a monitor or the like.
    fn is_verified_bot(&self) -> bool;
}

#[derive(Default)]
pub struct Forward {
    pub edits: HeaderEdits,
    /// Covers the wait for the response's headers.
    pub timeout: Option<Millis>,
    /// Skips Cloudflare's own cache, which knows nothing of Weir's purges.
    pub skips_cdn_cache: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum BodyError {
    TooLarge,
    /// The sender stopped before the end.
    Broken,
}

/// A client's request. Cheap to clone, but never to be handed to another request.
#[derive(Clone)]
pub struct Request(Rc<Parts>);

// Not `http::Uri`, which refuses some targets that the runtime passes on and origins accept.
struct Parts {
    method: String,
    url: String,
    path_start: usize,
    source: Box<dyn Incoming>,
    header_names: OnceCell<String>,
}

impl Request {
    /// `url` is absolute, as the runtime gives it.
    pub fn new(method: String, url: String, source: Box<dyn Incoming>) -> Self {
        let path_start = url.match_indices(['/', '?']).nth(2).map_or(url.len(), |(at, _)| at);
        Self(Rc::new(Parts { method, url, path_start, source, header_names: OnceCell::new() }))
    }

    pub fn method(&self) -> &str {
        &self.0.method
    }

    pub fn url(&self) -> &str {
        &self.0.url
    }

    /// The scheme and the host, as in `https://example.com`.
    pub fn site(&self) -> &str {
        self.0.url.get(..self.0.path_start).unwrap_or_default()
    }

    pub fn scheme(&self) -> &str {
        self.site().split(':').next().unwrap_or_default()
    }

    /// With the port, if the URL has one.
    pub fn host(&self) -> &str {
        self.site().rsplit('/').next().unwrap_or_default()
    }

    /// Without the port.
    pub fn host_name(&self) -> &str {
        let host = self.host();
        host.rsplit_once(':').filter(|_| !host.ends_with(']')).map_or(host, |(name, _)| name)
    }

    pub fn path_and_query(&self) -> &str {
        self.0.url.get(self.0.path_start..).unwrap_or_default()
    }

    pub fn path(&self) -> &str {
        split_target(self.path_and_query()).0
    }

    pub fn query(&self) -> &str {
        split_target(self.path_and_query()).1
    }

    pub fn is_on_loopback(&self) -> bool {
        matches!(self.host_name(), "localhost" | "127.0.0.1" | "[::1]")
    }

    pub fn header(&self, name: &str) -> Option<String> {
        self.0.source.header(name)
    }

    /// [`Incoming::header_names`], which is asked only once.
    pub fn header_names(&self) -> &str {
        self.0.header_names.get_or_init(|| self.0.source.header_names())
    }

    pub fn source(&self) -> &dyn Incoming {
        &*self.0.source
    }
}

/// A request that Weir makes on its own account.
#[derive(Default)]
pub struct Outgoing {
    pub method: &'static str,
    pub url: String,
    pub headers: HeaderMap,
    pub body: Option<Vec<u8>>,
    /// Covers the wait for the response's headers.
    pub timeout: Millis,
    /// Sends it through the origin's service binding, if there is one.
    pub is_to_origin: bool,
}
