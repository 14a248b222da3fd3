// The programs in docs/examples/, against the built Worker.
import assert from "node:assert/strict";
import { DatabaseSync } from "node:sqlite";
import { after, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { API_KEY, eventually, startWeir } from "./support/weir.ts";

const weir = await startWeir({ config: `[queues.emails]\n[caches.users]\nttl = "1h"\n[caches.other]\nttl = "1h"` });
after(() => weir.stop());
Object.assign(process.env, { WEIR_URL: weir.url(), WEIR_API_KEY: API_KEY });
const { sendEmails, welcome } = await import("../../docs/examples/email-queue.ts");
const { pay, SCHEMA } = await import("../../docs/examples/payment.ts");
const { dropPurged, startingPoint } = await import("../../docs/examples/purge-subscriber.ts");

function accountWith(cents) {
  const db = new DatabaseSync(":memory:");
  db.exec(`${SCHEMA}; INSERT INTO accounts (id, cents) VALUES ('ada', ${cents})`);
  return { db, balance: () => db.prepare("SELECT cents FROM accounts").get().cents };
}

test("payments at once never overdraw the account", async () => {
  const { db, balance } = accountWith(100);
  const payments = await Promise.allSettled(Array.from({ length: 5 }, () => pay(db, "ada", 30, () => sleep(10))));
  assert.deepEqual([payments.filter(({ status }) => status === "fulfilled").length, balance()], [3, 10]);
});

test("the SQL guard refuses a stalled holder that has lost the lock", async () => {
  const { db, balance } = accountWith(100);
  const [stalling, woken] = [Promise.withResolvers(), Promise.withResolvers()];
  const stalled = pay(db, "ada", 80, () => {
    stalling.resolve();
    return woken.promise;
  });
  await stalling.promise;
  await weir.redis.wipe();
  // It wakes at the worst time: between its successor's read and write.
  await pay(db, "ada", 70, async () => {
    woken.resolve();
    await assert.rejects(stalled, /the lock was lost/);
  });
  assert.equal(balance(), 30);
});

test("a welcome e-mail is sent once, after a failed try", async (t) => {
  t.mock.method(console, "error", () => {});
  await welcome(1, "ada@example.com");
  await welcome(1, "ada@example.com");
  const [sent, stop] = [[], new AbortController()];
  let tries = 0;
  const send = async (email) => {
    if (++tries === 1) throw new Error("the mail server is busy");
    sent.push(email);
    stop.abort();
  };
  await sendEmails(send, stop.signal);
  assert.deepEqual(sent, [{ to: "ada@example.com", subject: "Welcome" }]);
  assert.deepEqual(await weir.sql("SELECT id FROM queue_jobs"), []);
});

test("a purge subscriber misses nothing while it is away, and learns of a wipe", async () => {
  const purge = async (cache, body) =>
    assert.equal((await weir.admin("POST", `/caches/${cache}/purge`, body)).status, 200);
  const memory = new Map(Object.entries({ a: 1, b: 2, c: 3 }));
  async function followUntil(size, after) {
    const stop = new AbortController();
    const following = dropPurged("users", memory, after, stop.signal);
    await eventually(() => memory.size <= size).finally(() => stop.abort());
    return following;
  }
  const listening = followUntil(2, await startingPoint());
  await purge("users", { keys: ["a"] });
  const stored = await listening;
  assert.deepEqual([...memory.keys()], ["b", "c"]);

  await purge("other", { all: true });
  await purge("users", { keys: ["b"] });
  const later = await followUntil(1, stored);
  assert.deepEqual([...memory.keys()], ["c"]);

  await weir.redis.wipe();
  await followUntil(0, later);
});
