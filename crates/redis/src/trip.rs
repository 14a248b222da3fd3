//! Sends a list of operations as one pipeline, and gives each its reply.

use serde::Deserialize;
use serde_json::Value;
use weir_platform::Context;
use weir_platform::host::{FetchError, RestCall, RestReply};
use weir_platform::metrics::REDIS_COMMANDS;
use weir_platform::time::Millis;

use crate::lane::Lane;
use crate::op::Kind;
use crate::{Arg, Op, Outage, Redis, RedisError, Reply, Script, Words};

/// The first try, and resends after a missing script, a refused flag and a lost reply.
const MAX_TRIES: u32 = 4;

/// The operations that travel as one command, each with its place in the trip.
struct Group<'a> {
    kind: Kind,
    ops: Vec<(usize, &'a Op)>,
}

#[derive(Deserialize)]
struct Item {
    #[serde(default)]
    result: Value,
    error: Option<String>,
}

impl Redis {
    pub(crate) async fn trip(
        &'static self,
        cx: &Context,
        lane: Lane,
        ops: &[Op],
        timeout: Millis,
    ) -> Vec<Reply> {
        let now = cx.now();
        let mut replies: Vec<Reply> = vec![Err(RedisError::NotRun(Outage::OverBudget)); ops.len()];
        let mut unanswered: Vec<(usize, &Op)> = ops.iter().enumerate().collect();
        // Redis nearly always has the script, from some other isolate, so the digest goes first.
        let (mut time_left, mut may_repeat, mut sends_source) = (timeout, true, false);
        for _ in 0..MAX_TRIES {
            if cx.spend_subrequest().is_err() {
                break;
            }
            let groups = group(std::mem::take(&mut unanswered));
            let body = self.encode(&groups, now, sends_source);
            let results = self.post(cx, body, groups.len(), time_left).await;
            let is_lost = matches!(
                results,
                Err(RedisError::MayHaveRun(Outage::Unreachable | Outage::BadReply))
            );
            let results = results.unwrap_or_else(|error| vec![Err(error); groups.len()]);
            for (group, result) in groups.iter().zip(results) {
                let needs_source = self.needs_source(&result);
                sends_source |= needs_source;
                // This is the answer if there turns out to be no time to send the source.
                let result =
                    if needs_source { Err(RedisError::NotRun(Outage::TimedOut)) } else { result };
                for (&(place, op), reply) in group.ops.iter().zip(split(cx, group, result)) {
                    if needs_source || (is_lost && may_repeat && op.is_repeatable) {
                        unanswered.push((place, op));
                    }
                    if let Some(slot) = replies.get_mut(place) {
                        *slot = keep_doubt(slot, reply);
                    }
                }
            }
            may_repeat &= !is_lost;
            if unanswered.is_empty() {
                break;
            }
            time_left = (now + timeout).saturating_sub(cx.now());
            if time_left == 0 {
                break;
            }
        }
        self.record_trip(cx, lane, replies.iter().find_map(|reply| reply.as_ref().err()?.outage()));
        replies
    }

    /// The pipeline as JSON. `lua/batch.lua` gives the layout of a script's arguments.
    fn encode(&self, groups: &[Group], now: Millis, sends_source: bool) -> Vec<u8> {
        let mut body = Vec::new();
        for group in groups {
            let ops = || group.ops.iter().map(|(_, op)| &op.words);
            let runs = || group.ops.chunk_by(|(_, one), (_, next)| order(one) == order(next));
            let mut head = Words::default();
            match group.kind {
                Kind::Get => "MGET".write(&mut head),
                Kind::Command(name) => name.write(&mut head),
                Kind::Script(_) => {
                    let scripts: Vec<_> = runs().filter_map(|run| script(run.first()?.1)).collect();
                    let program = self.programs.of(&scripts);
                    let (command, text) = match sends_source {
                        true => ("EVAL", &program.source()),
                        false => ("EVALSHA", &program.digest),
                    };
                    command.write(&mut head);
                    text.write(&mut head);
                    ops().map(|words| words.key_count).sum::<usize>().write(&mut head);
                }
            }
            body.extend(if body.is_empty() { &b"[["[..] } else { b"],[" });
            body.extend(head.args.get(1..).unwrap_or_default());
            ops().for_each(|words| body.extend(&words.keys));
            let mut tail = Words { args: body, ..Words::default() };
            let is_script = matches!(group.kind, Kind::Script(_));
            if is_script {
                now.write(&mut tail);
            }
            for run in runs() {
                if is_script {
                    run.len().write(&mut tail);
                }
                run.iter().for_each(|(_, op)| tail.args.extend(&op.words.args));
            }
            body = tail.args;
        }
        body.extend(b"]]");
        body
    }

