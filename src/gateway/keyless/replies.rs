//! Recent replies that anyone may have, kept in the isolate and in the data centre's cache.

use std::cell::RefCell;
use std::rc::Rc;

use weir_platform::byte_lru::ByteLru;
use weir_platform::edge_cache::EdgeCache;
use weir_platform::http::{Body, HeaderMap, HeadersExt, Response};
use weir_platform::single_flight::SingleFlight;
use weir_platform::time::{Millis, SECOND};
use weir_platform::{Context, json};

const MEMORY_BYTES: usize = 4 << 20;
/// After this, a request stops waiting for another that is making the same reply.
const WAIT_FOR_OTHER: Millis = SECOND;

pub struct Replies {
    edge: &'static EdgeCache,
    memory: RefCell<ByteLru<Rc<Reply>>>,
    flights: SingleFlight<Option<Rc<Reply>>>,
}

struct Reply {
    expires_at: Millis,
    status: u16,
    headers: HeaderMap,
    body: Rc<[u8]>,
}

impl Replies {
    pub fn new(edge: &'static EdgeCache) -> Self {
        Self { edge, memory: ByteLru::new(MEMORY_BYTES).into(), flights: SingleFlight::default() }
    }

    /// The reply kept under `key`, or else the one from `make`. An `Ok` is kept for `lifetime`,
    /// and an `Err` is for this caller alone.
    pub async fn get_or_make(
        &'static self,
        cx: &Context,
        key: &str,
        lifetime: Millis,
        make: impl AsyncFnOnce() -> Result<Response, Response>,
    ) -> Response {
        let now = cx.now();
        if let Some(reply) =
            self.memory.borrow_mut().get(key).filter(|reply| now < reply.expires_at)
        {
            return reply.to_response();
        }
        if let Some(flight) = self.flights.find(key, now)
            && let Some(Some(reply)) = flight.join(cx).await
        {
            return reply.to_response();
        }
        let flight = self.flights.start(key.into(), (), cx.now() + WAIT_FOR_OTHER);
        let reply = Box::pin(self.load(cx, key, lifetime, make)).await.map(Rc::new);
        if let Ok(reply) = &reply {
            self.memory.borrow_mut().insert(key, reply.clone(), reply.body.len());
        }
        self.flights.end(&flight, &reply.as_ref().ok().cloned());
        reply.map_or_else(|response| response, |reply| reply.to_response())
    }

    async fn load(
        &'static self,
        cx: &Context,
        key: &str,
        lifetime: Millis,
        make: impl AsyncFnOnce() -> Result<Response, Response>,
    ) -> Result<Reply, Response> {
        let shared =
            self.edge.get(cx, &["reply", key]).await.and_then(|bytes| Reply::decode(&bytes));
        if let Some(reply) = shared.filter(|reply| cx.now() < reply.expires_at) {
            return Ok(reply);
        }
        let Response { status, headers, body } = make().await?;
        let body = match body {
            Body::Text(text) => text.into_bytes().into(),
            Body::Bytes(bytes) => bytes,
            body => return Err(Response { status, headers, body }),
        };
        let reply = Reply { expires_at: cx.now() + lifetime, status, headers, body };
        let (background, key, bytes) = (cx.clone(), key.to_owned(), reply.encode());
        cx.spawn(
            async move { self.edge.put(&background, &["reply", &key], bytes, lifetime).await },
        );
        Ok(reply)
    }
}

impl Reply {
    fn to_response(&self) -> Response {
        Response {
            status: self.status,
            headers: self.headers.clone(),
            body: Body::Bytes(self.body.clone()),
        }
    }

    /// A line of JSON, and then the body.
    fn encode(&self) -> Vec<u8> {
        let head = (self.expires_at, self.status, Vec::from_iter(self.headers.lines()));
        [json::to_string(&head).as_bytes(), b"\n", &self.body].concat()
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let mut pieces = bytes.splitn(2, |byte| *byte == b'\n');
        let (expires_at, status, lines): (_, _, Vec<(String, String)>) =
            serde_json::from_slice(pieces.next()?).ok()?;
        Some(Self {
            expires_at,
            status,
            headers: HeaderMap::from_lines(lines),
            body: pieces.next()?.into(),
        })
    }
}
