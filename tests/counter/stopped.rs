//! Scripts that Redis stops after any one of their commands.

use serde_json::{Value, json};

use crate::support::{Isolate, Sent, World};
use crate::{add, add_keys, flush, read, start, stored, total};

/// Gives `round` a way to do some work with a script stopped after 1, 2, 3... commands, until none is.
fn at_every_command(round: impl Fn(&World, &Isolate, &dyn Fn(&dyn Fn()))) {
    for commands in 1.. {
        let ((world, isolate), was_stopped) = (start(), std::cell::Cell::new(false));
        round(&world, &isolate, &|work| {
            world.server().stop_any_script_after(commands);
            work();
            was_stopped.set(world.server().take_script_stopped());
        });
        if !was_stopped.get() {
            return assert!(commands > 4);
        }
    }
}

fn view(world: &World, path: &str, visitor: u8) {
    world.isolate().send(Sent::get(path).ip(&format!("192.0.2.{visitor}")));
    world.advance(10);
}

#[test]
fn a_stopped_fold_or_flush_loses_and_doubles_nothing() {
    for is_cron in [false, true] {
        at_every_command(|world, isolate, stopped| {
            // So many that the flush settles them.
            add_keys(isolate, 0..70);
            [1, 2, 1].into_iter().for_each(|visitor| view(world, "/posts/a", visitor));
            add(isolate, "plain", json!({ "key": "k0", "by": 10 }));
            stopped(&|| {
                if is_cron {
                    drop(isolate.tick().wait())
                } else {
                    drop(read(isolate, "views", "a"))
                }
            });
            [2, 3].into_iter().for_each(|visitor| view(world, "/posts/a", visitor));
            add(isolate, "plain", json!({ "key": "k0", "by": 100 }));
            for _ in 0..2 {
                assert_eq!((total(isolate, "views", "a"), total(isolate, "plain", "k0")), (3, 111));
                let uniques = isolate.api("GET", "/counters/views/uniques?key=a", Value::Null);
                assert_eq!(uniques.json()["estimate"], 3);
                flush(isolate);
                assert_eq!(stored(world), 183);
            }
        });
    }
}

#[test]
fn a_stopped_call_of_1000_adds_counts_whole_or_not_at_all_and_once_when_sent_again() {
    at_every_command(|world, isolate, stopped| {
        let adds: Value = (0..1000).map(|n| json!({ "key": format!("k{n}") })).collect();
        let send = || {
            isolate.send(
                Sent::api("POST", "/counters/plain", adds.clone()).header("idempotency-key", "1"),
            )
        };
        stopped(&|| drop(send()));
        assert_eq!(total(isolate, "plain", "k999"), total(isolate, "plain", "k0"));
        add(isolate, "plain", json!({ "key": "k999" }));
        flush(isolate);
        assert_eq!(send().json(), json!({ "counted": 1000 }));
        flush(isolate);
        assert_eq!(stored(world), 1001);
    });
}
