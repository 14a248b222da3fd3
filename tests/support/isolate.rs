//! One isolate of Weir, and the ways to call it.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;

use serde_json::Value;
use weir::app::App;
use weir_platform::Context;
use weir_platform::http::Request;
use weir_platform::time::{HOUR, Millis};

use super::host::{Client, TestHost};
use super::world::Shared;
use super::{Answer, Sent};

#[derive(Clone)]
pub struct Isolate {
    pub(super) world: Rc<Shared>,
    pub app: &'static App,
    skew: Rc<Cell<i64>>,
    is_dead: Rc<Cell<bool>>,
}

/// Work that has been started, and goes on whenever the world runs.
pub struct Pending<T = Answer> {
    world: Rc<Shared>,
    result: Rc<RefCell<Option<T>>>,
}

impl<T> Pending<T> {
    pub fn is_done(&self) -> bool {
        self.result.borrow().is_some()
    }

    /// Runs the world until this is done, moving the clock only as far as it must.
    #[track_caller]
    pub fn wait(self) -> T {
        let clock = &self.world.clock;
        clock.run_until(clock.now() + HOUR, || self.is_done());
        self.result.take().expect("no answer within an hour")
    }
}

impl Isolate {
    pub(super) fn new(world: Rc<Shared>, app: &'static App) -> Self {
        Self { world, app, skew: Rc::default(), is_dead: Rc::default() }
    }

    pub fn now(&self) -> Millis {
        self.world.clock.now().saturating_add_signed(self.skew.get())
    }

    /// Sets this isolate's clock ahead of the world's, or behind it.
    pub fn set_skew(&self, millis: i64) {
        self.skew.set(millis);
    }

    /// Stops all its work where it stands, with no clean-up.
    pub fn kill(&self) {
        self.is_dead.set(true);
    }

    pub fn is_dead(&self) -> bool {
        self.is_dead.get()
    }

    pub(super) fn spawn(&self, work: impl Future<Output = ()> + 'static) {
        let (mut work, is_dead) = (Box::pin(work), self.is_dead.clone());
        self.world.clock.spawn(poll_fn(move |waker| match is_dead.get() {
            true => Poll::Pending,
            false => work.as_mut().poll(waker),
        }));
    }

    fn begin<T: 'static, F>(&self, work: impl FnOnce(Context, TestHost) -> F) -> Pending<T>
    where
        F: Future<Output = T> + 'static,
    {
        let host = TestHost::new(self.clone());
        let work = work(self.app.context(Box::new(host.clone())), host);
        let result = Rc::new(RefCell::new(None));
        let slot = result.clone();
        self.spawn(async move {
            let value = work.await;
            slot.replace(Some(value));
        });
        Pending { world: self.world.clone(), result }
    }

    /// Starts an invocation that runs Weir's Rust directly.
    pub fn invoke<T: 'static>(
        &self,
        work: impl AsyncFnOnce(&'static App, Context) -> T + 'static,
    ) -> Pending<T> {
        self.begin(|cx, _| work(self.app, cx))
    }

    pub fn start(&self, sent: Sent) -> Pending {
        let app = self.app;
        self.begin(|cx, host| async move {
            let (method, url) = (sent.method.clone(), sent.url.clone());
            let request = Request::new(method, url, Box::new(Client(host, sent)));
            Answer::from_response(weir::handle(app, cx, request).await).await
        })
    }

    #[track_caller]
    pub fn send(&self, sent: Sent) -> Answer {
        self.start(sent).wait()
    }

    /// A call below `/_weir/v1` with the admin key.
    #[track_caller]
    pub fn api(&self, method: &str, path: &str, body: Value) -> Answer {
        self.send(Sent::api(method, path, body))
    }

    /// The cron trigger.
    pub fn tick(&self) -> Pending<Result<(), String>> {
        self.invoke(async |app, cx| weir::cron::tick(app, &cx).await)
    }
}
