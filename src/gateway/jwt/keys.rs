//! The issuer's public keys, kept in the isolate and in the data centre's cache.

use std::cell::RefCell;
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use weir_platform::edge_cache::EdgeCache;
use weir_platform::host::PublicKey;
use weir_platform::http::{HeaderMap, HeadersExt, Outgoing, read_all};
use weir_platform::origin::Origin;
use weir_platform::single_flight::SingleFlight;
use weir_platform::time::{DAY, MINUTE, Millis, SECOND};
use weir_platform::{Context, json};

use super::Header;

const FRESH_FOR: Millis = 10 * MINUTE;
/// How long the last keys serve while the issuer cannot be reached.
const KEEP_FOR: Millis = DAY;
/// Anyone can send a token that names an unknown key, so fetches are at least this far apart.
const FETCH_PAUSE: Millis = 10 * SECOND;
const FETCH_TIMEOUT: Millis = 3 * SECOND;
const MAX_BYTES: usize = 256 << 10;
/// For a token that does not name its key.
const MAX_KEYS_TRIED: usize = 4;

pub struct KeySource {
    url: &'static str,
    origin: &'static Origin,
    edge: &'static EdgeCache,
    known: RefCell<Rc<KeySet>>,
    refreshes: SingleFlight<()>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct KeySet {
    keys: Vec<Jwk>,
    fetched_at: Millis,
    /// The last fetch, whether or not it worked.
    tried_at: Millis,
}

#[derive(Deserialize)]
struct Published {
    keys: Vec<Jwk>,
}

/// RFC 7517. A member that is missing is empty.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Jwk {
    kid: String,
    kty: String,
    alg: String,
    r#use: String,
    crv: String,
    n: String,
    e: String,
    x: String,
    y: String,
}

impl KeySource {
    pub fn new(url: &'static str, origin: &'static Origin, edge: &'static EdgeCache) -> Self {
        Self { url, origin, edge, known: RefCell::default(), refreshes: SingleFlight::default() }
    }

    pub async fn verify(
        &self,
        cx: &Context,
        header: &Header,
        message: &str,
        signature: &[u8],
    ) -> bool {
        if self.known().needs_refresh(header, cx.now()) {
            Box::pin(self.refresh_once(cx, header)).await;
        }
        for key in self.known().keys_for(header, cx.now()) {
            if cx.host().verify_signature(&key, message.as_bytes(), signature).await {
                return true;
            }
        }
        false
    }

    fn known(&self) -> Rc<KeySet> {
        self.known.borrow().clone()
    }

    async fn refresh_once(&self, cx: &Context, header: &Header) {
        let Some(flight) = self.refreshes.find("", cx.now()) else {
            let flight = self.refreshes.start(String::new(), (), cx.now() + FETCH_TIMEOUT);
            self.refresh(cx, header).await;
            return self.refreshes.end(&flight, &());
        };
        // Keys that are merely old serve until the refresh is done.
        if self.known().keys_for(header, cx.now()).is_empty() {
            flight.join(cx).await;
        }
    }

    async fn refresh(&self, cx: &Context, header: &Header) {
        let edge_key = ["jwks", self.url];
        let shared = self.edge.get(cx, &edge_key).await;
        let shared = shared.and_then(|bytes| serde_json::from_slice::<KeySet>(&bytes).ok());
        if let Some(shared) = shared {
            let known = self.known();
            let tried_at = shared.tried_at.max(known.tried_at);
            let newer =
                if shared.fetched_at > known.fetched_at { shared } else { (*known).clone() };
            self.known.replace(Rc::new(KeySet { tried_at, ..newer }));
        }
        let now = cx.now();
        if !self.known().needs_refresh(header, now) {
            return;
        }
        let fetched = cx.within(FETCH_TIMEOUT, self.fetch(cx)).await;
        let set = match fetched.unwrap_or(Err("did not answer in time".into())) {
            Ok(keys) => KeySet { keys, fetched_at: now, tried_at: now },
            Err(cause) => {
                cx.warn("jwks_failed", format_args!("jwks_url {cause}"));
                KeySet { tried_at: cx.now(), ..(*self.known()).clone() }
            }
        };
        let text = json::to_string(&set);
        self.known.replace(Rc::new(set));
        self.edge.put(cx, &edge_key, text.into(), KEEP_FOR).await;
    }

    async fn fetch(&self, cx: &Context) -> Result<Vec<Jwk>, String> {
        let request = Outgoing {
            method: "GET",
            url: self.url.into(),
            headers: HeaderMap::from_lines([
                ("accept", "application/json"),
                ("user-agent", "weir"),
            ]),
            timeout: FETCH_TIMEOUT,
            ..Outgoing::default()
        };
        let response = self.origin.fetch(cx, request).await.map_err(|error| error.to_string())?;
        if response.status() != 200 {
            return Err(format!("answered {}", response.status()));
        }
        let body = read_all(response.into_body(), MAX_BYTES).await.unwrap_or_default();
        let published = serde_json::from_slice::<Published>(&body);
        Ok(published.map_err(|_| "did not give a JSON Web Key Set of up to 256 KB")?.keys)
    }
}

impl KeySet {
    fn needs_refresh(&self, header: &Header, now: Millis) -> bool {
        now >= self.tried_at + FETCH_PAUSE
            && (now >= self.fetched_at + FRESH_FOR || self.keys_for(header, now).is_empty())
    }

    fn keys_for(&self, header: &Header, now: Millis) -> Vec<PublicKey<'_>> {
        let kept = self.keys.iter().filter(|_| now < self.fetched_at + KEEP_FOR);
        let named = kept.filter(|key| header.kid.as_ref().is_none_or(|kid| *kid == key.kid));
        named.filter_map(|key| key.for_algorithm(&header.alg)).take(MAX_KEYS_TRIED).collect()
    }
}

impl Jwk {
    fn for_algorithm(&self, algorithm: &str) -> Option<PublicKey<'_>> {
        let key = match (algorithm, &*self.kty, &*self.crv) {
            ("RS256", "RSA", _) => PublicKey::Rs256 { n: &self.n, e: &self.e },
            ("ES256", "EC", "P-256") => PublicKey::Es256 { x: &self.x, y: &self.y },
            _ => return None,
        };
        let allows = |member: &str, wanted: &str| member.is_empty() || member == wanted;
        (allows(&self.alg, algorithm) && allows(&self.r#use, "sig")).then_some(key)
    }
}
