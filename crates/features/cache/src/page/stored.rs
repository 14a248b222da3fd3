//! A response as it is kept, in memory and in Redis.

use std::rc::Rc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::directives::{self, Directives};
use super::policy::Policy;
use super::request::PageRequest;
use crate::config::CacheRule;
use crate::sharing::Audience;
use crate::store::{self, format};
use weir_platform::config::WorkersPlan;
use weir_platform::http::{HeaderMap, HeadersExt};
use weir_platform::secrets::digest_parts;
use weir_platform::{json, origin, time};

#[derive(Serialize, Deserialize)]
pub struct Page {
    pub status: u16,
    #[serde(serialize_with = "write_lines", deserialize_with = "read_lines")]
    pub headers: HeaderMap,
    #[serde(rename = "terms")]
    pub policy: Policy,
    /// Version 0.1 stored none. [`Self::audience`] covers that case.
    pub audience: Option<Audience>,
    /// The request headers that chose it, and a digest of what they said.
    pub vary: Vec<String>,
    pub variant: String,
    /// Part of the other variants' keys. It lasts through refreshes but not through a gap, in
    /// which an unsafe method would have found nothing to purge.
    pub family: store::Id,
    pub selectors: String,
    #[serde(skip)]
    pub body: Rc<[u8]>,
}

fn write_lines<S: Serializer>(headers: &HeaderMap, out: S) -> Result<S::Ok, S::Error> {
    out.collect_seq(headers.lines())
}

fn read_lines<'de, D: Deserializer<'de>>(input: D) -> Result<HeaderMap, D::Error> {
    Vec::<(String, String)>::deserialize(input).map(HeaderMap::from_lines)
}

/// Meant for the client whose request brought the response, and for no other.
pub fn is_per_client(name: &str) -> bool {
    ["ratelimit", "x-ratelimit", "x-rate-limit"].iter().any(|start| name.starts_with(start))
        || ["set-cookie", "authentication-info", "weir-degraded"].contains(&name)
}

/// The runtime decodes these as it reads a body, and encodes them as it sends one.
pub fn is_decoded_by_runtime(headers: &HeaderMap) -> bool {
    matches!(headers.text("content-encoding"), Some("gzip" | "br"))
}

/// Cloudflare compresses for each client, so one plain copy serves them all.
fn is_stored_decoded(headers: &HeaderMap) -> bool {
    is_decoded_by_runtime(headers) && !Directives::of(headers).has("no-transform")
}

/// The request headers in the key of a response: its `Vary`, and the cache's `key_headers`.
pub fn key_headers(rule: &CacheRule, headers: &HeaderMap) -> Vec<String> {
    let is_encoded = headers.text("content-encoding").is_some() && !is_stored_decoded(headers);
    let names = headers.list("vary").chain(rule.key_headers.iter().map(String::as_str));
    names
        .map(str::to_ascii_lowercase)
        .filter(|name| is_encoded || name != "accept-encoding")
        .collect()
}

impl Page {
    pub fn new(
        request: &PageRequest,
        status: u16,
        mut headers: HeaderMap,
        (policy, audience): (Policy, Audience),
        family: store::Id,
        body: Rc<[u8]>,
    ) -> Self {
        headers.keep(|name| {
            !is_per_client(name)
                && !origin::HOP_BY_HOP.contains(&name)
                && !["age", "content-length"].contains(&name)
        });
        if headers.text("date").is_none() {
            headers.add("date", time::to_http_date(policy.born_at));
        }
        if is_stored_decoded(&headers) {
            headers.remove("content-encoding");
            if let Some(etag) = headers.text("etag").filter(|etag| etag.starts_with('"')) {
                headers.set("etag", format!("W/{etag}"));
            }
        }
        let vary = key_headers(&request.cache, &headers);
        let selectors = request.selectors(&mut directives::tags(&headers));
        Self {
            status,
            variant: request.variant(&vary),
            vary,
            family,
            selectors,
            headers,
            policy,
            audience: Some(audience),
            body,
        }
    }

    pub fn audience(&self) -> Audience {
        self.audience.unwrap_or_else(|| Directives::of(&self.headers).audience(&self.headers))
    }

    /// Its headers as a 304 updates them (RFC 9111, section 3.2).
    pub fn headers_after(&self, mut update: HeaderMap) -> HeaderMap {
        // These describe the stored bytes.
        let is_fixed = |name: &str| {
            ["content-length", "content-encoding", "content-range", "content-md5"].contains(&name)
                || (name == "etag" && self.headers.text("etag").is_some())
        };
        update.keep(|name| !is_fixed(name));
        let mut headers = self.headers.clone();
        headers.keep(|name| name != "date" && !update.contains_key(name));
        headers.extend(update);
        headers
    }

    pub fn bytes(&self) -> usize {
        // Two strings, and their two allocations.
        const LINE_BYTES: usize = 48;
        let lines = self.headers.lines().map(|(name, value)| LINE_BYTES + name.len() + value.len());
        let vary = self.vary.iter().map(|name| LINE_BYTES + name.len());
        self.body.len() + self.selectors.len() + lines.chain(vary).sum::<usize>()
    }

    /// `<digest of the JSON> <JSON>\n<body>`.
    pub fn encode(&self, plan: WorkersPlan) -> String {
        let head = json::to_string(self);
        let body = format::compress_body(&self.body, plan);
        [&digest_parts(&[head.as_bytes()]), " ", &head, "\n", &body].concat()
    }

    /// `None` if it is damaged, or may not be served.
    pub fn decode(payload: &str) -> Option<Self> {
        let (line, body) = payload.split_once('\n')?;
        let (digest, head) = line.split_once(' ')?;
        if digest != digest_parts(&[head.as_bytes()]) {
            return None;
        }
        let page: Self = serde_json::from_slice(head.as_bytes()).ok()?;
        // Version 0.1 stored these from requests with cookies too, so one may be personal.
        if page.audience.is_none() && page.audience() == Audience::AnyHeaders {
            return None;
        }
        Some(Self { body: format::decode_body(body)?, ..page })
    }
}
