import assert from "node:assert/strict";
import { hash } from "node:crypto";
import { after, beforeEach, test } from "node:test";
import { Ratelimit } from "@upstash/ratelimit";
import { Redis } from "@upstash/redis";
import { scratch } from "../../npm/lib/scratch.ts";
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
  assert.partialDeepStrictEqual(usage, { trips: 2, commands: 6 });
});

test("Upstash's own limiter works, at the cost that Upstash states", async () => {
  const redis = new Redis({ url: front.url, token: front.token });
  const limiter = new Ratelimit({ redis, limiter: Ratelimit.slidingWindow(2, "36500 d") });
  await limiter.limit("loads the script");
  assert.partialDeepStrictEqual(await front.measure(() => limiter.limit("a")), { trips: 1, commands: 5 });
  assert.partialDeepStrictEqual(await front.measure(() => limiter.limit("a")), { trips: 1, commands: 4 });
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

async function startFront(t, options) {
  const to = await Front.start({ keyLocking: true, ...options });
  t.after(() => to.stop());
  const run = async (script, ...words) =>
    (await ask("/", ["EVAL", script, ...(words.length ? words : [0])], { to }))[1];
  return { to, run };
}

for (const lua of ["c", "gopher"]) {
  test(`${lua}: replies are converted as Redis converts them`, async (t) => {
    const { to, run } = await startFront(t, { lua });
    const values = 'return {1.9, -1.9, 2^53 - 1, true, false, "é\\r\\n", {}, {{"a"}}, {ok = "FINE"}, nil, "lost"}';
    assert.deepEqual(await run(values), { result: [1, -1, 2 ** 53 - 1, 1, null, "é\r\n", [], [["a"]], "FINE"] });
    assert.deepEqual(await run("return"), { result: null });
    assert.deepEqual(await run('return redis.error_reply("MINE no")'), { error: "MINE no" });
    const seen = `return {redis.call("SET", "a", 1893456000001).ok, redis.call("GET", "a"), redis.call("INCR", "a"),
      tostring(redis.call("GET", "none")), redis.pcall("LPUSH", "a", 1).err:sub(1, 9), #ARGV}`;
    assert.deepEqual(await run(seen), { result: ["OK", "1893456000001", 1893456000002, "false", "WRONGTYPE", 0] });
    assert.equal((await run("return ARGV[1]", 0, "x".repeat(100_000))).result.length, 100_000);
    assert.match((await run('redis.call("LPUSH", "a", 1)')).error, /^WRONGTYPE/);
    assert.match((await run('redis.call("GET", {})')).error, /must be strings or integers/);
    assert.match((await run("return missing")).error, /nonexistent global variable 'missing'/);
    assert.match((await run("leak = 1")).error, /readonly table/);
    assert.match((await run("return (")).error, /Error compiling/);
    const inTransaction = [
      ["SET", "n", 1],
      ["EVAL", 'return redis.call("INCR", "n")', 0],
    ];
    assert.deepEqual(await ask("/multi-exec", inTransaction, { to }), [200, [{ result: "OK" }, { result: 2 }]]);
  });

  test(`${lua}: scripts are atomic, and billed alike`, async (t) => {
    const { to, run } = await startFront(t, { lua });
    const add = `${FLAG}redis.call("SET", KEYS[1], (redis.call("GET", KEYS[1]) or 0) + 1)`;
    const usage = await to.measure(() => Promise.all(Array.from({ length: 50 }, () => run(add, 1, "n"))));
    assert.equal(await to.call("GET", "n"), "50");
    assert.equal(usage.commands, 150);
  });

  test(`${lua}: a stopped script keeps its earlier writes, and cannot write on`, async (t) => {
    const { to, run } = await startFront(t, { lua });
    const stubborn = 'pcall(error) for _ = 1, 3 do pcall(redis.call, "INCR", "n") end return "done"';
    for (const after of [0, 1, 2, 3, 4]) {
      await to.call("SET", "n", 0);
      to.fail("stop-script", { after, times: 1 });
      assert.deepEqual(
        await run(stubborn),
        after > 3 ? { result: "done" } : { error: "ERR script exceeded the time limit" },
      );
      assert.equal(await to.call("GET", "n"), String(Math.min(after, 3)));
    }
  });

  test(`${lua}: a small Redis fills up, and takes writes again once there is room`, async (t) => {
    const { to, run } = await startFront(t, { lua, maxRedisBytes: 2_000_000 });
    const fill = 'for i = 1, 100 do redis.call("RPUSH", "list", string.rep("x", 50000)) end';
    assert.match((await run(fill)).error, /^ERR DB capacity quota exceeded/);
    const length = await to.call("LLEN", "list");
    assert.ok(length > 20 && length <= 40, `${length} items`);
    assert.deepEqual(await run('redis.call("DEL", "list") return redis.call("INCR", "n")'), { result: 1 });
  });

  test(`${lua}: a stopped Redis is unreachable, and returns with the data in its folder`, async (t) => {
    const { to, run } = await startFront(t, { lua, dataDir: scratch(), token: "fixed" });
    const add = 'return redis.call("INCR", "n")';
    await run(add);
    await to.stopRedis();
    await assert.rejects(run(add), /fetch failed/);
    await to.startRedis();
    assert.match(await refusal("/", ["EVALSHA", hash("sha1", add), 0], { to }), /^400 NOSCRIPT/);
    assert.deepEqual(await run(add), { result: 2 });
    assert.equal((await to.usage()).commands, 5);
    assert.equal(to.token, "fixed");
  });
}

test("gopher-lua's differences from C Lua show", async (t) => {
  const { run } = await startFront(t, { lua: "gopher" });
  assert.deepEqual(await run('return select("#", string.match("a", "b"))'), { result: 0 });
  assert.deepEqual(await run('return tostring(tonumber("inf"))'), { result: "nil" });
  assert.deepEqual(await run('local a, b = "x", "y" a, b = b, a return a .. b'), { result: "yy" });
  const counter = "local n = 1 local function add() n = n + 1 end pcall(error) add() return n";
  assert.deepEqual(await run(counter), { result: 1 });
  const withList = (length, use) => run(`local list = {} for i = 1, ${length} do list[i] = "k" end return ${use}`);
  assert.deepEqual(await withList(5000, 'redis.call("RPUSH", "list", unpack(list))'), { result: 5000 });
  assert.match((await withList(5200, "(unpack(list))")).error, /registry overflow/);
  assert.deepEqual(await withList(2500, '#table.concat(list, ",")'), { result: 4999 });
  assert.match((await withList(2600, 'table.concat(list, ",")')).error, /registry overflow/);
  assert.deepEqual(await run('return #redis.call("LRANGE", "list", 0, -1)'), { result: 5000 });
});

test("gopher-lua reports each script call's time", async (t) => {
  const { to, run } = await startFront(t, { lua: "gopher" });
  const calls = [];
  to.onScript = (call) => calls.push(call);
  const source = "for _ = 1, 100000 do end";
  await run(source);
  assert.partialDeepStrictEqual(calls, [{ source, digest: hash("sha1", source) }]);
  assert.ok(calls[0].luaMs > 0);
});

test("a subscription streams messages for one command, until Redis goes down", async () => {
  const start = await front.usage();
  const response = await send("/subscribe/a%2Fb");
  assert.equal(response.headers.get("content-type"), "text/event-stream");
  await front.call("PUBLISH", "a/b", "x,y");
  await front.call("PUBLISH", "a/b", "z");
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let text = "";
  while (!text.endsWith("z\n\n")) text += (await reader.read()).value;
  assert.equal(text, "data: subscribe,a/b,1\n\ndata: message,a/b,x,y\n\ndata: message,a/b,z\n\n");
  assert.deepEqual(await front.usage(start), { trips: 1, commands: 1, bytes: text.length });
  front.fail("down");
  await assert.rejects(reader.read());
  await assert.rejects(send("/subscribe/a"));
});

test("the link counts bytes, adds latency, and shares its speed", async (t) => {
  const { to } = await startFront(t, { latencyMs: 100 });
  const elapsed = async (work) => {
    const start = performance.now();
    await work();
    return performance.now() - start;
  };
  assert.ok((await elapsed(() => ask("/", ["PING"], { to }))) > 95);
  assert.equal((await to.usage()).bytes, '["PING"]{"result":"PONG"}'.length);
  to.latencyMs = 0;
  to.bytesPerSecond = 1_000_000;
  const upload = () => ask("/", ["SET", "a", "x".repeat(100_000)], { to });
  assert.ok((await elapsed(() => Promise.all([upload(), upload()]))) > 190);
});
