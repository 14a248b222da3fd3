//! Finds a number in JSON as it streams past, in constant memory.
//!
//! A JSON parser would hold the whole document, or at least its longest string. This looks only at
//! nesting and at keys. It reads one document, one a line, or one in each server-sent event.

/// Longer than any key or number that is wanted. More of one is not kept.
pub const MAX_TOKEN_BYTES: usize = 128;
const DATA_FIELD: &[u8] = b"data:";

pub struct CostScanner<'a> {
    /// The keys that lead to the number. Arrays on the way are looked through.
    path: &'a [String],
    events: Option<EventLine>,
    last_byte: u8,
    json: Position,
    /// The last number that was found.
    pub cost: Option<u64>,
}

/// How much of [`DATA_FIELD`] a line of an event stream has matched.
#[derive(Clone, Copy)]
enum EventLine {
    Matched(usize),
    Other,
}

#[derive(Default)]
struct Position {
    /// How many objects are open.
    depth: usize,
    /// How many of those are at a member that is on the path.
    on_path: usize,
    in_string: bool,
    is_escaped: bool,
    /// The last string, or the number that is being read.
    token: Vec<u8>,
    in_number: bool,
}

impl<'a> CostScanner<'a> {
    pub fn new(path: &'a [String], is_event_stream: bool) -> Self {
        let events = is_event_stream.then_some(EventLine::Matched(0));
        Self { path, events, last_byte: 0, json: Position::default(), cost: None }
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            let follows_return = std::mem::replace(&mut self.last_byte, byte) == b'\r';
            match self.events {
                None => self.read_json(byte),
                Some(_) if byte == b'\n' && follows_return => {}
                Some(line) if matches!(byte, b'\r' | b'\n') => self.end_line(line),
                Some(EventLine::Matched(count)) => match DATA_FIELD.get(count) {
                    None => self.read_json(byte),
                    Some(next) if *next == byte => {
                        self.events = Some(EventLine::Matched(count + 1))
                    }
                    Some(_) => self.events = Some(EventLine::Other),
                },
                Some(EventLine::Other) => {}
            }
        }
    }

    /// An empty line ends an event. One that was not JSON must not hide those that follow it.
    fn end_line(&mut self, line: EventLine) {
        self.events = Some(EventLine::Matched(0));
        if matches!(line, EventLine::Matched(0)) {
            self.json = Position::default();
        }
    }

    fn read_json(&mut self, byte: u8) {
        let at = &mut self.json;
        if at.in_string {
            at.in_string = at.is_escaped || byte != b'"';
            at.is_escaped = !at.is_escaped && byte == b'\\';
            return at.keep_if(at.in_string, byte);
        }
        if matches!(byte, b'0'..=b'9' | b'-') || (at.in_number && b"+.eE".contains(&byte)) {
            if !std::mem::replace(&mut at.in_number, true) {
                at.token.clear();
            }
            return at.keep_if(true, byte);
        }
        if std::mem::take(&mut at.in_number)
            && at.on_path == self.path.len()
            && at.depth == at.on_path
        {
            self.cost = str::from_utf8(&at.token).ok().and_then(parse_cost).or(self.cost);
        }
        match byte {
            b'"' => {
                at.in_string = true;
                at.token.clear();
            }
            b'{' => at.depth += 1,
            b'}' => {
                at.depth = at.depth.saturating_sub(1);
                at.on_path = at.on_path.min(at.depth);
            }
            b':' if at.depth > 0 && at.on_path + 1 >= at.depth => {
                let is_wanted =
                    self.path.get(at.depth - 1).is_some_and(|key| key.as_bytes() == at.token);
                at.on_path = at.depth - usize::from(!is_wanted);
            }
            _ => {}
        }
    }
}

impl Position {
    fn keep_if(&mut self, is_kept: bool, byte: u8) {
        if is_kept && self.token.len() <= MAX_TOKEN_BYTES {
            self.token.push(byte);
        }
    }
}

/// A fraction is rounded up.
pub fn parse_cost(text: &str) -> Option<u64> {
    let number: f64 = text.trim().parse().ok()?;
    (number.is_finite() && number >= 0.0).then(|| number.ceil() as u64)
}

#[cfg(test)]
mod tests {
    use serde_json::{Map, Value, json};

    use super::*;

    fn scan(text: &str, is_event_stream: bool) -> Option<u64> {
        let path = ["usage", "total"].map(String::from);
        let mut scanner = CostScanner::new(&path, is_event_stream);
        text.as_bytes().chunks(3).for_each(|chunk| scanner.feed(chunk));
        scanner.cost
    }

    #[test]
    fn only_the_number_at_the_path_counts() {
        for (text, expected) in [
            (r#"{"usage": {"total": 12.5, "other": 3}, "total": 4}"#, Some(13)),
            (r#"{"usage":{"total":1e3},"text":"\\\"},\"usage\":{\"total\":1}"}"#, Some(1000)),
            ("{\"usage\":{\"total\":1}}\n{\"usage\":{\"total\":2}}\n{\"usage\":null}", Some(2)),
            (r#"{"a": {"usage": {"total": 5}}, "usage": {"total": {"total": 6}}}"#, None),
            (r#"{"usage": {"total": -5}}"#, None),
            (r#"{"usage": {"total": 51"#, None),
        ] {
            assert_eq!(scan(text, false), expected, "{text}");
        }
    }

    #[test]
    fn the_last_event_with_the_field_counts() {
        let events = [
            "data: {\"usage\":{\"total\":1}}\n\n",
            ": {\"usage\":{\"total\":2}}\n\ndata: it's \"not JSON\n\ndata: nor { this\n\n",
            "event: end\r\ndata:{\"usage\":\r\ndata: {\"total\":3}}\r\n\r\n",
            "id: {\"usage\":{\"total\":4}}\ndata: {\"usage\":null}\n\ndata: [DONE]\n\n",
        ];
        assert_eq!(scan(&events.concat(), true), Some(3));
    }

    fn random_value(random: &mut fastrand::Rng, depth: u8) -> Value {
        const WORDS: [&str; 6] = ["usage", "total", "", "\"total\":1}", "\\", "{é"];
        let word = |random: &mut fastrand::Rng| random.choice(WORDS).unwrap_or_default();
        match random.u8(if depth == 0 { 0..3 } else { 0..8 }) {
            0 => json!(word(random)),
            1 => json!(random.bool()),
            2 | 3 => json!(random.u32(..)),
            _ => {
                let member = |_| (word(random).to_owned(), random_value(random, depth - 1));
                Map::from_iter((0..5).map(member)).into()
            }
        }
    }

    #[test]
    fn it_agrees_with_a_whole_parser() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let value = random_value(&mut random, 3);
            let expected = value.pointer("/usage/total").and_then(Value::as_u64);
            assert_eq!(scan(&format!("{value:#}"), false), expected, "{value}");
            assert_eq!(scan(&format!("data: {value}\n\n"), true), expected, "{value}");
        }
    }
}
