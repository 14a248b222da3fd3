//! Whether each Redis answers, answers in time, runs scripts as Weir expects, and keeps its keys.

use super::{Findings, Level, warn_if};
use weir_platform::Context;
use weir_redis::{Op, Outage, Redis, Script, script};

use crate::app::App;

static PROBE: Script = script!("status/probe");

pub async fn check_all(app: &App, cx: &Context, findings: &mut Findings) {
    let second = app.cache_redis.map(|redis| (redis, "cache_redis"));
    for (redis, name) in [Some((app.redis, "redis")), second].into_iter().flatten() {
        check(cx, redis, name, findings).await;
    }
}

async fn check(cx: &Context, redis: &'static Redis, name: &str, findings: &mut Findings) {
    // A script that writes, since a spent quota or a full database still answers PING.
    let probe = Op::script(&PROBE, redis.key(&["status", "probe"])).repeatable();
    let fault = match redis.send(cx, probe).await {
        Ok(reply) => reply.as_str().unwrap_or("the reply was not text").into(),
        Err(error) => match error.outage() {
            Some(outage) => {
                return findings.add(Level::Fail, name, &outage.to_string(), advice(outage));
            }
            None => error.to_string(),
        },
    };

    // Timed second, when the connection is open.
    let started = cx.now();
    let info = redis.send(cx, Op::command("INFO").arg("memory").repeatable()).await;
    let (took, timeout) = (cx.now().saturating_sub(started), redis.timeout());
    let detail = format!("a round trip takes {took} ms, and the timeout is {timeout} ms");
    findings.add(warn_if(2 * took > timeout), name, &detail, advice(Outage::TimedOut));

    let check = [name, ":scripts"].concat();
    if fault.is_empty() {
        findings.ok(&check, "scripts run, and handle large numbers exactly");
    } else {
        let advice = "Use Upstash, Redis 7 or later, or Valkey, with a token that may run EVAL.";
        return findings.add(Level::Fail, &check, &fault, advice);
    }
    let info = info.unwrap_or_default();
    check_memory(name, info.as_str().unwrap_or_default(), findings);
}

fn check_memory(name: &str, info: &str, findings: &mut Findings) {
    let field = |name: &str| info.lines().find_map(|line| line.strip_prefix(name));
    let bytes = |name| field(name).and_then(|text| text.parse::<u64>().ok());
    let (check, ceiling) = ([name, ":eviction"].concat(), bytes("maxmemory:"));
    let Some(policy) = field("maxmemory_policy:") else {
        let advice = "Check in its console that eviction is off.";
        return findings.add(Level::Unknown, &check, "the server does not tell its policy", advice);
    };
    let detail = ["the policy is ", policy].concat();
    if policy == "noeviction" {
        findings.ok(&check, &detail);
        if let Some(percent) =
            bytes("used_memory:").and_then(|used| used.checked_div(ceiling? / 100))
        {
            let detail = format!("{percent}% of its memory is used");
            let check = [name, ":memory"].concat();
            findings.add(warn_if(percent >= 80), &check, &detail, advice(Outage::Full));
        }
    } else if name == "cache_redis" {
        findings.ok(&check, &detail);
    } else {
        // With no ceiling, nothing is evicted yet.
        let level = if ceiling == Some(0) { Level::Warn } else { Level::Fail };
        let detail = detail + ", which can drop locks, limits, jobs and unflushed counts";
        let advice = "Turn eviction off (maxmemory-policy noeviction). \
            Cached data can have a Redis of its own that evicts: set CACHE_REDIS_REST_URL.";
        findings.add(level, &check, &detail, advice);
    }
}

fn advice(outage: Outage) -> &'static str {
    match outage {
        Outage::TimedOut => "Place the Worker near Redis, or raise `timeout` under [redis].",
        Outage::TokenRefused => "Set its REST_TOKEN secret to the token that can write.",
        Outage::OverQuota => "Raise the database's plan or budget.",
        Outage::Full => "Give it more memory, or shorten what caches, queues and topics keep.",
        Outage::Unreachable | Outage::BadReply => {
            "Check that the database is up, and that its REST_URL secret is the REST address."
        }
        Outage::NotReady | Outage::CircuitOpen | Outage::OverBudget => {
            "The Worker's log names the cause. Weir keeps trying, and recovers by itself."
        }
    }
}
