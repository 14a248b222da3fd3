//! Everything around the isolates: time, Redis, SQL and the origin.

use std::cell::{Cell, LazyCell, RefCell, RefMut};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use serde_json::Value;
use weir::app::App;
use weir_platform::time::Millis;

use super::clock::Clock;
use super::redis::Server;
use super::subscription::Subscribers;
use super::{Answer, Isolate, Sent, sqlite};

pub const API_KEY: &str = "api-key-0123456789";
pub const ADMIN_KEY: &str = "admin-key-0123456789";
pub(super) const STATE_URL: &str = "https://state.redis.test";
pub(super) const CACHE_URL: &str = "https://cache.redis.test";

/// 2030-01-01T00:00:00Z.
pub const START: Millis = 1_893_456_000_000;

/// What happens to one Redis trip or SQL batch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    None,
    /// Fails at once, without running.
    Fail,
    /// Runs, then fails.
    LoseReply,
    /// Neither runs nor answers.
    Hang,
    /// Lets time pass before it runs, and again before it answers.
    Delay {
        before: Millis,
        after: Millis,
    },
    /// The isolate is killed before it runs.
    DieBefore,
    /// The isolate is killed once it has run.
    DieAfter,
    /// Redis's front sends this status and body instead.
    Reply(u16, &'static str),
}

type Hook = RefCell<Box<dyn FnMut(&str) -> Fault>>;
type Origin = Box<dyn FnMut(&Sent) -> Option<Answer>>;

/// The Cache API: each URL's value and when it expires.
type EdgeEntries = HashMap<String, (Vec<u8>, Millis)>;

pub struct Shared {
    pub clock: Clock,
    servers: [LazyCell<RefCell<Server>>; 2],
    pub database: rusqlite::Connection,
    pub redis_fault: Hook,
    pub cache_redis_fault: Hook,
    pub sql_fault: Hook,
    origin: RefCell<Origin>,
    origin_calls: RefCell<Vec<Sent>>,
    /// `None` stores nothing.
    pub edge: RefCell<Option<EdgeEntries>>,
    pub known_scripts: RefCell<HashSet<String>>,
    pub subscribers: Subscribers,
    pub trips: Cell<u64>,
    pub queries: Cell<u64>,
    pub random: RefCell<fastrand::Rng>,
    pub log: RefCell<Vec<String>>,
}

impl Shared {
    pub fn server(&self, is_cache: bool) -> RefMut<'_, Server> {
        self.servers[usize::from(is_cache)].borrow_mut()
    }

    pub fn ask_origin(&self, sent: Sent) -> Option<Answer> {
        let answer = self.origin.borrow_mut()(&sent);
        self.origin_calls.borrow_mut().push(sent);
        answer
    }

    pub async fn sleep(&self, span: Millis) {
        if span > 0 {
            self.clock.wait(span).1.await;
        }
    }
}

pub struct World {
    shared: Rc<Shared>,
    config: String,
    bindings: Vec<(&'static str, String)>,
}

impl World {
    pub fn new(config: &str) -> Self {
        let no_fault = || -> Hook { RefCell::new(Box::new(|_| Fault::None)) };
        let start: fn() -> RefCell<Server> = || RefCell::new(Server::start());
        let shared = Shared {
            clock: Clock::new(START),
            servers: [LazyCell::new(start), LazyCell::new(start)],
            database: sqlite::migrated(),
            redis_fault: no_fault(),
            cache_redis_fault: no_fault(),
            sql_fault: no_fault(),
            origin: RefCell::new(Box::new(|_| Some(Answer::new(200, "page")))),
            origin_calls: RefCell::default(),
            edge: Some(HashMap::new()).into(),
            known_scripts: RefCell::default(),
            subscribers: Subscribers::default(),
            trips: Cell::default(),
            queries: Cell::default(),
            random: fastrand::Rng::with_seed(1).into(),
            log: RefCell::default(),
        };
        Self { shared: Rc::new(shared), config: config.into(), bindings: Vec::new() }
            .bind("UPSTASH_REDIS_REST_URL", STATE_URL)
            .bind("UPSTASH_REDIS_REST_TOKEN", "redis-token")
            .bind("WEIR_API_KEY", API_KEY)
            .bind("WEIR_ADMIN_KEY", ADMIN_KEY)
            .bind("WEIR_SECRET", "secret-0123456789-0123456789-0123456789")
    }

    /// Sets a binding for the isolates made from now on. An empty value unsets it.
    pub fn bind(mut self, name: &'static str, value: &str) -> Self {
        self.bindings.insert(0, (name, value.into()));
        self
    }

    pub fn with_cache_redis(self) -> Self {
        self.bind("CACHE_REDIS_REST_URL", CACHE_URL).bind("CACHE_REDIS_REST_TOKEN", "cache-token")
    }

    pub fn isolate(&self) -> Isolate {
        self.isolate_with(&self.config)
    }

