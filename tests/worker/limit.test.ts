import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { eventually, startWeir } from "./support/weir.ts";

const config = `
limits.api = { limit = 40, per = "1h", plans = { pro = 60 } }
limits.bucket = { limit = 40, per = "1d", algorithm = "token-bucket" }
limits.quota = { limit = 40, per = "month", algorithm = "fixed-window" }
limits.large = { limit = 1000000, per = "1h" }
routes = [{ path = "/login", limits = [{ name = "api", by = "ip" }] }]
`;

const times = (count, each) => Promise.all(Array.from({ length: count }, (_, index) => each(index)));
const admitted = (replies) => replies.filter((reply) => reply.status === 200).length;

test("200 parallel requests over 4 isolates against a limit of 40 admit exactly 40", async (t) => {
  const weir = await startWeir({ config: `${config}\nredis.timeout = "10s"`, isolates: 4 }, t);
  for (const name of ["api", "bucket", "quota"]) {
    const replies = await times(200, (isolate) => weir.api("POST", `/limits/${name}`, { key: "k" }, { isolate }));
    assert.equal(admitted(replies), 40, name);
    assert.equal(replies.filter((reply) => reply.status === 429).length, 160, name);
  }
  assert.equal(admitted(await times(200, (isolate) => weir.fetch("/login", { isolate }))), 40);
  assert.equal(weir.origin.requests.length, 40);
});

test("a lone check costs one trip and three commands, and a blocked key's flood next to nothing", async (t) => {
  const weir = await startWeir({ config }, t);
  await weir.api("PUT", "/limits/api/plan", { key: "blocked", limit: 0 });
  await weir.api("POST", "/limits/api", { key: "warm-up" });
  await eventually(async () => (await weir.redis.call("KEYS", "weir:plans:*")).length === 16);

  const lone = await weir.redis.measure(() => weir.api("POST", "/limits/api", { key: "k" }));
  assert.deepEqual([lone.trips, lone.commands], [1, 3]);

  const startedAt = Date.now();
  const flood = await weir.redis.measure(() =>
    times(20, async () => {
      for (let sent = 0; sent < 500; sent++) {
        assert.equal((await weir.api("POST", "/limits/api", { key: "blocked" })).status, 429);
      }
    }),
  );
  t.diagnostic(`10,000 requests from a blocked key: ${flood.commands} commands`);
  // A refusal is repeated from memory for a second.
  assert.ok(flood.commands < 40 + (5 * (Date.now() - startedAt)) / 1000, `${flood.commands} commands`);
});

test("a plan is kept in D1 and holds after Redis is wiped", async (t) => {
  const weir = await startWeir({ config, isolates: 2 }, t);
  await weir.api("PUT", "/limits/api/plan", { key: "192.0.2.1", plan: "pro" });
  await weir.redis.wipe();
  const response = await weir.fetch("/login", { isolate: 1 });
  assert.equal(response.headers.get("ratelimit-policy"), '"api";q=60;w=3600');
  assert.equal(response.headers.get("ratelimit"), '"api";r=59;t=3600');
  assert.doesNotMatch(JSON.stringify(await weir.sql("SELECT * FROM limit_assignments")), /192\.0\.2/);
});

test("hot keys are spent from holds, and what is left over goes back", async (t) => {
  const weir = await startWeir({ config: `${config}\nredis.timeout = "10s"`, isolates: 2 }, t);
  const replies = [];
  for (let round = 0; round < 20; round++) {
    replies.push(...(await times(50, (isolate) => weir.api("POST", "/limits/large", { key: "k" }, { isolate }))));
  }
  assert.equal(admitted(replies), 1000);
  await sleep(1100);
  const { remaining } = (await weir.api("GET", "/limits/large?key=k")).body;
  // A hold that a stalled machine hands back too late is charged in full.
  assert.ok(remaining <= 999_000 && remaining > 990_000, `${remaining} remaining`);
});

test("requests that share a trip are answered when the client that leads it hangs up", async (t) => {
  const weir = await startWeir({ config: `${config}\nredis.timeout = "10s"` }, t);
  await weir.api("POST", "/limits/api", { key: "warm-up" });
  const leaving = new AbortController();
  weir.redis.before = async () => {
    await sleep(50);
    leaving.abort();
    await sleep(50);
  };
  const check = (index) => weir.api("POST", "/limits/api", { key: "k" }, index % 2 ? {} : { signal: leaving.signal });
  const replies = await times(30, (index) => check(index).catch(() => null));
  const stayed = replies.filter((_, index) => index % 2);
  assert.deepEqual(new Set(stayed.map((reply) => `${reply.status} ${reply.body.degraded}`)), new Set(["200 false"]));
});

test("with Redis down or hung, a limited page is served, marked, and still limited", async (t) => {
  for (const fault of ["down", "hung"]) {
    const weir = await startWeir({ config }, t);
    weir.redis.fail(fault);
    const responses = await times(50, () => weir.fetch("/login"));
    assert.equal(admitted(responses), 40, fault);
    assert.ok(responses.every((response) => response.headers.get("weir-degraded") === "1"));
  }
});
