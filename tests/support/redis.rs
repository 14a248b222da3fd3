//! A Redis server of the test's own, behind Upstash's pipeline protocol.
//!
//! With `WEIR_LUA=gopher`, its scripts run on gopher-lua. The Lua files that it shares with the
//! local front say how.

use std::collections::HashMap;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};

const KEY_LOCKING: &str = "#!lua flags=allow-key-locking\n";
const GUARD: &str = include_str!("../../npm/local/front/guard.lua");
const GOPHER_BRIDGE: &str = include_str!("../../npm/local/front/gopher-bridge.lua");

/// How the guard's error for a stopped script begins.
const STOPPED: &str = "ERR script exceeded the time limit";

/// A fault that stops a script part of the way through.
#[derive(Clone, Copy)]
struct Stop {
    after_commands: u64,
    /// Whether the count goes on into later scripts, when one ends before reaching it.
    carries_over: bool,
}

pub struct Server {
    processes: Vec<Child>,
    connection: redis::Connection,
    /// From the digest that Weir knows to the one that Redis does.
    digests: HashMap<String, String>,
    pub takes_key_locking: bool,
    stop: Option<Stop>,
    has_stopped_script: bool,
    max_memory: u64,
    folder: tempfile::TempDir,
}

impl Server {
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("redis.sock");
        let program = std::env::var("WEIR_REDIS_SERVER").unwrap_or("redis-server".into());
        let mut processes = vec![spawn(
            Command::new(program)
                .args(["--port", "0", "--save", "", "--latency-tracking", "no", "--unixsocket"])
                .arg(&socket)
                .current_dir(folder.path()),
        )];
        let mut connection = connect(&socket);
        if uses_gopher_lua() {
            let bridge = folder.path().join("bridge.sock");
            std::fs::write(folder.path().join("init.lua"), GOPHER_BRIDGE).unwrap();
            processes.push(spawn(
                Command::new("micro")
                    .arg("-config-dir")
                    .arg(folder.path())
                    .args(["-plugin", "list"])
                    .env("WEIR_BRIDGE_REDIS", &socket)
                    .env("WEIR_BRIDGE_SOCKET", &bridge),
            ));
            connection = connect(&bridge);
        }
        Self {
            processes,
            connection,
            digests: HashMap::new(),
            takes_key_locking: true,
            stop: None,
            has_stopped_script: false,
            max_memory: 0,
            folder,
        }
    }

    pub fn command(&mut self, words: &[impl AsRef<str>]) -> Result<Value, String> {
        let mut command = redis::Cmd::new();
        for word in words {
            command.arg(word.as_ref());
        }
        command.query(&mut self.connection).map(to_json).map_err(|error: redis::RedisError| {
            assert!(!error.is_io_error(), "lost the test's Redis: {error}");
            format!("{} {}", error.code().unwrap_or("ERR"), error.detail().unwrap_or_default())
        })
    }

    pub fn pipeline(&mut self, body: &[u8]) -> Vec<u8> {
        let commands: Vec<Vec<String>> = serde_json::from_slice(body).unwrap();
        let run = |words| match self.run_as_upstash(words) {
            Ok(result) => json!({ "result": result }),
            Err(error) if error.starts_with("OOM") => {
                json!({ "error": "ERR DB capacity quota exceeded" })
            }
            Err(error) => json!({ "error": error }),
        };
        serde_json::to_vec(&commands.into_iter().map(run).collect::<Vec<_>>()).unwrap()
    }

    /// Stops the next script that Weir runs once it has run this many commands, as a time limit
    /// would. Its writes so far stay. A script with fewer commands ends as usual, and ends the fault.
    pub fn stop_next_script_after(&mut self, commands: u32) {
        self.stop = Some(Stop { after_commands: commands.into(), carries_over: false });
        self.has_stopped_script = false;
    }

    /// Like `stop_next_script_after`, but counts on through as many scripts as it takes.
    pub fn stop_any_script_after(&mut self, commands: u32) {
        self.stop = Some(Stop { after_commands: commands.into(), carries_over: true });
        self.has_stopped_script = false;
    }

    /// Whether the fault stopped a script. It is withdrawn if it has not.
    pub fn take_script_stopped(&mut self) -> bool {
        self.stop = None;
        std::mem::take(&mut self.has_stopped_script)
    }

    /// Gives Redis this much room beyond what it needed to start; 0 lifts the limit. Once it is
    /// full, each command that could add data is refused, in a script too. Reads and deletes work.
    pub fn set_max_memory(&mut self, bytes: u64) {
        let info = self.command(&["INFO", "memory"]).unwrap();
        let mut lines = info.as_str().unwrap().lines();
        let at_start = lines.find_map(|line| line.strip_prefix("used_memory_startup:")).unwrap();
        self.max_memory = if bytes == 0 { 0 } else { at_start.parse::<u64>().unwrap() + bytes };
        self.command(&["CONFIG", "SET", "maxmemory", &self.max_memory.to_string()]).unwrap();
    }

    /// Listens to a channel until the handle is dropped. It is billed as one command.
    pub fn subscribe(&mut self, channel: &str) -> Subscription {
        let mut connection = connect(&self.folder.path().join("redis.sock"));
        redis::cmd("SUBSCRIBE").arg(channel).exec(&mut connection).unwrap();
        Subscription { connection }
    }

    /// What Upstash would bill so far: each script call, and each command inside it.
    pub fn billed_commands(&mut self) -> u64 {
        let stats = self.command(&["INFO", "commandstats"]).unwrap();
        let is_free = |name: &str| {
            ["info", "ping", "command", "client", "config"]
                .iter()
                .any(|free| name.starts_with(free))
        };
        let calls = |line: &str| {
            let (name, rest) = line.strip_prefix("cmdstat_")?.split_once(":calls=")?;
            rest.split(',').next()?.parse::<u64>().ok().filter(|_| !is_free(name))
        };
        stats.as_str().unwrap().lines().filter_map(calls).sum()
    }

    pub fn stop(&mut self) {
        for process in &mut self.processes {
            let _ = process.kill();
            let _ = process.wait();
        }
        let _ = std::fs::remove_dir_all(self.folder.path());
    }

    fn run_as_upstash(&mut self, mut words: Vec<String>) -> Result<Value, String> {
        let Some(script) = self.guarded_script(&words) else { return self.command(&words) };
        words[1] = script;
        words.push(self.stop.map_or("-1".into(), |stop| stop.after_commands.to_string()));
        words.push(self.max_memory.to_string());
        let Some(stop) = self.stop else { return self.command(&words) };

        let billed_before = self.billed_commands();
        let reply = self.command(&words);
        let failed_with = |start| reply.as_ref().is_err_and(|error| error.starts_with(start));
        if !failed_with("NOSCRIPT") {
            self.has_stopped_script = failed_with(STOPPED);
            let commands_run = (self.billed_commands() - billed_before).saturating_sub(1);
            let after_commands = stop.after_commands.saturating_sub(commands_run);
            let goes_on = stop.carries_over && !self.has_stopped_script;
            self.stop = goes_on.then_some(Stop { after_commands, ..stop });
        }
        reply
    }

    /// For a script call, the source or digest of the same script under the guard.
    fn guarded_script(&mut self, words: &[String]) -> Option<String> {
        match words[0].as_str() {
            "EVALSHA" | "EVALSHA_RO" => self.digests.get(&words[1]).cloned(),
            "EVAL" | "EVAL_RO" => {
                let flagged = words[1].strip_prefix(KEY_LOCKING);
                if flagged.is_some() && !self.takes_key_locking {
                    return None;
                }
                let code = GUARD.lines().map(str::trim).filter(|line| !line.starts_with("--"));
                let source = format!(
                    "{} return guard({}, function(redis) {}\nend)",
                    code.collect::<Vec<_>>().join(" "),
                    flagged.is_some(),
                    flagged.map_or(words[1].clone(), |body| format!("\n{body}")),
                );
                self.digests.insert(sha1_hex(&words[1]), sha1_hex(&source));
                Some(source)
            }
            _ => None,
        }
    }
}

