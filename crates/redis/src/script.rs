//! Lua scripts, and the programs that Redis is sent for them.

use std::cell::{Cell, RefCell};
use std::ptr;
use std::rc::Rc;

use sha1::{Digest, Sha1};

/// Without this as line 1, Upstash locks the whole database while a script runs.
const KEY_LOCKING: &str = "#!lua flags=allow-key-locking\n";
const PRELUDE: &str = include_str!(concat!(env!("WEIR_SCRIPTS"), "/batch.lua"));

/// A Lua script that takes a list of requests, as `lua/batch.lua` describes.
pub struct Script {
    files: &'static [&'static str],
    pub(crate) shared_order: Option<u8>,
}

/// `static CLAIM: Script = script!("queue/jobs", "queue/claim");` joins those files of `lua/`.
#[macro_export]
macro_rules! script {
    ($($file:literal),+) => {
        $crate::Script::new(&[$(include_str!(concat!(env!("WEIR_SCRIPTS"), "/", $file, ".lua"))),+])
    };
}

impl Script {
    pub const fn new(files: &'static [&'static str]) -> Self {
        Self { files, shared_order: None }
    }

    /// Shared scripts that meet in a trip run in one call, lowest `order` first, and so have one
    /// MGET between them. Each combination is a program of its own, so only a few should be shared.
    #[must_use]
    pub const fn shared(self, order: u8) -> Self {
        Self { shared_order: Some(order), ..self }
    }

    pub(crate) fn can_share_call(&self, other: &Self) -> bool {
        ptr::eq(self, other) || (self.shared_order.is_some() && other.shared_order.is_some())
    }
}

/// The text of one EVAL.
pub(crate) struct Program {
    scripts: Vec<&'static Script>,
    has_key_locking: bool,
    pub digest: String,
}

impl Program {
    pub fn source(&self) -> String {
        let mut source = [if self.has_key_locking { KEY_LOCKING } else { "" }, PRELUDE].concat();
        for script in &self.scripts {
            source.push_str("do\n");
            source.extend(script.files.iter().copied());
            source.push_str("end\n");
        }
        source + "return batch.reply()\n"
    }
}

/// The programs that an isolate has used, so that it computes each digest once.
pub(crate) struct Programs {
    known: RefCell<Vec<Rc<Program>>>,
    has_key_locking: Cell<bool>,
}

impl Programs {
    pub fn new(has_key_locking: bool) -> Self {
        Self { known: RefCell::default(), has_key_locking: has_key_locking.into() }
    }

    pub fn of(&self, scripts: &[&'static Script]) -> Rc<Program> {
        let mut known = self.known.borrow_mut();
        let is_same = |program: &&Rc<Program>| {
            let address = |script: &&Script| ptr::from_ref(*script);
            program.scripts.iter().map(address).eq(scripts.iter().map(address))
        };
        known.iter().find(is_same).cloned().unwrap_or_else(|| {
            let has_key_locking = self.has_key_locking.get();
            let mut program =
                Program { scripts: scripts.into(), has_key_locking, digest: "".into() };
            let digest = Sha1::digest(program.source());
            program.digest = digest.iter().map(|byte| format!("{byte:02x}")).collect();
            known.push_mut(Rc::new(program)).clone()
        })
    }

    /// Leaves out Upstash's flag from now on.
    pub fn drop_key_locking(&self) {
        self.has_key_locking.set(false);
        self.known.take();
    }

    pub fn source_of(&self, digest: &str) -> Option<String> {
        let known = self.known.borrow();
        known.iter().find(|program| program.digest == digest).map(|program| program.source())
    }
}
