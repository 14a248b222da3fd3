use crate::{Arg, Key, Script, Words};

/// One thing to ask of Redis.
pub struct Op {
    pub(crate) kind: Kind,
    pub(crate) words: Words,
    pub(crate) is_repeatable: bool,
    pub(crate) is_bulk: bool,
    /// Set for an operation that travels alone.
    pub(crate) reply_bytes: Option<usize>,
    pub(crate) weight: usize,
}

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Script(&'static Script),
    Get,
    Command(&'static str),
}

impl Op {
    /// The most weight in one call of a script, unless a single operation has more.
    pub const MAX_WEIGHT: usize = 200;

    fn new(kind: Kind) -> Self {
        let words = Words::default();
        Self { kind, words, is_repeatable: false, is_bulk: false, reply_bytes: None, weight: 0 }
    }

    /// One request to a script. Concurrent ones become one call.
    pub fn script(script: &'static Script, request: impl Arg) -> Self {
        Self::new(Kind::Script(script)).arg(request)
    }

    /// Reads one or more string keys, as an array. Concurrent ones become one MGET.
    pub fn get(keys: impl IntoIterator<Item = Key>) -> Self {
        Self::new(Kind::Get).args(keys).repeatable()
    }

    /// A plain command, sent with its keys and then its other arguments.
    pub fn command(name: &'static str) -> Self {
        Self::new(Kind::Command(name))
    }

    #[must_use]
    pub fn arg(mut self, arg: impl Arg) -> Self {
        arg.write(&mut self.words);
        self
    }

    #[must_use]
    pub fn args(self, args: impl IntoIterator<Item = impl Arg>) -> Self {
        args.into_iter().fold(self, Self::arg)
    }

    /// Running it twice does no harm, so it is sent once more if its reply is lost.
    #[must_use]
    pub fn repeatable(self) -> Self {
        Self { is_repeatable: true, ..self }
    }

    /// Keeps it out of the trips of limit checks and locks, because its reply may be large.
    /// An operation that is itself large needs no such mark.
    #[must_use]
    pub fn bulk(self) -> Self {
        Self { is_bulk: true, ..self }
    }

    /// Gives it a bulk trip of its own, with time for a reply of this size.
    #[must_use]
    pub fn alone(self, reply_bytes: usize) -> Self {
        Self { reply_bytes: Some(reply_bytes), ..self.bulk() }
    }

    /// Says how much work it is for its script. A trip makes as many calls as the weights need, so
    /// that each stays within a hosted engine's time limit.
    #[must_use]
    pub fn weighing(self, weight: usize) -> Self {
        Self { weight, ..self }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.words.keys.len() + self.words.args.len()
    }
}