    pub fn isolates(&self, count: usize) -> Vec<Isolate> {
        (0..count).map(|_| self.isolate()).collect()
    }

    /// An isolate of a deployment with another config.
    pub fn isolate_with(&self, config: &str) -> Isolate {
        let binding = |name: &str| {
            self.bindings.iter().find(|(held, _)| *held == name).map(|(_, value)| value.clone())
        };
        let app = App::new(config, &binding, false).unwrap_or_else(|error| panic!("{error}"));
        Isolate::new(self.shared.clone(), app)
    }

    /// Empties the Cache API, as if what follows happened in another data centre.
    pub fn clear_edge_cache(&self) {
        self.shared.edge.borrow_mut().iter_mut().for_each(HashMap::clear);
    }

    /// Makes the Cache API store nothing from now on.
    pub fn disable_edge_cache(&self) {
        self.shared.edge.take();
    }

    pub fn now(&self) -> Millis {
        self.shared.clock.now()
    }

    /// Moves the clock on, running all that falls due. Redis's own expiry does not move.
    pub fn advance(&self, span: Millis) {
        self.shared.clock.run_until(self.now() + span, || false);
    }

    pub fn advance_to(&self, time: Millis) {
        self.advance(time.saturating_sub(self.now()));
    }

    /// Shortens every key's life in the first Redis, as if `span` had passed there.
    pub fn age_keys(&self, span: Millis) {
        let script = "for _, key in ipairs(redis.call('KEYS', '*')) do
            local left = redis.call('PTTL', key)
            if left >= 0 then redis.call('PEXPIRE', key, string.format('%.0f', left - ARGV[1])) end
        end";
        self.redis(&["EVAL", script, "0", &span.to_string()]);
    }

    /// Decides each trip's fate from its body. That of a subscription is `SUBSCRIBE`.
    pub fn on_redis(&self, fault: impl FnMut(&str) -> Fault + 'static) {
        *self.shared.redis_fault.borrow_mut() = Box::new(fault);
    }

    pub fn on_cache_redis(&self, fault: impl FnMut(&str) -> Fault + 'static) {
        *self.shared.cache_redis_fault.borrow_mut() = Box::new(fault);
    }

    /// Decides each batch's fate from its SQL.
    pub fn on_sql(&self, fault: impl FnMut(&str) -> Fault + 'static) {
        *self.shared.sql_fault.borrow_mut() = Box::new(fault);
    }

    pub fn fail_redis(&self, fault: Fault) {
        self.on_redis(move |_| fault);
    }

    pub fn fail_next_trip(&self, mut fault: Fault) {
        self.on_redis(move |_| std::mem::replace(&mut fault, Fault::None));
    }

    pub fn fail_sql(&self, fault: Fault) {
        self.on_sql(move |_| fault);
    }

    /// Makes the first Redis refuse Upstash's key-locking flag, as stock Redis does.
    pub fn refuse_key_locking(&self) {
        self.shared.server(false).takes_key_locking = false;
    }

    /// The first Redis, for the faults that only it can give: a stopped script, or a full database.
    pub fn server(&self) -> RefMut<'_, Server> {
        self.shared.server(false)
    }

    /// Breaks the connection of every subscription.
    pub fn close_subscriptions(&self) {
        self.shared.subscribers.close_all();
    }

    /// Answers every fetch. `None` is a server that cannot be reached.
    pub fn on_origin(&self, answer: impl FnMut(&Sent) -> Option<Answer> + 'static) {
        *self.shared.origin.borrow_mut() = Box::new(answer);
    }

    pub fn origin_calls(&self) -> Vec<Sent> {
        self.shared.origin_calls.borrow().clone()
    }

    #[track_caller]
    pub fn redis(&self, command: &[&str]) -> Value {
        self.shared.server(false).command(command).unwrap()
    }

    #[track_caller]
    pub fn cache_redis(&self, command: &[&str]) -> Value {
        self.shared.server(true).command(command).unwrap()
    }

    pub fn keys(&self, pattern: &str) -> Vec<String> {
        serde_json::from_value(self.redis(&["KEYS", pattern])).unwrap()
    }

    /// The rows, as a JSON array of objects.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> Value {
        serde_json::from_str(&sqlite::run(&self.shared.database, sql, &[]).unwrap().json).unwrap()
    }

    pub fn trips(&self) -> u64 {
        self.shared.trips.get()
    }

    pub fn queries(&self) -> u64 {
        self.shared.queries.get()
    }

    /// On the first Redis. The test's own commands count too.
    pub fn billed_commands(&self) -> u64 {
        self.shared.server(false).billed_commands()
    }

    pub fn log(&self) -> String {
        self.shared.log.borrow().join("\n")
    }
}

// Waiting tasks keep the shared state alive, so the servers are stopped from here.
impl Drop for World {
    fn drop(&mut self) {
        for server in self.shared.servers.iter().filter_map(LazyCell::get) {
            server.borrow_mut().stop();
        }
    }
}
