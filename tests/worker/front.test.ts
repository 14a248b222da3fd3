import assert from "node:assert/strict";
import { hash } from "node:crypto";
import { after, beforeEach, test } from "node:test";
import { Ratelimit } from "@upstash/ratelimit";
import { Redis } from "@upstash/redis";
import { Front } from "../../npm/local/front/index.ts";

const FLAG = "#!lua flags=allow-key-locking\n";

const front = await Front.start({ maxRequestBytes: 100_000, keyLocking: true });
after(() => front.stop());
beforeEach(async () => {
  front.heal();
  await front.wipe();
});

function send(path, body, { to = front, headers, ...init } = {}) {
  return fetch(to.url + path, {
    method: "POST",
    body: Array.isArray(body) ? JSON.stringify(body) : body,
    headers: { authorization: `Bearer ${to.token}`, ...headers },
    ...init,
  });
}

async function ask(path, body, options) {
  const response = await send(path, body, options);
  return [response.status, await response.json()];
}

async function refusal(path, body, options) {
  const [status, { error }] = await ask(path, body, options);
  return `${status} ${error}`;
}

const commands = (...lines) => lines.map((line) => line.split(" "));

test("a command answers with its result, or with 400 and its error", async () => {
  assert.deepEqual(await ask("/", ["INCRBY", "n", 5]), [200, { result: 5 }]);
  assert.deepEqual(await ask("/", ["MGET", "n", "none"]), [200, { result: ["5", null] }]);
  assert.match(await refusal("/", ["LPUSH", "n", "x"]), /^400 WRONGTYPE/);
  assert.match(await refusal("/", ["BLPOP", "list", 0]), /^400 .*not allowed/);
  assert.match(await refusal("/", ["GET", { a: 1 }]), /^400 ERR/);
  assert.match(await refusal("/", "["), /^400 ERR/);
});

test("the token comes in a header or in the query", async () => {
  const stranger = { headers: { authorization: "Bearer wrong" } };
  assert.match(await refusal("/", ["PING"], stranger), /^401 WRONGPASS/);
  assert.deepEqual(await ask(`/?_token=${front.token}`, ["PING"], stranger), [200, { result: "PONG" }]);
  assert.match(await refusal("/", ["PING"], { method: "DELETE" }), /^405/);
});

test("a pipeline and a transaction carry on past a failed command", async () => {
  for (const path of ["/pipeline", "/multi-exec"]) {
    const [status, items] = await ask(path, commands("SET a x", "INCR a", "GET a"));
    assert.equal(status, 200);
    assert.deepEqual([items[0], items[2]], [{ result: "OK" }, { result: "x" }]);
    assert.match(items[1].error, /not an integer/);
  }
});

test("a malformed transaction is refused whole", async () => {
  assert.match(await refusal("/multi-exec", commands("SET a x", "GET")), /^400 ERR wrong number/);
  assert.equal(await front.call("EXISTS", "a"), 0);
});

test("bytes survive only base64 and RESP2", async () => {
  const base64 = { headers: { "upstash-encoding": "base64" } };
  assert.deepEqual(await ask("/set/a%2Fb?EX=100", new Uint8Array([0xff, 0]), base64), [200, { result: "OK" }]);
  assert.equal(await front.call("TTL", "a/b"), 100);
  assert.deepEqual(await ask("/", ["MGET", "a/b"], base64), [200, { result: ["/wA="] }]);
  assert.deepEqual(await ask("/", ["GET", "a/b"]), [200, { result: "\ufffd\0" }]);
  const resp2 = { headers: { "upstash-response-format": "resp2" } };
  const raw = await send("/pipeline", commands("MGET a/b none", "PING"), resp2);
  assert.equal(Buffer.from(await raw.arrayBuffer()).toString("latin1"), "*2\r\n$2\r\n\xff\0\r\n$-1\r\n+PONG\r\n");
  assert.match(await refusal("/multi-exec", [["PING"]], resp2), /^400/);
});

test("each write advances the sync token", async () => {
  const token = async () => (await send("/", ["INCR", "n"])).headers.get("upstash-sync-token");
  assert.notEqual(await token(), await token());
});

test("oversized requests and keys are refused", async () => {
  assert.match(await refusal("/", ["SET", "a", "x".repeat(100_000)]), /^400 ERR max request size exceeded/);
  assert.match(await refusal("/", ["GET", "k".repeat(33_000)]), /^400 ERR max key size exceeded/);
});