pub struct Subscription {
    connection: redis::Connection,
}

impl Subscription {
    /// The messages published since the last call, in order.
    pub fn take_messages(&mut self) -> Vec<String> {
        // Redis answers a PING only after every message that it already has for this connection.
        self.connection.send_packed_command(&redis::cmd("PING").get_packed_command()).unwrap();
        let next = || {
            let reply = to_json(self.connection.recv_response().unwrap());
            (reply[0] == "message").then(|| reply[2].as_str().unwrap().to_owned())
        };
        std::iter::from_fn(next).collect()
    }
}

fn uses_gopher_lua() -> bool {
    match std::env::var("WEIR_LUA").unwrap_or_default().as_str() {
        "gopher" => true,
        "c" | "" => false,
        other => panic!("WEIR_LUA is {other:?}: use \"c\" or \"gopher\""),
    }
}

fn spawn(command: &mut Command) -> Child {
    let child = command.stdin(Stdio::null()).stdout(Stdio::null()).spawn();
    child.unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program()))
}

fn connect(socket: &Path) -> redis::Connection {
    let client = redis::Client::open(format!("unix://{}", socket.display())).unwrap();
    let attempt = |_| {
        client.get_connection().inspect_err(|_| std::thread::sleep(Duration::from_millis(2))).ok()
    };
    (0..10_000).find_map(attempt).unwrap_or_else(|| panic!("nothing listens at {socket:?}"))
}

fn sha1_hex(text: &str) -> String {
    use sha1::Digest;
    sha1::Sha1::digest(text).iter().map(|byte| format!("{byte:02x}")).collect()
}

fn to_json(value: redis::Value) -> Value {
    match value {
        redis::Value::Nil => Value::Null,
        redis::Value::Okay => "OK".into(),
        redis::Value::Int(number) => number.into(),
        redis::Value::SimpleString(text) => text.into(),
        redis::Value::BulkString(bytes) => String::from_utf8_lossy(&bytes).into(),
        redis::Value::Array(items) => items.into_iter().map(to_json).collect(),
        other => panic!("not a RESP2 value: {other:?}"),
    }
}
