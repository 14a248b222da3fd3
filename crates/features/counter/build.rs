//! Turns the patterns of npm's `crawler-user-agents` into the tables that `src/bots.rs` searches.
//!
//! A regular expression engine would take each fresh isolate many milliseconds to start.

use std::collections::BTreeSet;
use std::error::Error;
use std::{env, fs};

use regex_syntax::hir::literal::Extractor;

const LIST: &str = "../../../node_modules/crawler-user-agents/crawler-user-agents.json";
/// How a crawler that is too new for the list commonly describes itself.
const GENERIC: [&str; 4] = ["[bB]ot/", "[cC]rawler", "[sS]pider", r"\+https?://"];

#[derive(serde::Deserialize)]
struct Crawler {
    pattern: String,
    #[serde(default)]
    tags: Vec<String>,
}

impl Crawler {
    /// Apps use these, and so does anyone who tries a counter out.
    fn is_plain_client(&self) -> bool {
        let name = self.pattern.to_lowercase();
        self.tags == ["http-library"]
            && !["bot", "crawl", "scrap"].iter().any(|word| name.contains(word))
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={LIST}");
    let list = fs::read(LIST).map_err(|error| format!("{LIST}: {error}; run `npm ci` first"))?;
    let crawlers: Vec<Crawler> = serde_json::from_slice(&list)?;
    let patterns = crawlers.iter().filter(|one| !one.is_plain_client()).map(|one| &*one.pattern);

    let mut words = BTreeSet::new();
    for pattern in patterns.chain(GENERIC) {
        // An agent is searched between two line feeds, so its start and end are ordinary text.
        let pattern = pattern.replace(['^', '$'], "\n").replace("[\n", "[^");
        let starts = Extractor::new().extract(&regex_syntax::parse(&pattern)?);
        let texts =
            starts.literals().unwrap_or_default().iter().map(|start| start.as_bytes().to_vec());
        words.extend(texts.filter(|text| text.len() > 2 && text.iter().take(2).all(u8::is_ascii)));
    }

    let words: Vec<Vec<u8>> = words.into_iter().collect();
    let first_with = |pair: u16| {
        words.partition_point(|word| **word < [(pair >> 7) as u8, pair as u8 & 127][..])
    };
    let firsts: Vec<usize> = (0..=128 * 128).map(first_with).collect();
    let texts: Vec<String> =
        words.iter().map(|word| format!("b\"{}\"", word.escape_ascii())).collect();
    let code = format!(
        "static WORDS: &[&[u8]] = &[{}];\nstatic FIRSTS: &[u16] = &{firsts:?};\n",
        texts.join(",")
    );
    Ok(fs::write(env::var("OUT_DIR")? + "/bots.rs", code)?)
}
