//! Limits by a verified token. tests/worker/limit.test.ts has real RSA and elliptic-curve keys.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use weir_platform::time::{DAY, MINUTE, SECOND};

use crate::support::{Answer, Isolate, START, Sent, World};
use crate::{admitted, limited, remaining};

const SECRET: &str = "jwt-secret-0123456789";
const BY_TOKEN: &str = "by = 'jwt:sub', plan = 'jwt:app.plan'";

fn token(header: Value, claims: Value, sign: impl Fn(&str) -> Vec<u8>) -> Sent {
    let message = [header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let signature = URL_SAFE_NO_PAD.encode(sign(&message));
    Sent::get("/").header("authorization", &format!("bearer {message}.{signature}"))
}

fn hs256(secret: &str, header: Value, claims: Value) -> Sent {
    let hmac = Hmac::<sha2::Sha256>::new_from_slice(secret.as_bytes()).unwrap();
    token(header, claims, |message| {
        hmac.clone().chain_update(message).finalize().into_bytes().to_vec()
    })
}

fn is_believed(isolate: &Isolate, sent: Sent) -> bool {
    isolate.send(sent).header("ratelimit-policy").unwrap().contains("q=7")
}

#[test]
fn a_tokens_subject_and_plan_follow_it_from_address_to_address() {
    let world = World::new(&limited(BY_TOKEN)).bind("WEIR_JWT_SECRET", SECRET);
    let isolate = world.isolate();
    let of = |claims: Value| {
        admitted(&isolate, |_| hs256(SECRET, json!({ "alg": "HS256" }), claims.clone()))
    };
    assert_eq!(of(json!({ "sub": "ann", "app": { "plan": "pro" } })), 7);
    assert_eq!(of(json!({ "sub": 17, "app.plan": "Pro" })), 7);
    assert_eq!(of(json!({ "sub": "bob", "app": { "plan": "unheard of" } })), 3);
    assert_eq!(remaining(&isolate, "bob"), 0);
}

#[test]
fn any_doubt_about_a_token_leaves_the_address_and_the_base_plan() {
    let config = limited(BY_TOKEN) + "jwt = { issuer = 'us', audience = 'api' }";
    let world = World::new(&config).bind("WEIR_JWT_SECRET", SECRET);
    let (isolate, now) = (world.isolate(), START / SECOND);
    let good = json!({ "sub": "ann", "app.plan": "pro", "iss": "us", "aud": ["web", "api"], "exp": now + 60, "nbf": now + 2 });
    let with = |name: &str, value: Value| {
        let mut claims = good.clone();
        claims[name] = value;
        hs256(SECRET, json!({ "alg": "HS256" }), claims)
    };
    assert!(
        is_believed(&isolate, with("aud", json!("api")))
            && is_believed(&isolate, with("x", json!(1)))
    );
    let doubtful = [
        with("exp", json!(now)),
        with("exp", json!("never")),
        with("nbf", json!(now + 60)),
        with("iss", json!("them")),
        with("aud", json!(["web"])),
        with("aud", Value::Null),
        with("sub", json!({})),
        hs256("another secret", json!({ "alg": "HS256" }), good.clone()),
        hs256(SECRET, json!({ "alg": "RS256" }), good.clone()),
        hs256(SECRET, json!({ "alg": "HS256", "crit": ["b64"] }), good.clone()),
        token(json!({ "alg": "none" }), good.clone(), |_| Vec::new()),
        token(json!({ "alg": "HS256" }), good.clone(), |_| Vec::new()),
        Sent::get("/").header("authorization", "Bearer ..."),
        Sent::get("/"),
    ];
    for (n, sent) in doubtful.into_iter().enumerate() {
        let address = format!("192.0.2.{n}");
        assert!(!is_believed(&isolate, sent.ip(&address)), "case {n}");
        assert_eq!(remaining(&isolate, &address), 2, "case {n}");
    }
}

fn with_keys() -> World {
    let world = World::new(&(limited(BY_TOKEN) + "jwt.jwks_url = 'https://issuer.test/keys'"));
    publish(&world, Some("first"));
    world
}

fn publish(world: &World, name: Option<&'static str>) {
    world.on_origin(move |sent| match sent.url.contains("issuer.test") {
        true => {
            let keys = json!({ "keys": [{ "kty": "OKP" }, { "kty": "RSA", "kid": name?, "n": name?, "e": "AQAB" }] });
            Some(Answer::new(200, keys.to_string()).after(50))
        }
        false => Some(Answer::new(200, "page")),
    });
}

fn pro() -> Value {
    json!({ "sub": "ann", "app.plan": "pro" })
}

fn signed_by(name: &str) -> Sent {
    token(json!({ "alg": "RS256", "kid": name }), pro(), |_| name.into())
}

fn fetches(world: &World) -> usize {
    world.origin_calls().iter().filter(|sent| sent.url.contains("issuer.test")).count()
}

#[test]
fn a_published_key_serves_only_its_own_algorithm() {
    let world = with_keys();
    let isolate = world.isolate();
    assert!(is_believed(&isolate, token(json!({ "alg": "RS256" }), pro(), |_| "first".into())));
    assert!(!is_believed(&isolate, token(json!({ "alg": "ES256" }), pro(), |_| "first".into())));
    for secret in ["first", ""] {
        assert!(!is_believed(
            &isolate,
            hs256(secret, json!({ "alg": "HS256", "kid": "first" }), pro())
        ));
    }
}

#[test]
fn keys_are_fetched_once_for_a_data_centre_and_unknown_ones_cause_no_flood() {
    let world = with_keys();
    let isolate = world.isolate();
    for pending in [(); 5].map(|()| isolate.start(signed_by("first"))) {
        assert!(pending.wait().header("ratelimit-policy").unwrap().contains("q=7"));
    }
    for n in 0..30 {
        assert!(is_believed(&world.isolate(), signed_by("first")));
        assert!(!is_believed(&world.isolate(), signed_by(&format!("unknown {n}"))));
    }
    assert_eq!(fetches(&world), 1);

    publish(&world, Some("second"));
    world.advance(10 * SECOND);
    assert!(
        is_believed(&isolate, signed_by("second")) && !is_believed(&isolate, signed_by("first"))
    );
    assert_eq!(fetches(&world), 2);
}

#[test]
fn old_keys_serve_for_a_day_while_the_issuer_is_down() {
    let world = with_keys();
    let isolate = world.isolate();
    assert!(is_believed(&isolate, signed_by("first")));
    publish(&world, None);
    world.advance(11 * MINUTE);
    assert!((0..10).all(|_| is_believed(&world.isolate(), signed_by("first"))));
    assert_eq!(fetches(&world), 2);
    assert!(world.log().contains("jwks_url could not be reached"));
    world.advance(DAY);
    assert!(!is_believed(&isolate, signed_by("first")));
}

#[test]
fn a_missing_secret_is_reported() {
    let world = World::new(&limited(BY_TOKEN));
    let isolate = world.isolate();
    assert!(!is_believed(&isolate, hs256("", json!({ "alg": "HS256" }), pro())));
    assert!(world.log().contains("jwt_not_set_up"));
    assert!(isolate.api("GET", "/status", Value::Null).text().contains("WEIR_JWT_SECRET"));
}
