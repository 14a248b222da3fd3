//! A response as it is kept, in memory and in Redis.

use std::rc::Rc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::directives::{self, Directives};
use super::terms::Terms;
use super::visit::Visit;
use crate::store;
use weir_platform::http::{HeaderMap, HeadersExt};
use weir_platform::secrets::digest_parts;
use weir_platform::{json, origin, time};

#[derive(Serialize, Deserialize)]
pub struct Page {
    pub status: u16,
    #[serde(serialize_with = "write_lines", deserialize_with = "read_lines")]
    pub headers: HeaderMap,
    pub terms: Terms,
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

impl Page {
    pub fn new(
        visit: &Visit,
        status: u16,
        mut headers: HeaderMap,
        terms: Terms,
        family: store::Id,
        body: Rc<[u8]>,
    ) -> Self {
        headers.keep(|name| {
            !is_per_client(name)
                && !origin::HOP_BY_HOP.contains(&name)
                && !["age", "content-length"].contains(&name)
        });
        if headers.text("date").is_none() {
            headers.add("date", time::to_http_date(terms.born_at));
        }
        // Cloudflare compresses for each client, so one plain copy serves them all.
        if is_decoded_by_runtime(&headers) && !Directives::of(&headers).has("no-transform") {
            headers.remove("content-encoding");
            if let Some(etag) = headers.text("etag").filter(|etag| etag.starts_with('"')) {
                headers.set("etag", format!("W/{etag}"));
            }
        }
        let is_encoded = headers.text("content-encoding").is_some();
        let vary = headers.list("vary").map(str::to_ascii_lowercase);
        let vary: Vec<_> = vary.filter(|name| is_encoded || name != "accept-encoding").collect();
        let selectors = visit.selectors(&mut directives::tags(&headers));
        Self {
            status,
            variant: visit.variant(&vary),
            vary,
            family,
            selectors,
            headers,
            terms,
            body,
        }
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
    pub fn encode(&self) -> String {
        let head = json::to_string(self);
        let mut payload = format!("{} {head}\n", digest_parts(&[head.as_bytes()]));
        store::encode_body(&self.body, &mut payload);
        payload
    }

    /// The digest keeps a damaged header from reaching the runtime, which would throw.
    pub fn decode(payload: &str) -> Option<Self> {
        let (line, body) = payload.split_once('\n')?;
        let (digest, head) = line.split_once(' ')?;
        if digest != digest_parts(&[head.as_bytes()]) {
            return None;
        }
        let page = serde_json::from_slice(head.as_bytes()).ok()?;
        Some(Self { body: store::decode_body(body)?, ..page })
    }
}
