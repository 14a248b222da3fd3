// What only the real runtime can show of the cache: requests that wait for each other, and clients that leave.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { request } from "node:http";
import { after, beforeEach, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { eventually, startWeir } from "./support/weir.ts";

const weir = await startWeir({
  isolates: 4,
  config: `
    [redis]
    timeout = "2s"
    [caches.pages]
    ttl = "10m"
    [caches.brief]
    ttl = "200ms"
    stale_while_revalidate = "1m"
    [caches.guarded]
    ttl = "200ms"
    stale_if_error = "1h"
    origin_timeout = "1s"
    [[routes]]
    path = "/brief/{*rest}"
    cache = "brief"
    [[routes]]
    path = "/guarded/{*rest}"
    cache = "guarded"
    [[routes]]
    path = "/{*rest}"
    cache = "pages"`,
});
after(() => weir.stop());
beforeEach(() => {
  weir.origin.requests.length = 0;
});

const calls = () => weir.origin.requests.length;
const text = async (path, options) => (await weir.fetch(path, options)).text();
const crowd = (count, path) => Promise.all(Array.from({ length: count }, (_, isolate) => text(path, { isolate })));
const slowly = (ms, reply) => () => sleep(ms, reply);

/** Makes the origin wait before it answers, until the returned function is called. */
function hold(reply) {
  const { promise, resolve } = Promise.withResolvers();
  weir.origin.handler = () => promise;
  return () => resolve(reply);
}

test("100 parallel cold requests over 4 isolates make 1 origin call", async () => {
  weir.origin.handler = slowly(300, { body: "page" });
  assert.deepEqual(await crowd(100, "/cold"), Array(100).fill("page"));
  assert.equal(calls(), 1);
});

test("a hit takes one trip on a cold isolate, tags included, and then none", async () => {
  weir.origin.handler = () => ({ headers: { "cache-tag": "a,b" }, body: "page" });
  await text("/tagged");
  await weir.api("POST", "/caches/pages/purge", { tags: ["other"] });
  const first = await weir.redis.measure(() => text("/tagged", { isolate: 1 }));
  const second = await weir.redis.measure(() => text("/tagged", { isolate: 1 }));
  assert.deepEqual([first.trips, second.trips, calls()], [1, 0, 1]);
});

test("the others are answered when the first client leaves mid-fill", async () => {
  const release = hold({ body: "page" });
  const leader = request(`${weir.url()}/left`, { agent: false }).on("error", () => {});
  leader.end();
  await eventually(() => calls() === 1);
  const others = crowd(20, "/left");
  await sleep(100);
  leader.destroy();
  await sleep(100);
  release();
  assert.deepEqual(await others, Array(20).fill("page"));
  assert.equal(calls(), 1);
});

test("parallel misses each get their own cookie", async () => {
  weir.origin.handler = ({ headers }) => sleep(100, { headers: { "set-cookie": headers["x-user"] }, body: "hello" });
  const users = Array.from({ length: 12 }, (_, index) => `id=${index}`);
  const responses = await Promise.all(
    users.map((user, isolate) => weir.fetch("/me", { isolate, headers: { "x-user": user } })),
  );
  assert.deepEqual(
    responses.map(({ headers }) => headers.get("set-cookie")),
    users,
  );
});

test("a purge voids a fill that is under way", async () => {
  for (const [index, purge] of [{ keys: ["/race-0"] }, { tags: ["race"] }].entries()) {
    const release = hold({ headers: { "cache-tag": "race" }, body: "v1" });
    const [path, before] = [`/race-${index}`, calls()];
    const early = text(path);
    await eventually(() => calls() > before);
    weir.origin.handler = () => ({ body: "v2" });
    assert.equal((await weir.api("POST", "/caches/pages/purge", purge, { isolate: 1 })).status, 200);
    release();
    assert.equal(await early, "v1");
    assert.deepEqual(await crowd(8, path), Array(8).fill("v2"));
  }
});

test("a refresh goes on after its stale answer has been sent", async () => {
  weir.origin.handler = () => ({ body: "v1" });
  await text("/brief/a");
  await sleep(250);
  const release = hold({ headers: { "cache-control": "max-age=60" }, body: "v2" });
  assert.deepEqual(await crowd(20, "/brief/a"), Array(20).fill("v1"));
  release();
  await eventually(async () => (await crowd(4, "/brief/a")).every((body) => body === "v2"));
  assert.equal(calls(), 2);
});

test("a stale page stands in for an origin that hangs or dies, before or in the body", async () => {
  weir.origin.handler = () => ({ body: "v1" });
  await text("/guarded/a");
  await sleep(250);
  for (const fail of [
    () => {},
    (response) => response.destroy(),
    (response) => response.writeHead(200).write("half"),
    (response) => response.writeHead(200).write("half", () => setTimeout(() => response.destroy(), 400)),
  ]) {
    weir.origin.handler = (_, response) => void fail(response);
    const response = await weir.fetch("/guarded/a");
    assert.equal(await response.text(), "v1");
    assert.match(response.headers.get("cache-status"), /stale-if-error/);
  }
});

test("a page that streams slowly is still stored", async () => {
  weir.origin.handler = (_, response) => {
    response.write("first ");
    setTimeout(() => response.end("last"), 600);
  };
  assert.deepEqual(await crowd(8, "/slow"), Array(8).fill("first last"));
  assert.equal(calls(), 1);
});

test("a value keeps its bytes, and 100 values take one trip", async () => {
  const bytes = randomBytes(1 << 20);
  assert.equal((await weir.api("PUT", "/caches/pages?key=bytes", bytes)).status, 200);
  const [entry] = (await weir.api("POST", "/caches/pages/get", { keys: ["bytes"] }, { isolate: 1 })).body.entries;
  assert.equal(entry.base64, bytes.toString("base64"));

  const keys = Array.from({ length: 100 }, (_, index) => `k${index}`);
  // Metrics take a trip now and then, which can spoil one measurement.
  await eventually(async () => {
    let reply = {};
    const { trips } = await weir.redis.measure(async () => {
      await weir.api("POST", "/caches/pages/set", { entries: keys.map((key) => ({ key, value: key })) });
      reply = await weir.api("POST", "/caches/pages/get", { keys });
    });
    assert.deepEqual([trips, reply.body.entries.map(({ value }) => value)], [2, keys]);
  });
});

test("with Redis down, 100 parallel cold requests make at most 4 origin calls", async () => {
  weir.origin.handler = slowly(300, { body: "page" });
  weir.redis.fail("down");
  assert.deepEqual(await crowd(100, "/outage"), Array(100).fill("page"));
  assert.ok(calls() <= 4, `${calls()} calls`);
  assert.equal((await weir.api("POST", "/caches/pages/purge", { all: true })).status, 503);
});

test("a fill skips Cloudflare's cache and keeps its conditions, and other requests are left alone", async () => {
  weir.origin.handler = () => ({ headers: { "cache-control": "no-cache", etag: '"one"' }, body: "page" });
  await text("/skips");
  await text("/skips");
  await text("/skips", { method: "POST" });
  const seen = weir.origin.requests.map(({ headers }) => [headers.pragma, headers["if-none-match"]]);
  assert.deepEqual(seen, [
    ["no-cache", undefined],
    ["no-cache", '"one"'],
    [undefined, undefined],
  ]);
});
