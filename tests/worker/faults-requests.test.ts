// Faults of everything but the stores: the origin, clients, and the isolate itself.
import assert from "node:assert/strict";
import { connect } from "node:net";
import { after, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { failD1, skip, startFaulty, trap, wasmBytes } from "./support/faults.ts";
import { API_KEY, eventually, startWeir } from "./support/weir.ts";

const config = `
redis.timeout = "5s"
limits.api = { limit = 1000000, per = "1h" }
counters.views = {}
snapshots.report = { url = "/dying", fallback = "later" }
rankings.top = { counter = "views" }
caches.pages = { ttl = "1h", origin_timeout = "2s", lease = "2s" }
queues.jobs = { lease = "1s" }
topics.news = {}
routes = [
  { path = "/cached/{*rest}", cache = "pages", count = { counter = "views", key = "cached" } },
  { path = "/limited/{*rest}", limits = [{ name = "api" }] },
]`;

function origin({ url }, response) {
  if (url.includes("hung")) return undefined;
  if (!/dying|stalled/.test(url)) return { body: "whole" };
  response.writeHead(200, { "content-length": 100 }).write("half", () => url.includes("dying") && response.destroy());
}

const weir = await startFaulty({ config, origin, isolates: 1 });
after(() => weir.stop());

const page = async (path) => (await weir.fetch(path)).text();
const views = async (key) => (await weir.api("GET", `/counters/views?key=${key}`)).body.values[key];

async function assertServes() {
  assert.equal((await weir.api("POST", "/limits/api", { key: "a" })).body.degraded, false);
  assert.equal(await page(`/cached/${Math.random()}`), "whole");
}

test("an origin that hangs or dies mid-body is never stored, counted or passed off as whole", async () => {
  assert.equal((await weir.fetch("/cached/hung")).status, 504);
  assert.equal((await weir.fetch("/cached/dying")).status, 502);
  await assert.rejects(page("/limited/dying"));
  await assert.rejects(page("/dying"));
  assert.equal(await views("cached"), 0);
  assert.equal(await weir.cron(), "exception");
  assert.equal((await weir.api("GET", "/snapshots/report")).body, "later");
  await assertServes();
});

/** Sends each request on a connection of its own, and cuts them all once the last has begun. */
async function hangUp(requests) {
  const send = (text) =>
    new Promise((resolve, reject) => {
      const socket = connect(Number(new URL(weir.url()).port), "127.0.0.1").on("error", reject);
      socket.write(text, () => resolve(socket));
    });
  const sockets = await Promise.all(requests.map(send));
  await wasmBytes(weir);
  for (const socket of sockets) socket.resetAndDestroy();
}

const head = (line, more = "") =>
  `${line} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer ${API_KEY}\r\n${more}\r\n`;

test("clients that hang up in their thousands leave no memory behind", async () => {
  const waiting = [
    head("GET /hung"),
    head("GET /limited/hung"),
    head("GET /cached/stalled"),
    head("GET /_weir/v1/topics/news?wait_ms=60000"),
    head("GET /_weir/v1/topics/news", "accept: text/event-stream\r\n"),
    `${head("POST /_weir/v1/counters/views", "transfer-encoding: chunked\r\n")}1\r\n{\r\n`,
    `${head("POST /_weir/v1/counters/views", "content-length: 100\r\n")}{`,
  ];
  const levels = [];
  for (let wave = 0; wave < 8; wave += 1) {
    for (let burst = 0; burst < 10; burst += 1) await hangUp(Array(30).fill(waiting).flat());
    levels.push(await wasmBytes(weir));
    // Only the sweep, minutes later, frees what a cancelled request held.
    await skip(weir, 3 * 60_000);
    await assertServes();
  }
  // A wave leaves about 3.5 MB. Up to three can wait for a sweep, depending on how they are timed.
  assert.ok(levels.at(-1) < 20 * 2 ** 20, `Wasm memory went on growing: ${levels}`);
  assert.deepEqual(
    weir.logs.filter((line) => /panicked|restarting|Cannot perform/.test(line)),
    [],
  );
});

test("a client that hangs up while it leads a shared trip strands no other", async () => {
  const held = Promise.withResolvers();
  weir.redis.before = () => held.promise;
  const body = JSON.stringify({ key: "shared" });
  const add = head("POST /_weir/v1/counters/views", `content-length: ${body.length}\r\n`) + body;
  const staying = Array.from({ length: 20 }, () => [
    hangUp([add]),
    weir.api("POST", "/counters/views", { key: "stays" }),
  ]);
  await Promise.all(staying.map(([left]) => left));
  held.resolve();
  for (const [, reply] of staying) assert.equal((await reply).status, 200);
  assert.equal(await views("stays"), 20);
  assert.ok((await views("shared")) <= 20);
});

test("after a trap, the requests under way end and the next is served", async () => {
  await weir.api("POST", "/counters/views", { key: "trap" });
  const underWay = weir.api("GET", "/topics/news?wait_ms=1000", undefined, { signal: AbortSignal.timeout(20_000) });
  await sleep(100);
  assert.equal((await trap(weir)).status, 500);
  await assertServes();
  assert.ok([200, 500].includes((await underWay).status));
  assert.equal(await views("trap"), 1);
});

test("with Redis empty and D1 hung, pages, limits and rankings still answer", async (t) => {
  t.after(() => failD1(weir, "none"));
  await weir.restart({ config: config.replace('"5s"', '"1s"') });
  await Promise.all([weir.redis.wipe(), failD1(weir, "hung")]);
  const signal = AbortSignal.timeout(20_000);
  const replies = await Promise.all([
    weir.fetch("/cached/page", { signal }),
    weir.fetch("/limited/page", { signal }),
    weir.api("GET", "/rankings/top", undefined, { signal }),
    weir.api("GET", "/snapshots/report", undefined, { signal }),
  ]);
  assert.deepEqual(
    replies.map(({ status }) => status),
    [200, 200, 200, 200],
  );
});

test("an isolate that is killed in mid-work leaves no lock, fill, job or count stuck", async () => {
  await weir.api("POST", "/counters/views", { key: "killed", by: 7 });
  await weir.api("POST", "/queues/jobs/jobs", { payload: "killed" });
  await weir.api("POST", "/queues/jobs/claim");
  const { fence } = (await weir.api("POST", "/locks", { key: "killed", ttl_ms: 1000 })).body;
  weir.origin.handler = () => undefined;
  const asked = weir.origin.requests.length;
  const doomed = Promise.allSettled([page("/cached/killed"), weir.admin("POST", "/cron")]);
  await eventually(() => weir.origin.requests.length >= asked + 2);
  await weir.restart({ config });
  await doomed;

  weir.origin.handler = origin;
  assert.equal(await page("/cached/killed"), "whole");
  assert.ok((await weir.api("POST", "/locks", { key: "killed", ttl_ms: 1, wait_ms: 10_000 })).body.fence > fence);
  assert.equal((await weir.api("POST", "/queues/jobs/claim", { wait_ms: 10_000 })).body.jobs[0].payload, "killed");
  await weir.cron();
  assert.equal(await views("killed"), 7);
});

test("the tests notice an invocation that goes past the free plan's limits", async () => {
  const greedy = await startWeir({ wrapper: "./tests/worker/support/greedy.js" });
  await Promise.all(["/subrequests", "/queries"].map((path) => greedy.fetch(path)));
  await eventually(() => greedy.logs.filter((line) => line.startsWith("Past")).length === 2);
  await assert.rejects(greedy.stop(), /(?=.*limit on subrequests)(?=.*limit on queries)/s);
});