    /// One result per command, or the error that befell them all.
    async fn post(
        &'static self,
        cx: &Context,
        body: Vec<u8>,
        commands: usize,
        timeout: Millis,
    ) -> Result<Vec<Reply>, RedisError> {
        let (url, authorization) = (&*self.pipeline_url, &*self.authorization);
        let sync_token = self.sync_token.borrow().clone();
        let call = RestCall { url, authorization, sync_token, body, timeout };
        let mut reply = cx.host().post_redis(call).await.map_err(|error| match error {
            FetchError::TimedOut => RedisError::MayHaveRun(Outage::TimedOut),
            _ => RedisError::MayHaveRun(Outage::Unreachable),
        })?;
        if let Some(token) = reply.sync_token.take() {
            self.sync_token.replace(Some(token));
        }
        let items = match serde_json::from_slice::<Vec<Item>>(&reply.body) {
            Ok(items) if reply.status == 200 && items.len() == commands => items,
            _ => return Err(whole_trip_error(&reply)),
        };
        cx.record(REDIS_COMMANDS, "", commands as u64);
        let to_reply = |item: Item| match item.error {
            Some(message) => Err(RedisError::from_message(&message)),
            None => Ok(item.result),
        };
        Ok(items.into_iter().map(to_reply).collect())
    }

    /// Whether a script did not run, and would if it were sent again as source.
    fn needs_source(&self, result: &Reply) -> bool {
        let Err(RedisError::Failed(message)) = result else { return false };
        let refuses_flag = message.contains("script shebang");
        if refuses_flag {
            self.programs.drop_key_locking();
        }
        refuses_flag || message.starts_with("NOSCRIPT")
    }
}

fn script(op: &Op) -> Option<&'static Script> {
    if let Kind::Script(script) = op.kind { Some(script) } else { None }
}

/// The operation's place among the shared scripts of one call.
fn order(op: &Op) -> Option<u8> {
    script(op)?.shared_order
}

fn group(ops: Vec<(usize, &Op)>) -> Vec<Group<'_>> {
    let mut groups: Vec<Group> = Vec::new();
    for (place, op) in ops {
        let joins = |group: &&mut Group| match (group.kind, op.kind) {
            (Kind::Script(first), Kind::Script(script)) => first.can_share_call(script),
            (Kind::Get, Kind::Get) => true,
            _ => false,
        };
        let has_room = |group: &&mut Group| {
            let weights = group.ops.iter().map(|(_, earlier)| earlier.weight);
            op.weight == 0 || weights.sum::<usize>() + op.weight <= Op::MAX_WEIGHT
        };
        match groups.iter_mut().rfind(joins).filter(has_room) {
            Some(group) => group.ops.push((place, op)),
            None => groups.push(Group { kind: op.kind, ops: vec![(place, op)] }),
        }
    }
    groups.iter_mut().for_each(|group| group.ops.sort_by_key(|(_, op)| order(op)));
    groups
}

/// A refused resend does not undo a first try that may have run.
fn keep_doubt(earlier: &Reply, later: Reply) -> Reply {
    match (earlier, later) {
        (Err(RedisError::MayHaveRun(_)), Err(RedisError::NotRun(outage))) => {
            Err(RedisError::MayHaveRun(outage))
        }
        (_, later) => later,
    }
}

/// Quota errors have no documented status, so the text counts for more than the status does.
fn whole_trip_error(reply: &RestReply) -> RedisError {
    let message = serde_json::from_slice::<Item>(&reply.body).ok().and_then(|item| item.error);
    match (message.as_deref().map(RedisError::from_message), reply.status) {
        (Some(error), _) if error.outage().is_some() => error,
        (_, 401 | 403) => RedisError::NotRun(Outage::TokenRefused),
        (_, 429) => RedisError::NotRun(Outage::OverQuota),
        (Some(error), 400 | 413) => error,
        _ => RedisError::MayHaveRun(Outage::BadReply),
    }
}

/// Deals a group's result out to its operations.
fn split(cx: &Context, group: &Group, result: Reply) -> Vec<Reply> {
    let key_count = || group.ops.iter().map(|(_, op)| op.words.key_count).sum::<usize>();
    match (group.kind, result) {
        (Kind::Command(_), result) => vec![result],
        (_, Err(error)) => vec![Err(error); group.ops.len()],
        (Kind::Get, Ok(Value::Array(values))) if values.len() == key_count() => {
            let mut values = values.into_iter();
            let mut take = |count| Ok(values.by_ref().take(count).collect());
            group.ops.iter().map(|(_, op)| take(op.words.key_count)).collect()
        }
        (Kind::Script(_), Ok(Value::Array(mut values))) if values.len() == group.ops.len() + 1 => {
            let commands = values.pop().and_then(|count| count.as_u64()).unwrap_or_default();
            cx.record(REDIS_COMMANDS, "", commands);
            values.into_iter().map(script_reply).collect()
        }
        _ => vec![Err(RedisError::MayHaveRun(Outage::BadReply)); group.ops.len()],
    }
}

/// `lua/batch.lua` reports an operation that raised an error as `{"!error", message}`.
fn script_reply(value: Value) -> Reply {
    match value.as_array().map(Vec::as_slice) {
        Some([mark, Value::String(message)]) if mark == "!error" => {
            Err(RedisError::from_message(message))
        }
        _ => Ok(value),
    }
}
