// Producers and 8 consumers over 4 isolates, checked against a ledger. WEIR_JOBS and WEIR_SEED vary the run.
import assert from "node:assert/strict";
import { hash } from "node:crypto";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { startWeir } from "./support/weir.ts";

const JOBS = Number(process.env.WEIR_JOBS ?? 1000);
const SEED = process.env.WEIR_SEED ?? "1";
const BATCH = 20;
const GROUPS = 100;
const LEASE_MS = 1000;

/** From 0 to 1, and the same for the same seed and parts, however the run interleaves. */
const chance = (...parts) => hash("sha1", `${SEED} ${parts}`, "buffer").readUInt32BE() / 2 ** 32;
const groupOf = (n) => (n % 7 === 0 ? `g${n % GROUPS}` : undefined);

class Run {
  accepted = new Set();
  deliveries = new Map();
  acknowledged = new Set();
  /** Its ack got no clear answer, and may have taken effect. */
  perhapsAcknowledged = new Set();
  lastOfGroup = new Map();
  faults = [];
  isOver = false;

  constructor(weir, hasFaults) {
    Object.assign(this, { weir, hasFaults });
  }

  post(action, body, options) {
    return this.weir.api("POST", `/queues/q/${action}`, body, options).catch(() => ({ status: 0 }));
  }

  async produce(beforeBatch) {
    for (let first = 0; first < JOBS; first += BATCH) {
      await beforeBatch(first / JOBS);
      const jobs = Array.from({ length: BATCH }, (_, at) => ({ payload: first + at, group: groupOf(first + at) }));
      const options = { isolate: first / BATCH, headers: { "idempotency-key": `batch ${first}` } };
      while (![200, 202].includes((await this.post("jobs", jobs, options)).status)) await sleep(50);
      for (const { payload } of jobs) this.accepted.add(payload);
    }
  }

  receive(n, acknowledgedBeforeClaim) {
    if (acknowledgedBeforeClaim) this.faults.push(`${n} came back after its ack`);
    this.deliveries.set(n, (this.deliveries.get(n) ?? 0) + 1);
    const group = groupOf(n);
    if (!group || this.deliveries.get(n) > 1) return;
    if (this.lastOfGroup.get(group) > n) this.faults.push(`${n} started after a later job of its group`);
    this.lastOfGroup.set(group, n);
  }

  async consume(isolate) {
    while (!this.isOver) {
      const { status, body } = await this.post("claim", { max: 10, wait_ms: 200 }, { isolate });
      if (status !== 200) await sleep(100);
      if (status !== 200 || body.jobs.length === 0) continue;
      for (const { payload } of body.jobs) this.receive(payload, this.acknowledged.has(payload));
      const fate = this.hasFaults ? chance(body.jobs[0].payload, body.jobs[0].attempt) : 1;
      const [crashes, stalls] = [fate < 0.04, fate < 0.08];
      if (crashes) continue;
      if (stalls) await sleep(LEASE_MS * 1.5);
      await this.answer(body.jobs, isolate);
    }
  }

  async answer(jobs, isolate) {
    const fails = ({ payload }) => this.hasFaults && chance("poison", payload) < 0.01;
    const receipts = (some) => some.map(({ receipt }) => ({ receipt }));
    if (jobs.some(fails)) await this.post("retry", receipts(jobs.filter(fails)), { isolate });
    const done = jobs.filter((job) => !fails(job));
    const { status, body } = await this.post("ack", receipts(done), { isolate });
    done.forEach(({ payload }, at) => {
      if (status !== 200) this.perhapsAcknowledged.add(payload);
      else if (body.outcomes[at] === "done") this.acknowledged.add(payload);
    });
  }

  async runCronUntilEmpty() {
    for (const deadline = Date.now() + 200_000; Date.now() < deadline; await sleep(500)) {
      const isProduced = this.accepted.size === JOBS;
      await this.weir.cron().catch(() => {});
      if (isProduced && (await this.weir.sql("SELECT 1 FROM queue_jobs WHERE died_at IS NULL LIMIT 1")).length === 0)
        return;
    }
    this.faults.push("the queue never emptied");
  }

  async complete(beforeBatch = async () => {}) {
    const consumers = Array.from({ length: 8 }, (_, consumer) => this.consume(consumer));
    await Promise.all([this.produce(beforeBatch), this.runCronUntilEmpty()]).finally(() => {
      this.isOver = true;
    });
    await Promise.all(consumers);
    assert.deepEqual(this.faults, []);
  }
}

test(`without faults each of ${JOBS} jobs is delivered once`, async (t) => {
  const run = new Run(await startWeir({ config: `[redis]\ntimeout = "10s"\n[queues.q]`, isolates: 4 }, t), false);
  await run.complete();
  assert.deepEqual([run.acknowledged.size, new Set(run.deliveries.values())], [JOBS, new Set([1])]);
});

test(`through crashes, stalls, lost replies, an outage and a wipe, each of ${JOBS} jobs ends done or dead`, async (t) => {
  const config = `redis.timeout = "500ms"\n[queues.q]\nlease = "${LEASE_MS}ms"\nattempts = 4\nbackoff = "20ms"`;
  const weir = await startWeir({ config, isolates: 4 }, t);
  let trip = 0;
  const loseReplies = () => weir.redis.fail("lose-reply", { when: () => chance("trip", trip++) < 0.05 });
  const events = [
    [0, loseReplies],
    [0.2, () => weir.redis.fail("down")],
    [
      0.3,
      () =>
        sleep(1000)
          .then(() => weir.redis.heal())
          .then(loseReplies),
    ],
    [0.5, () => weir.restart()],
    [0.8, () => weir.redis.wipe()],
  ];
  const run = new Run(weir, true);
  await run.complete(async (progress) => {
    if (progress >= events[0]?.[0]) await events.shift()[1]();
  });

  weir.redis.heal();
  const letters = (await weir.api("GET", "/queues/q/dead?limit=1000")).body.jobs;
  const dead = new Set(letters.map(({ payload }) => payload));
  const ended = run.acknowledged.union(run.perhapsAcknowledged).union(dead);
  assert.deepEqual([[...run.accepted.difference(ended)], [...dead.intersection(run.acknowledged)]], [[], []]);
  const repeated = [...run.deliveries.values()].filter((count) => count > 1).length;
  assert.ok(events.length === 0 && repeated > 0 && dead.size > 0);
  const unclear = run.perhapsAcknowledged.difference(run.acknowledged).difference(dead).size;
  t.diagnostic(
    `${run.acknowledged.size} done, ${unclear} done with the ack's reply lost, ${dead.size} dead, ${repeated} repeated`,
  );
});
