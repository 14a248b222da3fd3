// Writes the fixture, by using every feature of a built checkout of the first release (64dd686):
//
//   node tests/worker/stored/generate.ts PATH_TO_THAT_CHECKOUT
//
// Run it only to add a kind of data. Output from a later build would prove nothing.
import assert from "node:assert/strict";
import { resolve } from "node:path";
import { bundleWrapped } from "../../../npm/local/workerd.ts";
import { type ApiOptions, eventually } from "../support/weir.ts";
import { DAY, dumpD1, dumpRedis, HOUR, MINUTE, STORED_AT, setClock, startEmpty, writeLines } from "./fixture.ts";

const checkout = process.argv[2];
assert.ok(checkout, "name the released checkout");
const released = `import { weir } from ${JSON.stringify(resolve(checkout, "src/runtime/worker.js"))};`;

const weir = await startEmpty({
  front: { lua: "c" },
  bundle: (config, ...wrappers) => bundleWrapped(released, config, wrappers),
  origin: ({ url, headers }) => ({
    headers: {
      date: new Date(STORED_AT).toUTCString(),
      "content-type": "text/plain",
      "weir-tag": `site, ${url.split("/").at(-1)}`,
      etag: '"v1"',
      ...(url.endsWith("varied") && { vary: "accept-language" }),
    },
    body: url.endsWith("varied") ? `stored in ${headers["accept-language"]}` : `stored ${url}`,
  }),
});

/** What Weir chose and the test needs to know, such as ids and receipts. */
const replies: Record<string, unknown> = {};
const once = (key: string): ApiOptions => ({ headers: { "idempotency-key": key } });

async function call(method: string, path: string, body?: unknown, options?: ApiOptions) {
  const reply = await weir.admin(method, path, body, options);
  assert.ok(reply.status < 300, `${method} ${path}: ${reply.status} ${JSON.stringify(reply.body)}`);
  return reply.body;
}

async function freshIsolate(): Promise<void> {
  await weir.restart();
  weir.redis.heal();
  await setClock(weir, STORED_AT);
}

async function storeLimits(): Promise<void> {
  await setClock(weir, STORED_AT - 20 * MINUTE);
  await call("POST", "/limits/sliding", { key: "ada", cost: 2 });
  await setClock(weir, STORED_AT);
  await call("POST", "/limits/sliding", { key: "ada", cost: 1 });
  await call("POST", "/limits/bucket", { key: "ada", cost: 4 });
  await call("POST", "/limits/daily", { key: "ada", cost: 5 });
  await call("POST", "/limits/monthly", { key: "ada", cost: 600 });
  await call("PUT", "/limits/sliding/plan", { key: "paying", plan: "pro" });
  await call("PUT", "/limits/sliding/plan", { key: "special", limit: 42 });
  await call("PUT", "/limits/sliding/plan", { key: "blocked", limit: 0 });
  for (const ip of ["192.0.2.7", "2001:db8::1"]) await weir.fetch("/login", { ip });
}

async function storeFlushedCounts(): Promise<void> {
  const ago = (ms: number) => new Date(STORED_AT - ms).toISOString();
  await call("POST", "/counters/sales", [
    { key: "tea", by: 100, at: ago(40 * DAY) },
    { key: "tea", by: 3, at: ago(2 * HOUR) },
    { key: "café\n", by: 7 },
    { key: "refunds", by: -2 },
  ]);
  await call(
    "POST",
    "/counters/views",
    ["ada", "bob"].map((visitor) => ({ key: "home", visitor })),
  );
  await weir.fetch("/posts/hello", { ip: "192.0.2.7" });
  await call("GET", "/metrics");
  await call("POST", "/cron");
}

/** Leaves a batch that D1 has and Redis has not settled, with newer adds on top of it. */
async function storeSealedBatch(): Promise<void> {
  await call("POST", "/counters/sales", [
    { key: "tea", by: 10 },
    { key: "sealed", by: 20 },
  ]);
  writeLines("d1-before-batch.jsonl", await dumpD1(weir, "counter_*"));
  let hasSealed = false;
  weir.redis.fail("down", {
    when(commands) {
      if (hasSealed) return true;
      hasSealed = commands.flat().includes("pending");
      return false;
    },
  });
  await weir.cron();
  await freshIsolate();
  assert.ok(await weir.redis.call("HGET", "weir:counters", "#batch"), "no batch is sealed");
  assert.equal((await weir.sql("SELECT 1 FROM counter_totals WHERE key = 'sealed'")).length, 1);
  await call(
    "POST",
    "/counters/sales",
    [
      { key: "tea", by: 1000 },
      { key: "pending", by: 5 },
    ],
    once("add"),
  );
}

