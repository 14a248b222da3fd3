// A project's own test, for `node --test`. It expects the weir.toml that `weir init` writes.
import assert from "node:assert/strict";
import { after, test } from "node:test";
import { startWorker } from "weir/testing";

const worker = await startWorker();
after(() => worker.stop());

test("the sixth login in a minute is refused", async () => {
  const statuses = [];
  for (let tries = 0; tries < 6; tries++) statuses.push((await worker.fetch("/login", { method: "POST" })).status);
  assert.equal(statuses.indexOf(429), 5);
});

test("posts are served while Redis is down", async () => {
  worker.redis.fail("down");
  assert.equal((await worker.fetch("/posts/1")).status, 200);
  worker.redis.heal();
});
