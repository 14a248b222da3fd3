import assert from "node:assert/strict";
import { test } from "node:test";
import { soak } from "../../bench/soak/soak.ts";

test("a short soak breaks no promise", async () => {
  const { broken, checked, faults } = await soak({ seconds: 15, seed: 1, clients: 32 });
  assert.deepEqual(broken, []);
  assert.ok(Object.keys(faults).length >= 3, "too few faults struck");
  for (const promise of [
    "nothing is over-admitted",
    "an add counts exactly once",
    "no purged page is served",
    "a lock has one holder",
    "an accepted job is delivered",
    "a reader is told of every gap",
  ]) {
    assert.ok(checked[promise] > 0, `never checked: ${promise}`);
  }
});

test("short-lived isolates behind a slow link break no promise", async () => {
  const options = { requestsPerIsolate: 6, linkBytesPerSecond: 5_000_000 };
  const { broken, checked, requests } = await soak({ seconds: 10, requests: 1500, seed: 2, clients: 8, ...options });
  assert.deepEqual(broken, []);
  assert.ok(checked["nothing is over-admitted"] > 0);
  // Each client finishes the call that it has begun, which may be two requests.
  assert.ok(requests <= 1500 + 2 * 8 + 1, `${requests} requests`);
});
