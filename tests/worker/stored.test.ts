// Today's build reads all that the first release stored. stored/generate.ts shows how each thing got there.
import assert from "node:assert/strict";
import { test } from "node:test";
import { HOUR, loadD1, loadRedis, MINUTE, readLines, STORED_AT, setClock, startEmpty } from "./stored/fixture.ts";

const replies = Object.fromEntries(readLines("replies.jsonl"));
const once = (key) => ({ headers: { "idempotency-key": key } });
const includes = assert.partialDeepStrictEqual;

/** Loads the fixture under the released migrations, and then upgrades. */
async function upgrade(t, { redis = true, d1 = ["d1.jsonl"] } = {}) {
  const weir = await startEmpty({ origin: () => ({ headers: { "cache-control": "no-store" }, body: "new" }) }, t);
  if (redis) await loadRedis(weir, "redis.jsonl");
  for (const file of d1) await loadD1(weir, file);
  await weir.workerd.migrate();
  await setClock(weir, STORED_AT + 1000);
  const get = async (path) => (await weir.admin("GET", path)).body;
  const post = async (path, body, options) => (await weir.admin("POST", path, body, options)).body;
  return { weir, get, post };
}

async function checkPlans(get) {
  assert.equal((await get("/limits/sliding?key=paying")).limit, 100);
  assert.equal((await get("/limits/sliding?key=special")).limit, 42);
  includes(await get("/limits/sliding?key=blocked"), { allowed: false, reason: "blocked" });
  assert.equal((await get("/limits/sliding/plan?key=paying")).plan, "pro");
}

async function checkBuilds(get) {
  const ranked = async (name) => (await get(`/rankings/${name}`)).items.map(({ key, score }) => [key, score]);
  assert.deepEqual(await ranked("best"), [
    ["tea", 103],
    ["café\n", 7],
    ["refunds", -2],
  ]);
  assert.deepEqual(await ranked("week"), [
    ["café\n", 7],
    ["tea", 3],
    ["refunds", -2],
  ]);
  assert.equal(await get("/snapshots/report"), "stored /report");
}

async function checkSales(get) {
  const values = { tea: 1113, "café\n": 7, refunds: -2, sealed: 20, pending: 5 };
  const keys = new URLSearchParams(Object.keys(values).map((key) => ["key", key]));
  includes(await get(`/counters/sales?${keys}`), { values, degraded: false });
  const series = async (query) => {
    const { points } = await get(`/counters/sales/series?key=tea&${query}`);
    return points.filter(({ value }) => value !== 0).map(({ at, value }) => [at.slice(0, 13), value]);
  };
  assert.deepEqual(await series("by=hour"), [
    ["2090-06-15T10", 3],
    ["2090-06-15T12", 1010],
  ]);
  assert.deepEqual(await series("by=day&from=2090-05-01"), [
    ["2090-05-06T00", 100],
    ["2090-06-15T00", 1013],
  ]);
}

test("limits, plans, locks, builds and metrics", async (t) => {
  const { weir, get, post } = await upgrade(t);
  const remaining = async (name, key = "ada") => (await get(`/limits/${name}?key=${key}`)).remaining;

  await t.test("metrics keep their totals", async () => {
    assert.match(await get("/metrics"), /^weir_limit_allowed_total\{limit="sliding"\} 4$/m);
  });

  await t.test("each algorithm keeps what was used", async () => {
    const left = { sliding: 7, bucket: 20, daily: 5, monthly: 400, hot: replies.hot.remaining };
    for (const [name, units] of Object.entries(left)) {
      assert.equal(await remaining(name), units, name);
      includes(await post(`/limits/${name}`, { key: "ada" }), { remaining: units - 1, degraded: false }, name);
    }
  });

  await t.test("a visitor is the same client as before", async () => {
    for (const ip of ["192.0.2.7", "2001:db8::1"]) {
      assert.match((await weir.fetch("/login", { ip })).headers.get("ratelimit"), /;r=8;/);
    }
  });

  await t.test("plans and blocks hold", () => checkPlans(get));
  await t.test("rankings and snapshots are served", () => checkBuilds(get));

  await t.test("a lock keeps its holder, and fences go on rising", async () => {
    includes(await get("/locks?key=held"), { held: true, ...replies.held });
    assert.equal((await weir.api("POST", "/locks", { key: "held", ttl_ms: 1000 })).status, 409);
    assert.equal((await post("/locks/renew", { key: "held", owner: "ada" })).fence, replies.held.fence);
    assert.ok((await post("/locks", { key: "released", ttl_ms: 1000 })).fence > replies.released.fence);
  });

  await t.test("units come back on time", async () => {
    await setClock(weir, STORED_AT + 41 * MINUTE);
    assert.equal(await remaining("sliding"), 8);
    await setClock(weir, STORED_AT + 2 * HOUR + MINUTE);
    assert.deepEqual([await remaining("bucket"), await remaining("hot")], [21, 1_000_000]);
  });
});

