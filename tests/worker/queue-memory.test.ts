// Many calls at once at the input limits of queues and topics, in one isolate.
import assert from "node:assert/strict";
import { test } from "node:test";
import { wasmBytes } from "./support/faults.ts";
import { startWeir } from "./support/weir.ts";

const config = `
workers_plan = "paid"
redis.timeout = "20s"
queues = { durable = {}, light = { durable = false } }
topics.t = { queues = ["durable", "light"] }`;

test("large enqueues, publishes, claims and reads are served or refused within 64 MB", async (t) => {
  const weir = await startWeir({ config, wrapper: "./bench/wasm-memory.js" }, t);
  // Quotes are the worst case, since each is escaped again on its way to Redis and D1.
  const items = (count) => JSON.stringify(Array(count).fill({ payload: '"'.repeat(63_000) }));
  for (const [count, method, path, body] of [
    [10, "POST", "/queues/durable/jobs", items(30)],
    [10, "POST", "/queues/light/jobs", items(30)],
    [50, "POST", "/topics/t", items(8)],
    [50, "GET", "/topics/t?limit=1000"],
    [50, "POST", "/queues/light/claim", { max: 1000, lease_ms: 1 }],
  ]) {
    const replies = await Promise.all(Array.from({ length: count }, () => weir.api(method, path, body)));
    const refused = replies.filter(({ status }) => status >= 300);
    assert.ok(refused.length < count, path);
    for (const { body } of refused) assert.match(body.detail, /too many large calls|is full/, path);
    const megabytes = (await wasmBytes(weir)) / 2 ** 20;
    t.diagnostic(`${path}: ${count - refused.length} served, ${megabytes} MB`);
    assert.ok(megabytes < 64, `${path}: ${megabytes} MB`);
  }
});
