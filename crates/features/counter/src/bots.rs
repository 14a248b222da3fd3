//! Tells crawlers, monitors and link previews from people, by the list that `build.rs` compiles.

// `WORDS` is sorted. `FIRSTS` says, for each pair of ASCII characters, where its words start.
include!(concat!(env!("OUT_DIR"), "/bots.rs"));

/// No browser sends more, and a longer search would let a client waste time.
const MAX_SEARCHED_BYTES: usize = 1024;

pub fn is_bot(user_agent: &str) -> bool {
    let agent = user_agent.as_bytes();
    let agent = [b"\n", agent.get(..MAX_SEARCHED_BYTES).unwrap_or(agent), b"\n"].concat();
    agent.array_windows().enumerate().any(|(at, &[first, second])| {
        let pair = usize::from(first) << 7 | usize::from(second & 127);
        let Some(&[start, end]) = FIRSTS.get(pair..pair + 2) else { return false };
        let (words, rest) = (WORDS.get(start.into()..end.into()), agent.split_at(at).1);
        // The third byte rules out nearly every word without a call.
        words.into_iter().flatten().any(|word| word.get(2) == rest.get(2) && rest.starts_with(word))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::is_bot;

    #[test]
    fn nearly_every_sample_of_the_list_is_a_bot() {
        let list =
            include_str!("../../../../node_modules/crawler-user-agents/crawler-user-agents.json");
        let crawlers: Vec<Value> = serde_json::from_str(list).unwrap();
        let crawlers =
            crawlers.iter().filter(|one| !one["tags"].to_string().contains("http-library"));
        let samples: Vec<_> =
            crawlers.flat_map(|one| one["instances"].as_array().unwrap()).collect();
        let missed: Vec<_> =
            samples.iter().filter(|agent| !is_bot(agent.as_str().unwrap())).collect();
        assert!(samples.len() > 1000 && missed.len() * 500 < samples.len(), "{missed:?}");
    }

    #[test]
    fn browsers_and_plain_clients_are_not() {
        let android =
            "Mozilla/5.0 (Linux; Android 13; CUBOT P80; wv) AppleWebKit/537.36 (KHTML, like Gecko)";
        let iphone = "Mozilla/5.0 (iPhone; CPU iPhone OS 17_4 like Mac OS X) AppleWebKit/605.1.15 (KHTML, like Gecko)";
        for agent in [
            "",
            "curl/8.5.0",
            "Wget/1.21",
            "python-requests/2.31.0",
            "okhttp/4.12.0",
            "Go-http-client/2.0",
            "node",
            "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0",
            &format!("{android} Chrome/120.0 Mobile Safari/537.36 EdgA/120.0"),
            &format!("{android} SamsungBrowser/24.0 Chrome/117.0 Mobile Safari/537.36"),
            &format!("{android} Chrome/120.0 YaBrowser/24.1 Mobile Safari/537.36"),
            &format!("{android} Silk/120.4 like Chrome/120.0 Safari/537.36"),
            &format!("{android} Chrome/120.0 Mobile DuckDuckGo/5 Safari/537.36"),
            &format!("{iphone} Version/17.4 Mobile/15E148 Safari/604.1"),
            &format!("{iphone} GSA/312.0 Mobile/15E148 Safari/604.1"),
            &format!("{iphone} Mobile/15E148 Instagram 323.0 (iPhone15,2; iOS 17_4; fr_FR; é)"),
            &format!("{iphone} Mobile/15E148 [FBAN/FBIOS;FBAV/455.0]"),
            &format!("{iphone} Mobile/15E148 [Pinterest/iOS]"),
            &format!("{iphone} Mobile/15E148 MicroMessenger/8.0.47 NetType/WIFI"),
        ] {
            assert!(!is_bot(agent), "{agent}");
        }
    }
}
