//! Requests and responses, free of the runtime's types.

mod headers;
mod request;
mod response;
mod url;

pub use ::http::{HeaderMap, Uri};
pub use headers::{HeaderEdits, HeadersExt, bearer_token, cookies, is_token, list, matches_etag};
pub use request::{BodyError, Forward, Incoming, Outgoing, Request};
pub use response::{Body, Chunks, Response, Upstream, Watch, guess_media_type, read_all};
pub use url::{base_url, below, parse_url};
