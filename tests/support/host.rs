//! One invocation's [`Host`], which also enforces the Workers plan's limits.

use std::cell::Cell;
use std::future::{pending, ready};
use std::rc::Rc;

use futures_util::future::{Either, select};
use weir_platform::host::{
    FetchError, Fetched, Host, PublicKey, RestCall, RestReply, Signal, Task,
};
use weir_platform::http::{BodyError, Forward, HeaderMap, Incoming, Outgoing, Upstream};
use weir_platform::sql::{Rows, SqlError, Statement};
use weir_platform::time::Millis;

use super::world::{CACHE_URL, STATE_URL, Shared};
use super::{Answer, Fault, Headers, Isolate, Sent, message, sqlite};

#[derive(Clone)]
pub struct TestHost {
    isolate: Isolate,
    subrequests: Rc<Cell<u32>>,
    queries: Rc<Cell<u32>>,
}

impl TestHost {
    pub fn new(isolate: Isolate) -> Self {
        Self { isolate, subrequests: Rc::default(), queries: Rc::default() }
    }

    fn spend_subrequest(&self) {
        self.subrequests.update(|count| count + 1);
        let allowed = self.isolate.app.config.workers_plan.subrequests();
        assert!(self.subrequests.get() <= allowed, "over {allowed} subrequests in one invocation");
    }

    /// Runs one Redis or SQL step under `fault`. `None` is a failure.
    fn step<T: 'static>(&self, fault: Fault, run: impl FnOnce() -> T + 'static) -> Task<Option<T>> {
        let isolate = self.isolate.clone();
        // Its own task: what was sent takes effect even if the sender stops waiting.
        let (sender, receiver) = futures_channel::oneshot::channel();
        self.isolate.world.clock.spawn(async move {
            let (before, after) = match fault {
                Fault::Delay { before, after } => (before, after),
                _ => (0, 0),
            };
            isolate.world.sleep(before).await;
            let is_run = matches!(
                fault,
                Fault::None | Fault::Delay { .. } | Fault::LoseReply | Fault::DieAfter
            );
            let result = is_run.then(run).filter(|_| fault != Fault::LoseReply);
            isolate.world.sleep(after).await;
            match fault {
                Fault::DieBefore | Fault::DieAfter => isolate.kill(),
                Fault::Hang => pending().await,
                _ => drop(sender.send(result)),
            }
        });
        Box::pin(async { receiver.await.ok().flatten() })
    }

    fn within<T: 'static>(
        &self,
        timeout: Millis,
        work: Task<Option<T>>,
    ) -> Task<Result<T, FetchError>> {
        let deadline = self.wait(timeout).1;
        Box::pin(async move {
            match select(work, deadline).await {
                Either::Left((value, _)) => value.ok_or(FetchError::Unreachable),
                Either::Right(_) => Err(FetchError::TimedOut),
            }
        })
    }

    fn subscribe(&self, channel: &str, timeout: Millis) -> Task<Fetched> {
        self.spend_subrequest();
        let channel =
            percent_encoding::percent_decode_str(channel).decode_utf8_lossy().into_owned();
        let world = self.isolate.world.clone();
        let fault = world.redis_fault.borrow_mut()("SUBSCRIBE");
        if let Fault::Reply(status, body) = fault {
            return Box::pin(ready(Ok(Box::new(Answer::new(status, body)) as Box<dyn Upstream>)));
        }
        let add = move || world.subscribers.add(&mut world.server(false), &channel);
        self.within(timeout, self.step(fault, add))
    }

    fn call_origin(&self, sent: Sent, timeout: Millis) -> Task<Fetched> {
        self.spend_subrequest();
        let world = self.isolate.world.clone();
        let answer = world.ask_origin(sent);
        let answered = async move {
            let answer = answer?;
            world.sleep(answer.delay).await;
            Some(Box::new(answer) as Box<dyn Upstream>)
        };
        self.within(timeout, Box::pin(answered))
    }
}

impl Host for TestHost {
    fn now(&self) -> Millis {
        self.isolate.now()
    }

    fn random(&self) -> u64 {
        self.isolate.world.random.borrow_mut().u64(..)
    }

    fn log(&self, line: &str) {
        self.isolate.world.log.borrow_mut().push(line.into());
    }

    fn wait(&self, timeout: Millis) -> (Signal, Task) {
        self.isolate.world.clock.wait(timeout)
    }

    fn spawn(&self, work: Task) {
        self.isolate.spawn(work);
    }

