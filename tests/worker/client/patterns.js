// The patterns built on the calls. client.test.ts runs these on every transport, in Node and inside Workers.
import assert from "node:assert/strict";

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const aborted = (signal) => new Promise((resolve) => signal.addEventListener("abort", resolve));
const many = (count, make) => Promise.all(Array.from({ length: count }, (_, index) => make(index)));

export const cases = {
  async "remember computes once for all callers, and again after a purge"(weir) {
    let runs = 0;
    const compute = () => sleep(50).then(() => ({ run: ++runs, at: new Date(0) }));
    const remember = () => weir.remember("queries", "report", compute, { tags: ["sales"] });
    assert.deepEqual(await many(8, remember), Array(8).fill({ run: 1, at: "1970-01-01T00:00:00.000Z" }));
    await weir.purge("queries", { tags: ["sales"] });
    assert.equal((await remember()).run, 2);
  },

  async "remember keeps every kind of result, and passes on an error"(weir) {
    for (const value of [undefined, null, false, 0, "", "7", []]) {
      const key = `kind:${JSON.stringify(value)}`;
      assert.deepEqual(await weir.remember("queries", key, () => value), value);
      assert.deepEqual(await weir.remember("queries", key, assert.fail), value);
    }
    const broken = () => Promise.reject(new Error("no database"));
    await assert.rejects(weir.remember("queries", "broken", broken), /no database/);
    assert.equal(await weir.remember("queries", "broken", () => 1, { wait_ms: 0 }), 1);
    await assert.rejects(weir.remember("querys", "a", assert.fail), { status: 404 });
    assert.equal((await weir.remember("small", "large", () => "x".repeat(2000))).length, 2000);
  },

  async "remember falls back on a stale value if the function fails"(weir) {
    await weir.remember("prices", "tea", () => 3, { ttl_ms: 1 });
    await sleep(20);
    let runs = 0;
    assert.equal(await weir.remember("prices", "tea", () => assert.fail(`run ${++runs} fails`)), 3);
    assert.equal(runs, 1);
  },

  async "remember does not store a result that a purge overtook"(weir) {
    const overtaken = () => weir.purge("queries", { keys: ["price"] }).then(() => "old");
    assert.equal(await weir.remember("queries", "price", overtaken), "old");
    assert.equal(await weir.remember("queries", "price", () => "new"), "new");
  },

  async "withLock runs one caller at a time, and releases after an error"(weir) {
    const steps = [];
    const run = async ({ fence }) => {
      steps.push(fence);
      await sleep(10);
      return steps.push(fence);
    };
    assert.deepEqual((await many(4, () => weir.withLock("turns", run, { wait_ms: 30_000 }))).sort(), [2, 4, 6, 8]);
    assert.deepEqual(steps, steps.toSorted());
    await assert.rejects(
      weir.withLock("turns", () => Promise.reject(new Error("no money"))),
      /no money/,
    );
    assert.equal((await weir.getLock({ key: "turns" })).held, false);
  },

  async "withLock renews its lock, and keeps others out meanwhile"(weir) {
    const outlast = async () => {
      await sleep(4500);
      await assert.rejects(weir.withLock("long", assert.fail, { wait_ms: 0 }), { status: 409, message: /is taken/ });
    };
    await weir.withLock("long", outlast, { ttl_ms: 4000 });
  },

  async "withLock tells the function, and then its caller, of a lost lock"(weir) {
    const lose = async ({ signal }) => {
      const told = aborted(signal);
      await weir.releaseLock({ key: "lost", owner: (await weir.getLock({ key: "lost" })).owner });
      await told;
    };
    await assert.rejects(weir.withLock("lost", lose, { ttl_ms: 1500 }), { status: 409, message: /was lost/ });
  },

  async "work runs jobs side by side, and buries one that keeps failing"(weir) {
    await weir.enqueue(
      "chores",
      [1, 2, 3, 4, 5, "bad"].map((payload) => ({ payload })),
    );
    const [done, errors, stop] = [[], [], new AbortController()];
    let [running, most] = [0, 0];
    const handle = async ({ payload, attempt }) => {
      if (payload === "bad" && attempt === 2) stop.abort();
      if (payload === "bad") throw new Error("cannot be done");
      most = Math.max(most, ++running);
      await sleep(20);
      running -= 1;
      done.push(payload);
    };
    await weir.work("chores", handle, {
      concurrency: 3,
      wait_ms: 500,
      signal: stop.signal,
      onError: (error) => errors.push(error),
    });
    assert.deepEqual([done.sort(), most, errors.length], [[1, 2, 3, 4, 5], 3, 2]);
    const [dead] = (await weir.listDeadLetters("chores")).jobs;
    assert.deepEqual([dead.payload, dead.error], ["bad", "Error: cannot be done"]);
    const { ready, leased } = await weir.getDepths("chores");
    assert.deepEqual([ready, leased], [0, 0]);
  },

  async "work extends the lease of a long job"(weir) {
    await weir.enqueue("slow", { payload: 1 });
    const stolen = [];
    const outlast = async () => {
      await sleep(4500);
      stolen.push((await weir.claimJobs("slow")).jobs);
    };
    await weir.work("slow", outlast, { lease_ms: 4000, drain: true });
    assert.deepEqual(stolen, [[]]);
  },

  async "a drain reaches the jobs that waited for their group"(weir) {
    await weir.enqueue(
      "steps",
      [1, 2, 3].map((payload) => ({ payload, group: "order-7" })),
    );
    const done = [];
    await weir.work("steps", ({ payload }) => done.push(payload), { concurrency: 3, drain: true });
    assert.deepEqual(done, [1, 2, 3]);
    await assert.rejects(weir.work("stepz", assert.fail), { status: 404 });
    await assert.rejects(weir.work("steps", assert.fail, { concurrency: 0 }), RangeError);
  },

  async "follow gives old events, waits for new ones, and ends on a signal"(weir) {
    await weir.publish("news", { payload: 1 });
    const [seen, stop] = [[], new AbortController()];
    for await (const { payload } of weir.follow("news", { signal: stop.signal })) {
      seen.push(payload);
      if (payload === 1) sleep(50).then(() => weir.publish("news", { payload: 2 }));
      else sleep(50).then(() => stop.abort());
    }
    assert.deepEqual(seen, [1, 2]);
  },

  async "follow says when events are gone"(weir) {
    const { id } = await weir.publish("short", { payload: 1 });
    await weir.publish(
      "short",
      [2, 3, 4, 5].map((payload) => ({ payload })),
    );
    const seen = [];
    for await (const event of weir.follow("short", { after: id })) {
      if (seen.push(event.missed ? "missed" : event.payload) === 3) break;
    }
    assert.deepEqual(seen, ["missed", 4, 5]);
  },
};
