// The limits' SQL on the real D1. tests/limit/ has the detail.
import assert from "node:assert/strict";
import { test } from "node:test";
import { eventually, startWeir } from "./support/weir.ts";

const config = `
limits.login = { limit = 5, per = "1h", plans = { staff = 8 } }
limits.far = { limit = 10, per = "1h", exact = false }
`;

test("refused keys, plans and bans are kept and listed", async (t) => {
  const weir = await startWeir({ config: `${config}\nredis.timeout = "10s"`, isolates: 2 }, t);
  const get = async (path) => (await weir.admin("GET", path, undefined, { isolate: 1 })).body;
  for (const total of [2, 4]) {
    for (let sent = 0; sent < 2; sent++) await weir.api("POST", "/limits/login", { key: "192.0.2.7", cost: 6 });
    await weir.admin("GET", "/limits/login/refused");
    await eventually(async () => (await get("/limits/login/refused")).keys[0]?.count === total);
  }

  await weir.api("PUT", "/limits/login/plan", { key: "ada", plan: "staff" });
  const [{ key, plan }] = (await get("/limits/login/plans")).assignments;
  assert.deepEqual([key, plan], ["ada", "staff"]);

  await weir.admin("PUT", "/bans", { address: "192.0.2.0/25", note: "a flood" });
  assert.equal((await get("/bans")).bans[0].note, "a flood");
  await weir.redis.call("FLUSHALL");
  assert.equal((await get("/limits/login?key=192.0.2.7")).state, "banned");
  assert.equal((await weir.admin("DELETE", "/bans?address=192.0.2.0/25")).body.removed, true);
  assert.equal((await get("/limits/login?key=192.0.2.7")).state, "unused");
});

test("with Redis down, 60 tries over 6 isolates against a limit of 5 admit 5", async (t) => {
  const weir = await startWeir({ config, isolates: 6, bindings: { UPSTASH_REDIS_REST_TOKEN: "wrong" } }, t);
  const check = (isolate, more = {}) => weir.api("POST", "/limits/login", { key: "k", ...more }, { isolate });
  // One at a time, so that no isolate's first query waits for the others to start.
  for (let isolate = 0; isolate < 6; isolate++) {
    const { reservation } = (await check(isolate, { reserve: true })).body;
    const settled = await weir.api("POST", "/reservations/settle", { reservation, cost: 0 }, { isolate: isolate + 1 });
    assert.deepEqual([settled.body.applied, settled.body.degraded], [true, true]);
  }
  const replies = await Promise.all(Array.from({ length: 60 }, (_, isolate) => check(isolate)));
  assert.equal(replies.filter((reply) => reply.status === 200).length, 5);
});

test("exact = false charges afterwards, and the Cache API tells the other isolates", async (t) => {
  const weir = await startWeir({ config: `${config}\nredis.timeout = "10s"`, isolates: 3, host: "localhost" }, t);
  const check = (isolate) => weir.api("POST", "/limits/far", { key: "k" }, { isolate });
  const replies = [];
  for (let sent = 0; sent < 30; sent++) replies.push(await check(sent));
  const admitted = replies.filter((reply) => reply.status === 200);
  assert.ok(admitted.length >= 10 && admitted.length <= 13, `${admitted.length} admitted`);
  assert.ok(
    admitted.some((reply) => reply.body.reset_ms === null),
    "some were decided without Redis",
  );
});
