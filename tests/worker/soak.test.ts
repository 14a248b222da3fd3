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
  ]) {
    assert.ok(checked[promise] > 0, `never checked: ${promise}`);
  }
});
