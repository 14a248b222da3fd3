//! Settings that take one of a few words, however they are typed.

use serde::de::Error;

/// Finds `text` among `words`, ignoring letter case and taking `_` or a space for `-`.
pub fn choose<E: Error>(text: &str, words: &'static [&'static str]) -> Result<usize, E> {
    let word = text.trim().to_ascii_lowercase().replace(['_', ' '], "-");
    words.iter().position(|known| *known == word).ok_or_else(|| {
        E::custom(format!(
            "unknown value {text:?}; {}",
            crate::suggest(text, words.iter().copied())
        ))
    })
}

/// `choices! { pub enum Plan { Free = "free", Paid = "paid" } }`. The first is the default.
#[macro_export]
macro_rules! choices {
    (
        $(#[$meta:meta])*
        pub enum $name:ident {
            $first:ident = $first_word:literal $(, $variant:ident = $word:literal)* $(,)?
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, schemars::JsonSchema)]
        pub enum $name {
            #[default]
            #[schemars(rename = $first_word)]
            $first,
            $(#[schemars(rename = $word)] $variant,)*
        }

        impl $name {
            pub fn as_str(self) -> &'static str {
                match self {
                    Self::$first => $first_word,
                    $(Self::$variant => $word,)*
                }
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                let text = String::deserialize(input)?;
                let index = $crate::config::choose(&text, &[$first_word $(, $word)*])?;
                Ok([Self::$first $(, Self::$variant)*].get(index).copied().unwrap_or_default())
            }
        }
    };
}