for (const [state, d1] of [
  ["has", ["d1.jsonl"]],
  ["lacks", ["d1.jsonl", "d1-before-batch.jsonl"]],
]) {
  test(`counts are exact, with a sealed batch that D1 ${state}`, async (t) => {
    const { weir, get, post } = await upgrade(t, { d1 });
    await checkSales(get);
    const repeat = [
      { key: "tea", by: 1000 },
      { key: "pending", by: 5 },
    ];
    includes(await post("/counters/sales", repeat, once("add")), { counted: 2 });

    const visits = ["ada", "bob", "eve"].map((visitor) => ({ key: "home", visitor }));
    includes(await post("/counters/views", visits), { counted: 1 });
    assert.equal((await get("/counters/views/uniques?key=home")).estimate, 3);
    await weir.fetch("/posts/hello", { ip: "192.0.2.7" });

    includes(await post("/cron"), { ok: true });
    await checkSales(get);
    assert.deepEqual((await get("/counters/views?key=home&key=hello")).values, { home: 3, hello: 1 });
    assert.deepEqual((await get("/rankings/week")).items.slice(0, 2), [
      { key: "tea", score: 1013 },
      { key: "sealed", score: 20 },
    ]);
    // All of it has reached D1, once.
    await weir.redis.wipe();
    await checkSales(get);
  });
}

test("caches", async (t) => {
  const { weir, get, post } = await upgrade(t);
  const page = async (name, headers) => (await weir.fetch(`/pages/${name}`, { headers })).text();
  const value = (key) => weir.api("GET", `/caches/values?key=${key}`);

  await t.test("pages are served, with their headers and variants", async () => {
    const kept = await weir.fetch("/pages/kept");
    assert.deepEqual([await kept.text(), kept.headers.get("etag")], ["stored /pages/kept", '"v1"']);
    for (const language of ["en", "fr"]) {
      assert.equal(await page("varied", { "accept-language": language }), `stored in ${language}`);
    }
  });

  await t.test("values are served, and a lease can still be filled", async () => {
    assert.equal((await value("kept")).body, "stored kept");
    assert.equal((await post("/caches/values/get", { keys: ["bytes"] })).entries[0].base64, "AP8K");
    const leased = { headers: { "weir-lease": replies.lease } };
    assert.equal((await weir.api("PUT", "/caches/values?key=leased", "filled", leased)).status, 200);
  });

  await t.test("old purges hold, and are in their topic", async () => {
    assert.deepEqual([await page("hard"), await page("by-path")], ["new", "new"]);
    assert.deepEqual([(await value("hard")).status, (await value("by-key")).status], [404, 404]);
    const stalePage = await weir.fetch("/pages/soft");
    assert.equal(await stalePage.text(), "stored /pages/soft");
    assert.match(stalePage.headers.get("cache-status"), /stale-while-revalidate/);
    const staleValue = await value("soft");
    assert.deepEqual([staleValue.body, staleValue.headers.get("weir-stale")], ["stored soft", "1"]);
    const { events } = await get("/topics/purges");
    assert.equal(events.length, 6);
    includes(events.at(-1).payload, { cache: "values", keys: ["by-key"] });
  });

  await t.test("new purges find old entries by tag, path and key", async () => {
    await post("/caches/pages/purge", { tags: ["kept"], paths: ["/pages/varied"] });
    await post("/caches/values/purge", { tags: ["all"], keys: ["bytes"] });
    assert.deepEqual([await page("kept"), await page("varied", { "accept-language": "fr" })], ["new", "new"]);
    assert.deepEqual([(await value("kept")).status, (await value("bytes")).status], [404, 404]);
  });
});