async function storeCaches(): Promise<void> {
  for (const name of ["kept", "soft", "hard", "by-path"]) await (await weir.fetch(`/pages/${name}`)).text();
  for (const language of ["en", "fr"]) {
    await (await weir.fetch("/pages/varied", { headers: { "accept-language": language } })).text();
  }
  await eventually(async () => ((await weir.redis.call("KEYS", "weir:cache:pages:*")) as string[]).length >= 7);
  const entries = ["kept", "soft", "hard", "by-key"].map((key) => ({
    key,
    value: `stored ${key}`,
    tags: ["all", key],
  }));
  await call("POST", "/caches/values/set", { entries });
  await call("PUT", "/caches/values?key=bytes", new Uint8Array([0, 255, 10]));
  replies.lease = (await weir.api("GET", "/caches/values?key=leased")).headers.get("weir-lease");
  for (const cache of ["pages", "values"]) {
    await call("POST", `/caches/${cache}/purge`, { tags: ["soft"], soft: true });
    await call("POST", `/caches/${cache}/purge`, { tags: ["hard"] });
  }
  await call("POST", "/caches/pages/purge", { paths: ["/pages/by-path"] });
  await call("POST", "/caches/values/purge", { keys: ["by-key"] });
}

async function storeLocks(): Promise<void> {
  replies.held = await call("POST", "/locks", { key: "held", owner: "ada", ttl_ms: HOUR });
  replies.released = await call("POST", "/locks", { key: "released", owner: "ada", ttl_ms: HOUR });
  await call("POST", "/locks/release", { key: "released", owner: "ada" });
}

async function storeJobs(queue: string): Promise<void> {
  const post = (action: string, body: unknown, options?: ApiOptions) =>
    call("POST", `/queues/${queue}/${action}`, body, options);
  await post(
    "jobs",
    ["done", "leased", "retrying", "dead"].map((payload) => ({ payload })),
  );
  const [done, leased, retrying, dead] = (await post("claim", { max: 4 })).jobs;
  await post("ack", { receipt: done.receipt });
  await post("retry", { receipt: retrying.receipt, delay_ms: 10 * MINUTE, error: "try later" });
  await post("retry", { receipt: dead.receipt, dead: true, error: "no such user" });
  const waiting = [
    { payload: { ready: "é" } },
    { payload: "delayed", delay_ms: 20 * MINUTE },
    { payload: "unique", unique: "u" },
    { payload: "first of group", group: "g" },
    { payload: "second of group", group: "g" },
  ];
  const { ids } = await post("jobs", waiting, once("enqueue"));
  replies[queue] = { leased, dead, waiting, ids };
}

async function storeTopicsAndOutage(): Promise<void> {
  replies.events = await call("POST", "/topics/orders", [{ payload: 1 }, { payload: 2 }], once("publish"));
  weir.redis.fail("down");
  assert.ok((await call("POST", "/topics/orders", { payload: 3 })).degraded);
  assert.ok((await call("POST", "/queues/durable/jobs", { payload: "only in D1" })).degraded);
  await freshIsolate();
}

/** Leaves units prepaid to an isolate that is gone. */
async function storeHold(): Promise<void> {
  for (let i = 0; i < 40; i += 1) await call("POST", "/limits/hot", { key: "ada" });
  weir.redis.fail("down");
  await freshIsolate();
  replies.hot = await call("GET", "/limits/hot?key=ada");
  const [key = ""] = (await weir.redis.call("KEYS", "weir:limit:hot:*")) as string[];
  assert.match(String(await weir.redis.call("GET", key)), /\|\w+:\w+:\w+,$/, "no units are prepaid");
}

try {
  await storeLimits();
  await storeFlushedCounts();
  await storeSealedBatch();
  await storeCaches();
  await storeLocks();
  await storeJobs("durable");
  await storeJobs("light");
  await storeTopicsAndOutage();
  await storeHold();
  writeLines("redis.jsonl", await dumpRedis(weir));
  writeLines("d1.jsonl", await dumpD1(weir));
  writeLines("replies.jsonl", Object.entries(replies));
} finally {
  await weir.stop();
}