    fn post_redis(&self, call: RestCall) -> Task<Result<RestReply, FetchError>> {
        self.spend_subrequest();
        assert!(call.body.len() <= 10_000_000, "Upstash takes requests of 10 MB");
        let world = self.isolate.world.clone();
        let is_cache = call.url.starts_with(CACHE_URL);
        world.trips.update(|count| count + 1);
        let hook = if is_cache { &world.cache_redis_fault } else { &world.redis_fault };
        let fault = hook.borrow_mut()(&String::from_utf8_lossy(&call.body));
        if let Fault::Reply(status, body) = fault {
            let reply = RestReply { status, sync_token: None, body: body.into() };
            return Box::pin(async { Ok(reply) });
        }
        let redis =
            self.isolate.app.cache_redis.filter(|_| is_cache).unwrap_or(self.isolate.app.redis);
        let run = move || {
            let body =
                world.server(is_cache).pipeline(&with_new_scripts(&world, redis, &call.body));
            world.subscribers.deliver();
            RestReply { status: 200, sync_token: None, body }
        };
        self.within(call.timeout, self.step(fault, run))
    }

    fn sql(&self, statements: Vec<Statement>) -> Task<Result<Vec<Rows>, SqlError>> {
        self.queries.update(|count| count + 1);
        let allowed = self.isolate.app.config.workers_plan.queries();
        assert!(self.queries.get() <= allowed, "over {allowed} D1 queries in one invocation");
        let world = self.isolate.world.clone();
        world.queries.update(|count| count + 1);
        let text: Vec<_> = statements.iter().map(|statement| statement.sql).collect();
        let fault = world.sql_fault.borrow_mut()(&text.join(";\n"));
        let step = self.step(fault, move || sqlite::batch(&world.database, &statements));
        Box::pin(async { step.await.unwrap_or(Err(SqlError("Network connection lost".into()))) })
    }

    fn fetch(&self, request: Outgoing) -> Task<Fetched> {
        let Outgoing { method, url, headers, body, timeout, .. } = request;
        if let Some(channel) = url.strip_prefix(&format!("{STATE_URL}/subscribe/")) {
            return self.subscribe(channel, timeout);
        }
        let sent = Sent {
            headers: Headers::of(&headers),
            body: body.unwrap_or_default(),
            ..Sent::new(method, &url)
        };
        self.call_origin(sent, timeout)
    }

    /// Web Crypto is only in workerd, where tests use real keys. Here a key's name is its signature.
    fn verify_signature(&self, key: &PublicKey, _: &[u8], signature: &[u8]) -> Task<bool> {
        let (PublicKey::Rs256 { n: name, .. } | PublicKey::Es256 { x: name, .. }) = key;
        Box::pin(ready(name.as_bytes() == signature))
    }

    fn edge_get(&self, url: String) -> Task<Option<Vec<u8>>> {
        self.spend_subrequest();
        let world = &self.isolate.world;
        let found = world.edge.borrow().as_ref().and_then(|edge| edge.get(&url).cloned());
        Box::pin(ready(
            found.filter(|(_, until)| world.clock.now() < *until).map(|(value, _)| value),
        ))
    }

    fn edge_put(&self, url: String, value: Vec<u8>, ttl: Millis) -> Task {
        self.spend_subrequest();
        let world = &self.isolate.world;
        if let Some(edge) = world.edge.borrow_mut().as_mut() {
            edge.insert(url, (value, world.clock.now() + ttl.next_multiple_of(1000)));
        }
        Box::pin(ready(()))
    }
}

/// A deployment's Redis has long had every script. So the first call of each is sent as source,
/// and no test need count that trip.
fn with_new_scripts(world: &Shared, redis: &weir_redis::Redis, body: &[u8]) -> Vec<u8> {
    let mut commands: Vec<Vec<String>> = serde_json::from_slice(body).unwrap();
    for words in commands.iter_mut().filter(|words| words[0] == "EVALSHA") {
        if world.known_scripts.borrow_mut().insert(redis.identity() + &words[1])
            && let Some(source) = redis.source_of(&words[1])
        {
            words.splice(..2, ["EVAL".into(), source]);
        }
    }
    serde_json::to_vec(&commands).unwrap()
}

pub struct Client(pub TestHost, pub Sent);

impl Incoming for Client {
    fn header(&self, name: &str) -> Option<String> {
        self.1.headers.get(name).map(String::from)
    }

    fn headers(&self) -> HeaderMap {
        self.1.headers.joined()
    }

    fn read(&self, max_bytes: usize) -> Task<Result<Vec<u8>, BodyError>> {
        Box::pin(ready(message::read(&self.1.body, max_bytes)))
    }

    fn peek(&self, max_bytes: usize) -> Task<Result<Vec<u8>, BodyError>> {
        self.read(max_bytes)
    }

    fn forward(&self, url: &str, how: Forward) -> Task<Fetched> {
        let mut sent = Sent { url: url.into(), ..self.1.clone() };
        sent.headers.edit(how.edits);
        self.0.call_origin(sent, how.timeout.unwrap_or(weir_platform::time::DAY))
    }

    fn departure(&self) -> Task {
        self.1.leaves_after.map_or(Box::pin(pending()), |span| self.0.wait(span).1)
    }

    fn country(&self) -> Option<String> {
        self.1.country.clone()
    }

    fn is_verified_bot(&self) -> bool {
        self.1.is_verified_bot
    }
}