/** Claims and acknowledges until nothing is due. Gives each job's payload and attempt. */
async function drain(post, queue) {
  const taken = [];
  for (;;) {
    const { jobs } = await post(`/queues/${queue}/claim`, { max: 100 });
    if (jobs.length === 0) return taken;
    taken.push(...jobs.map(({ payload, attempt }) => [payload, attempt]));
    await post(
      `/queues/${queue}/ack`,
      jobs.map(({ receipt }) => ({ receipt })),
    );
  }
}

for (const queue of ["durable", "light"]) {
  test(`the ${queue} queue has its jobs in every stage`, async (t) => {
    const { weir, get, post } = await upgrade(t);
    const { leased, dead, waiting, ids } = replies[queue];
    const base = `/queues/${queue}`;
    includes(await get(base), { ready: 3, delayed: 2, leased: 1, blocked: 1, dead: 1 });
    assert.deepEqual((await post(`${base}/jobs`, waiting, once("enqueue"))).ids, ids);
    includes(await post(`${base}/jobs`, { payload: "twin", unique: "u" }), { id: ids[2], duplicate: true });
    includes((await get(`${base}/dead`)).jobs, [{ id: dead.id, attempts: 1, error: "no such user", payload: "dead" }]);
    includes(await post(`${base}/ack`, { receipt: leased.receipt }), { outcome: "done" });

    await post(`${base}/jobs`, { payload: "third of group", group: "g" });
    const due = [{ ready: "é" }, "unique", "first of group", "second of group", "third of group"];
    includes(await post("/cron"), { ok: true });
    const taken = await drain(post, queue);
    assert.deepEqual(
      taken.filter(([payload]) => payload !== "only in D1"),
      due.map((payload) => [payload, 1]),
    );
    assert.equal(taken.length - due.length, queue === "durable" ? 1 : 0);

    await setClock(weir, STORED_AT + 21 * MINUTE);
    assert.deepEqual(await drain(post, queue), [
      ["retrying", 2],
      ["delayed", 1],
    ]);
    includes(await post(`${base}/redrive`, {}), { redriven: 1 });
    assert.deepEqual(await drain(post, queue), [["dead", 1]]);
    includes(await get(base), { ready: 0, delayed: 0, leased: 0, blocked: 0, dead: 0 });
  });
}

test("a topic has its events, and gains its backlog", async (t) => {
  const { get, post } = await upgrade(t);
  const { ids } = replies.events;
  assert.deepEqual((await post("/topics/orders", [{ payload: 1 }, { payload: 2 }], once("publish"))).ids, ids);
  includes(await post("/cron"), { ok: true });
  assert.deepEqual(
    (await get("/topics/orders")).events.map(({ payload }) => payload),
    [1, 2, 3],
  );
  includes(await get(`/topics/orders?after=${ids[0]}`), { events: [{ id: ids[1] }, { payload: 3 }], missed: false });
  assert.deepEqual(await drain(post, "mail"), [
    [1, 1],
    [2, 1],
    [3, 1],
  ]);
});

test("D1 alone gives back plans, builds and durable jobs", async (t) => {
  const { get, post } = await upgrade(t, { redis: false });
  await checkPlans(get);
  await checkBuilds(get);
  includes(await post("/cron"), { ok: true });
  includes(await get("/queues/durable"), { ready: 6, delayed: 1, leased: 0, blocked: 1, dead: 1 });
  includes((await get("/queues/durable/dead")).jobs, [{ error: "no such user", payload: "dead" }]);
});
