//! How many keyless calls, and how many preflights, one address may make in a minute.
//!
//! A check in Redis costs more than the call that it guards. So an address's first calls are only
//! counted in the data centre's cache, which is free but may lose counts. Redis decides the rest,
//! and its refusal is kept in that cache, where new isolates find it.

use std::cell::RefCell;

use weir_limit::config::LimitRule;
use weir_platform::Context;
use weir_platform::address::{self, DEFAULT_IPV6_PREFIX};
use weir_platform::byte_lru::ByteLru;
use weir_platform::config::Named;
use weir_platform::http::Request;
use weir_platform::time::{MINUTE, SECOND};

use crate::app::App;

const UNCHECKED_CALLS: u64 = 20;
const CHECKED_CALLS: u64 = 100;
const ALL_CALLS: u64 = UNCHECKED_CALLS + CHECKED_CALLS;
/// No name in the config can start with an underscore.
const RULE_NAME: &str = "_keyless";
const MEMORY_BYTES: usize = 1 << 20;

#[derive(Clone, Copy)]
pub enum Purpose {
    Call,
    Preflight,
}

pub struct Allowance {
    rule: LimitRule,
    /// The calls that this isolate knows of, by purpose, address and minute.
    counts: RefCell<ByteLru<u64>>,
}

impl Allowance {
    pub fn new() -> Result<Self, String> {
        // In an outage the counts here still hold.
        let rule = format!(
            "algorithm = 'fixed-window'\nlimit = {CHECKED_CALLS}\nper = '1m'\non_outage = 'allow'"
        );
        let rule = toml::from_str(&rule).map_err(|error| error.message().to_owned())?;
        Ok(Self { rule, counts: ByteLru::new(MEMORY_BYTES).into() })
    }

    /// The error is the number of seconds to wait.
    pub async fn spend(
        &'static self,
        app: &'static App,
        cx: &Context,
        request: &Request,
        purpose: Purpose,
        cost: u64,
    ) -> Result<(), u64> {
        let now = cx.now();
        let wait = (MINUTE - now % MINUTE).div_ceil(SECOND);
        let network = address::network(address::of(request), DEFAULT_IPV6_PREFIX);
        let subject = match purpose {
            Purpose::Call => network,
            Purpose::Preflight => format!("preflight:{network}"),
        };
        let key = format!("{subject} {}", now / MINUTE);
        if self.count(&key) >= ALL_CALLS {
            return Err(wait);
        }
        let shared = app.edge.get(cx, &["allowance", &key]).await;
        let shared = shared.and_then(|bytes| Some(u64::from_le_bytes(bytes.try_into().ok()?)));
        let before = self.count(&key).max(shared.unwrap_or_default());
        self.set_count(&key, before + cost);
        if before + cost > ALL_CALLS {
            return Err(wait);
        }
        // Where the cache stores nothing, each isolate would otherwise count from zero.
        let is_counted = shared.is_some() || before == 0;
        let is_allowed = (is_counted && before + cost <= UNCHECKED_CALLS) || {
            let limit = Named { name: RULE_NAME, rule: &self.rule };
            let checks = [app.limits.new_check(limit, &subject, cost)];
            let decisions = app.limits.check(cx, &checks).await.unwrap_or_default();
            decisions.iter().all(|decision| decision.allowed)
        };
        if !is_allowed {
            self.set_count(&key, ALL_CALLS);
        }
        let (background, count) = (cx.clone(), self.count(&key).to_le_bytes());
        cx.spawn(async move {
            app.edge.put(&background, &["allowance", &key], count.into(), MINUTE).await
        });
        if is_allowed { Ok(()) } else { Err(wait) }
    }

    fn count(&self, key: &str) -> u64 {
        self.counts.borrow_mut().get(key).map_or(0, |count| *count)
    }

    fn set_count(&self, key: &str, count: u64) {
        self.counts.borrow_mut().insert(key, count, 0);
    }
}
