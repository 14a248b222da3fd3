//! A script's typed arguments, as KEYS and ARGV. `take` in `lua/batch.lua` reads them back.

/// The name of a Redis key. It goes into KEYS, since Upstash locks only the keys declared there.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(pub(crate) String);

pub trait Arg {
    fn write(&self, out: &mut Words);
}

/// Declares a struct whose fields a script takes in the same order.
#[macro_export]
macro_rules! args {
    ($(
        $(#[$meta:meta])*
        $visibility:vis struct $name:ident $(<$life:lifetime>)? {
            $($(#[$field_meta:meta])* $field_visibility:vis $field:ident: $type:ty,)+
        }
    )+) => {$(
        $(#[$meta])*
        $visibility struct $name $(<$life>)? {
            $($(#[$field_meta])* $field_visibility $field: $type,)+
        }

        impl $(<$life>)? $crate::Arg for $name $(<$life>)? {
            fn write(&self, out: &mut $crate::Words) {
                $($crate::Arg::write(&self.$field, out);)+
            }
        }
    )+};
}

/// An operation's keys and arguments, already written as JSON strings, each after a comma.
#[derive(Default)]
pub struct Words {
    pub(crate) keys: Vec<u8>,
    pub(crate) key_count: usize,
    pub(crate) args: Vec<u8>,
}

fn push(json: &mut Vec<u8>, word: &str) {
    json.reserve(word.len() + 64);
    json.push(b',');
    // Writing text to memory cannot fail.
    let _ = serde_json::to_writer(json, word);
}

impl Arg for Key {
    fn write(&self, out: &mut Words) {
        push(&mut out.keys, &self.0);
        out.key_count += 1;
    }
}

impl Arg for str {
    fn write(&self, out: &mut Words) {
        push(&mut out.args, self);
    }
}

impl Arg for String {
    fn write(&self, out: &mut Words) {
        self.as_str().write(out);
    }
}

macro_rules! integers {
    ($($type:ty),+) => {$(
        impl Arg for $type {
            fn write(&self, out: &mut Words) {
                itoa::Buffer::new().format(*self).write(out);
            }
        }
    )+};
}
integers!(u8, u32, u64, usize, i32, i64);

impl Arg for bool {
    fn write(&self, out: &mut Words) {
        u8::from(*self).write(out);
    }
}

impl<T: Arg> Arg for Option<T> {
    fn write(&self, out: &mut Words) {
        self.is_some().write(out);
        self.iter().for_each(|value| value.write(out));
    }
}

impl<T: Arg> Arg for [T] {
    fn write(&self, out: &mut Words) {
        self.len().write(out);
        self.iter().for_each(|item| item.write(out));
    }
}

impl<T: Arg> Arg for Vec<T> {
    fn write(&self, out: &mut Words) {
        self.as_slice().write(out);
    }
}

impl<T: Arg + ?Sized> Arg for &T {
    fn write(&self, out: &mut Words) {
        T::write(self, out);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    args! {
        struct Example<'a> {
            key: Key,
            names: Vec<&'a str>,
            absent: Option<u64>,
            present: Option<bool>,
        }
    }

    #[test]
    fn keys_go_apart_and_lists_and_options_say_their_length() {
        let (key, mut out) = (Key("k".into()), Words::default());
        Example { key, names: vec!["a\"", "b"], absent: None, present: Some(false) }
            .write(&mut out);
        assert_eq!((&*out.keys, out.key_count), (&br#","k""#[..], 1));
        assert_eq!(out.args, br#","2","a\"","b","0","1","0""#);
    }
}
