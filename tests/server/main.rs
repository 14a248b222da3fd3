//! What the tests' own Redis server promises the other tests.

#[allow(dead_code)]
#[path = "../support/redis.rs"]
mod server;

use serde_json::{Value, json};
use server::Server;

const FLAG: &str = "#!lua flags=allow-key-locking\n";
const STUBBORN: &str = "for _ = 1, 3 do pcall(redis.call, 'INCR', KEYS[1]) end return 'done'";

/// Stops the server even if the test fails.
struct Started(Server);

impl Drop for Started {
    fn drop(&mut self) {
        self.0.stop();
    }
}

fn send(server: &mut Server, command: &[&str]) -> Value {
    let reply = server.pipeline(json!([command]).to_string().as_bytes());
    serde_json::from_slice::<Value>(&reply).unwrap()[0].take()
}

fn eval(server: &mut Server, script: &str) -> Value {
    send(server, &["EVAL", &format!("{FLAG}{script}"), "1", "n"])
}

#[test]
fn scripts_run_on_the_chosen_engine() {
    let Started(server) = &mut Started(Server::start());
    let is_gopher = std::env::var("WEIR_LUA").is_ok_and(|engine| engine == "gopher");
    let values = eval(server, "return select('#', string.match('a', 'b'))");
    assert_eq!(values["result"], if is_gopher { 0 } else { 1 });
}

#[test]
fn a_flagged_script_may_touch_only_its_declared_keys() {
    let Started(server) = &mut Started(Server::start());
    let reply = eval(server, "return redis.call('GET', 'other')");
    assert!(reply["error"].as_str().unwrap().starts_with("ERR Dynamic keys"), "{reply}");
}

#[test]
fn a_stopped_script_keeps_its_earlier_writes_and_cannot_write_on() {
    let Started(server) = &mut Started(Server::start());
    for commands in 0..=4 {
        server.command(&["SET", "n", "0"]).unwrap();
        server.stop_next_script_after(commands);
        // A call that Redis does not know leaves the fault for the one that follows.
        send(server, &["EVALSHA", &"0".repeat(40), "0"]);
        assert_eq!(eval(server, STUBBORN)["error"].is_string(), commands <= 3);
        assert_eq!(server.command(&["GET", "n"]).unwrap(), commands.min(3).to_string());
        assert_eq!(eval(server, STUBBORN)["result"], "done");
        assert_eq!(server.take_script_stopped(), commands <= 3);
    }
}

#[test]
fn a_stop_can_count_on_into_later_scripts() {
    let Started(server) = &mut Started(Server::start());
    server.stop_any_script_after(5);
    assert_eq!(eval(server, STUBBORN)["result"], "done");
    assert!(eval(server, STUBBORN)["error"].is_string());
    assert_eq!(server.command(&["GET", "n"]).unwrap(), "5");
    assert!(server.take_script_stopped());
}

#[test]
fn a_full_redis_refuses_writes_until_there_is_room() {
    let Started(server) = &mut Started(Server::start());
    server.set_max_memory(2_000_000);
    let fill = "for _ = 1, 100 do redis.call('RPUSH', KEYS[1], string.rep('x', 50000)) end";
    let reply = eval(server, fill);
    assert!(reply["error"].as_str().unwrap().starts_with("ERR DB capacity quota exceeded"));
    let length = eval(server, "return redis.call('LLEN', KEYS[1])")["result"].as_u64().unwrap();
    assert!((20..=40).contains(&length), "{length} items");

    server.set_max_memory(1_000_000);
    assert_eq!(send(server, &["SET", "a", "b"])["error"], "ERR DB capacity quota exceeded");
    let replace = "redis.call('DEL', KEYS[1]) return redis.call('INCR', KEYS[1])";
    assert_eq!(eval(server, replace)["result"], 1);
}

#[test]
fn a_subscription_has_all_that_was_published_so_far() {
    let Started(server) = &mut Started(Server::start());
    let mut subscription = server.subscribe("news");
    assert!(subscription.take_messages().is_empty());
    eval(server, "redis.call('PUBLISH', 'news', 'one') redis.call('PUBLISH', 'other', 'no')");
    send(server, &["PUBLISH", "news", "two"]);
    assert_eq!(subscription.take_messages(), ["one", "two"]);
    assert!(subscription.take_messages().is_empty());
}
