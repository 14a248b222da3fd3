import assert from "node:assert/strict";
import { after, test } from "node:test";
import { eventually, startWeir } from "./support/weir.ts";

const config = `
[redis]
timeout = "5s" # on a busy machine, a new isolate can take longer than the default

[limits.beacons]
limit = 100
per = "1m"

[counters.plain]

[counters.views]
dedupe = "1h"
uniques = true
public = true
beacon = { limit = "beacons" }

[[routes]]
path = "/posts/{id}"
count = { counter = "views", key = "{id}" }`;

const weir = await startWeir({ config, isolates: 4, origin: () => ({ body: "page" }) });
after(() => weir.stop());

const add = (body: unknown, isolate = 0) => weir.api("POST", "/counters/plain", body, { isolate });
const times = <T>(count: number, make: (index: number) => T) => Array.from({ length: count }, (_, n) => make(n));

async function total(key: string, counter = "plain") {
  const { body } = await weir.api("GET", `/counters/${counter}?key=${encodeURIComponent(key)}`);
  assert.equal(body.degraded, false);
  return body.values[key];
}

async function flush() {
  const { status, body } = await weir.admin("POST", "/cron");
  assert.equal(status, 200, JSON.stringify(body));
  return body.jobs[0].result;
}

test("reads stay exact while adds and flushes overlap on four isolates", async () => {
  let [sent, acknowledged] = [0, 0];
  const work = async (isolate: number) => {
    for (let round = 0; round < 25; round++) {
      sent += 1;
      assert.deepEqual((await add({ key: "busy" }, isolate)).body, { counted: 1 });
      const least = ++acknowledged;
      const seen = await total("busy");
      assert.ok(least <= seen && seen <= sent, `${least} <= ${seen} <= ${sent}`);
    }
  };
  const flushes = async (isolate: number) => {
    while (acknowledged < 200) assert.equal(await weir.cron(isolate), "ok");
  };
  await Promise.all([...times(8, work), ...times(2, flushes)]);
  await flush();
  assert.deepEqual(await weir.sql("SELECT total FROM counter_totals WHERE key = 'busy'"), [{ total: 200 }]);
});

test("an add whose reply is lost is acknowledged and counts once", async () => {
  await add({ key: "lost", by: 0 });
  weir.redis.fail("lose-reply", { times: 1 });
  assert.deepEqual((await add({ key: "lost" })).body, { counted: 1 });
  assert.equal(await total("lost"), 1);
});

test("D1 keeps hostile keys apart, and writes two rows for each key", async () => {
  await flush();
  const hostile = ["a", "a\0", "a\0b", "a\u0001@", "a\n", "a:b", "{a}", '"', "\\", "é", "e\u0301", "😀", "1", "01"];
  const keys = [...hostile, ...times(500, (n) => `key ${n}`)];
  await add(keys.map((key, index) => ({ key, by: index + 1 })));
  const flushed = await flush();
  assert.ok(flushed.keys >= keys.length, "Weir's own figures may come along");
  assert.ok(flushed.rows_written <= 2 * flushed.keys + 2, `${flushed.rows_written} rows`);
  for (const [index, key] of hostile.entries()) assert.equal(await total(key), index + 1);
});

test("a total passes through D1 exactly at 2^53, and can be set and erased", async () => {
  await weir.admin("PUT", "/counters/plain", { key: "large", value: 2 ** 53 - 1 - 1e12 });
  assert.equal((await add({ key: "large", by: 1e12 })).status, 200);
  await flush();
  assert.equal((await add({ key: "large", by: 1e12 + 1 })).status, 400);
  assert.equal(await total("large"), 2 ** 53 - 1);
  assert.equal((await weir.admin("PUT", "/counters/plain", { key: "large", value: 7 })).status, 200);
  assert.equal(await total("large"), 7);
  assert.equal((await weir.admin("DELETE", "/counters/plain?key=large")).status, 200);
  assert.equal(await total("large"), 0);
  assert.deepEqual(await weir.sql("SELECT * FROM counter_series WHERE key = 'large'"), []);
});

test("a series holds hours and the days that old hours became", async () => {
  const ago = (days: number) => new Date(Date.now() - days * 86_400_000).toISOString();
  await add([1, 100].map((days) => ({ key: "past", by: days, at: ago(days) })));
  await flush();
  const { body } = await weir.api("GET", `/counters/plain/series?key=past&by=day&from=${ago(200)}`);
  assert.deepEqual(body.points.map(({ value }) => value).filter(Boolean), [100, 1]);
  assert.deepEqual(await weir.sql("SELECT span FROM counter_series WHERE key = 'past'"), [{ span: 1 }, { span: 24 }]);
});

test("views and beacons count each visitor once over all isolates", async () => {
  const from = (n: number) => ({ isolate: n, ip: `192.0.2.${n % 5}` });
  await Promise.all(times(40, async (n) => (await weir.fetch("/posts/one", from(n))).text()));
  const beacon = await weir.fetch("/_weir/v1/counters/views/beacon?key=one", { method: "POST", ip: "192.0.2.9" });
  assert.equal(beacon.status, 204);
  await eventually(async () => assert.equal(await total("one", "views"), 6));
  const badge = await weir.fetch("/_weir/v1/counters/views/badge.svg?key=one");
  assert.match(await badge.text(), />6<\/text>/);
});

test("views made while Redis is down are counted once it is back", async () => {
  weir.redis.fail("down");
  for (let n = 0; n < 10; n++) {
    assert.equal(await (await weir.fetch("/posts/two", { isolate: 1, ip: `192.0.2.${n}` })).text(), "page");
  }
  await weir.logged(/redis_unavailable/);
  weir.redis.heal();
  await eventually(async () => assert.equal(await total("two", "views"), 10));
});