test("a flagged script is known by its own digest until scripts are flushed", async () => {
  const script = `${FLAG}return redis.call("INCR", KEYS[1])`;
  const digest = hash("sha1", script);
  assert.match(await refusal("/", ["EVALSHA", digest, 1, "n"]), /^400 NOSCRIPT/);
  assert.deepEqual(await ask("/", ["EVAL", script, 1, "n"]), [200, { result: 1 }]);
  assert.deepEqual(await ask("/", ["EVALSHA", digest, 1, "n"]), [200, { result: 2 }]);
  await front.call("SCRIPT", "FLUSH");
  assert.match(await refusal("/", ["EVALSHA", digest, 1, "n"]), /^400 NOSCRIPT/);
  assert.deepEqual(await ask("/", ["SCRIPT", "LOAD", script]), [200, { result: digest }]);
  assert.deepEqual(await ask("/", ["SCRIPT", "EXISTS", digest]), [200, { result: [1] }]);
});

test("a flagged script may touch only its declared keys, and keeps its other flags and line numbers", async () => {
  const body = 'return redis.call("MGET", KEYS[1], "b")';
  assert.match(await refusal("/", ["EVAL", FLAG + body, 1, "a"]), /^400 ERR Dynamic keys are not allowed/);
  assert.deepEqual(await ask("/", ["EVAL", FLAG + body, 2, "a", "b"]), [200, { result: [null, null] }]);
  assert.deepEqual(await ask("/", ["EVAL", body, 1, "a"]), [200, { result: [null, null] }]);
  const readOnly = '#!lua flags=no-writes,allow-key-locking\nreturn redis.call("INCR", KEYS[1])';
  assert.match(await refusal("/", ["EVAL", readOnly, 1, "a"]), /^400 .*read-only/);
  assert.match(await refusal("/", ["EVAL", `${FLAG}\nerror("here")`, 0]), /:3: here/);
});

test("without key locking, the flag is refused as stock Redis refuses it", async (t) => {
  const stock = await Front.start({ keyLocking: false });
  t.after(() => stock.stop());
  assert.match(await refusal("/", ["EVAL", `${FLAG}return 1`, 0], { to: stock }), /^400 ERR Unexpected flag/);
});

test("the bill has each script call, each command inside, and nothing free", async () => {
  const script = `${FLAG}redis.call("INCR", KEYS[1]) return redis.call("GET", KEYS[1])`;
  const usage = await front.measure(async () => {
    await ask("/pipeline", [["EVAL", script, 1, "n"], ["PING"], ["GET", "n"]]);
    await ask("/multi-exec", commands("INCR n", "INCR n"));
    await front.call("GET", "n");
  });
  assert.deepEqual(usage, { trips: 2, commands: 6 });
});

test("Upstash's own limiter works, at the cost that Upstash states", async () => {
  const redis = new Redis({ url: front.url, token: front.token });
  const limiter = new Ratelimit({ redis, limiter: Ratelimit.slidingWindow(2, "36500 d") });
  await limiter.limit("loads the script");
  assert.deepEqual(await front.measure(() => limiter.limit("a")), { trips: 1, commands: 5 });
  assert.deepEqual(await front.measure(() => limiter.limit("a")), { trips: 1, commands: 4 });
  assert.equal((await limiter.limit("a")).success, false);
});

for (const [fault, seen, ran] of [
  ["down", /fetch failed/, false],
  ["hung", /timeout/, false],
  ["5xx", /^502 <html>/, false],
  ["quota", /^400 .*ERR max requests limit exceeded/, false],
  ["full", /^400 .*ERR DB capacity quota exceeded/, false],
  ["bad-token", /^401 .*WRONGPASS/, false],
  ["lose-reply", /fetch failed/, true],
  ["garbage", /^200 .*\ufffd/, true],
  ["slow", /^200 {"result":1}/, true],
]) {
  test(`the fault "${fault}" strikes once, and the command ${ran ? "runs" : "does not run"}`, async () => {
    front.fail(fault, { times: 1, ms: 20, when: ([[name]]) => name === "INCR" });
    assert.deepEqual(await ask("/", ["GET", "n"]), [200, { result: null }]);
    const outcome = await send("/", ["INCR", "n"], { signal: fault === "hung" ? AbortSignal.timeout(500) : null }).then(
      async (response) => `${response.status} ${await response.text()}`,
      (error) => error.message,
    );
    assert.match(outcome, seen);
    assert.deepEqual(await ask("/", ["INCR", "n"]), [200, { result: ran ? 2 : 1 }]);
  });
}

test("a full database still reads and deletes, and fails a script's write", async () => {
  await front.call("SET", "a", "x");
  front.fail("full");
  assert.deepEqual(await ask("/pipeline", commands("GET a", "DEL a")), [200, [{ result: "x" }, { result: 1 }]]);
  const script = `${FLAG}return redis.call("INCR", KEYS[1])`;
  assert.match(await refusal("/", ["EVAL", script, 1, "n"]), /^400 ERR DB capacity quota exceeded/);
});
