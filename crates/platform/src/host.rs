//! What Weir needs from the place it runs in: Workers in production, a virtual clock in tests.

use futures_util::future::LocalBoxFuture;

use crate::http::{Outgoing, Upstream};
use crate::sql::{Rows, SqlError, Statement};
use crate::time::Millis;

pub type Task<T = ()> = LocalBoxFuture<'static, T>;

/// Ends the wait it came with. Unlike a Rust waker, it is safe to call from another request.
pub type Signal = Box<dyn FnOnce()>;

pub type Fetched = Result<Box<dyn Upstream>, FetchError>;

/// One invocation's view of the platform. Features use it through [`crate::Context`].
pub trait Host {
    fn now(&self) -> Millis;

    /// Unpredictable bits.
    fn random(&self) -> u64;

    fn log(&self, line: &str);

    /// A wait that ends when its signal is called, or after `timeout`.
    fn wait(&self, timeout: Millis) -> (Signal, Task);

    /// Runs `work` to its end even if the response is sent or the client leaves.
    fn spawn(&self, work: Task);

    /// A fetch of its own kind, because nearly every request makes one and it must be quick.
    fn post_redis(&self, call: RestCall) -> Task<Result<RestReply, FetchError>>;

    /// Runs the statements as one transaction.
    fn sql(&self, statements: Vec<Statement>) -> Task<Result<Vec<Rows>, SqlError>>;

    /// Never follows a redirect.
    fn fetch(&self, request: Outgoing) -> Task<Fetched>;

    /// Reads from the data centre's Cache API.
    fn edge_get(&self, url: String) -> Task<Option<Vec<u8>>>;

    /// Offers a value to the data centre's Cache API, which does not say whether it kept it.
    fn edge_put(&self, url: String, value: Vec<u8>, ttl: Millis) -> Task;

    /// False also for a key that cannot be used.
    fn verify_signature(&self, key: &PublicKey, message: &[u8], signature: &[u8]) -> Task<bool>;
}

/// A public key with its one algorithm. The numbers are in base64url, as in a JSON Web Key.
pub enum PublicKey<'a> {
    Rs256 { n: &'a str, e: &'a str },
    Es256 { x: &'a str, y: &'a str },
}

pub struct RestCall {
    pub url: &'static str,
    pub authorization: &'static str,
    pub sync_token: Option<String>,
    pub body: Vec<u8>,
    /// Aborts the fetch, body included.
    pub timeout: Millis,
}

pub struct RestReply {
    pub status: u16,
    pub sync_token: Option<String>,
    pub body: Vec<u8>,
}

/// It leaves out the runtime's own message, which can quote a URL and so a token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FetchError {
    #[error("did not answer in time")]
    TimedOut,
    #[error("could not be reached")]
    Unreachable,
    #[error("was not called, since this invocation has used all its subrequests")]
    OverBudget,
}
