// Every feature against every fault of Redis and D1.
import assert from "node:assert/strict";
import { after, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { LOCAL_SECRETS } from "../../npm/local/bindings.ts";
import { FAULTS } from "../../npm/local/front/index.ts";
import { COUNT_TIMEOUTS, failD1, ISOLATES, recover, startFaulty } from "./support/faults.ts";
import { eventually } from "./support/weir.ts";

const TIMEOUT_MS = 1000;
const VISITOR = "203.0.113.77";
const config = `
redis.timeout = "${TIMEOUT_MS}ms"
limits.local = { limit = 1000, per = "1h" }
limits.allow = { limit = 1000, per = "1h", on_outage = "allow" }
limits.deny = { limit = 1000, per = "1h", on_outage = "deny" }
counters = { adds = {}, views = {} }
rankings.top = { counter = "adds" }
snapshots.report = { url = "/report" }
caches.light = { ttl = "1h" }
caches.heavy = { ttl = "1h", on_outage = "degrade", fallback = "later" }
queues = { kept = { lease = "1h" }, light = { durable = false }, fanned = {} }
topics = { plain = {}, kept = { queues = ["fanned"] } }
routes = [
  { path = "/light/{n}", cache = "light", limits = [{ name = "local" }], count = { counter = "views" } },
  { path = "/heavy/{n}", cache = "heavy" },
  { path = "/login/{n}", limits = [{ name = "deny" }] },
]`;

const weir = await startFaulty({ config });
after(() => weir.stop());

// A `#` is a number that never repeats, and a `!` marks an answer as degraded.
// biome-ignore format: a table
const MATRIX = [
  // Call                                                          Well   Redis out  Redis full  D1 out
  ["POST /limits/local", { key: "#" },                             "200", "200!",    "200!",     "200"],
  ["POST /limits/allow", { key: "#" },                             "200", "200!",    "200!",     "200"],
  ["POST /limits/deny", { key: "#" },                              "200", "503!",    "503!",     "200"],
  ["PUT /limits/local/plan", { key: "#", limit: 5 },               "200", "503!",    "503!",     "503!"],
  ["POST /counters/adds", { key: "#" },                            "200", "503!",    "503!",     "200"],
  ["GET /counters/adds?key=#", undefined,                          "200", "200!",    "200",      "503!"],
  ["GET /rankings/top", undefined,                                 "200", "200!",    "200",      "200"],
  ["GET /snapshots/report", undefined,                             "200", "200!",    "200",      "200"],
  ["GET /caches/light?key=#", undefined,                           "404", "404!",    "404!",     "404"],
  ["PUT /caches/light?key=#", "bytes",                             "200", "503!",    "503!",     "200"],
  ["POST /caches/light/purge", { tags: ["#"] },                    "200", "503!",    "503!",     "200"],
  ["POST /locks", { key: "#", ttl_ms: 1000, wait_ms: 60_000 },     "200", "503!",    "503!",     "200"],
  ["POST /queues/kept/jobs", { payload: "#" },                     "200", "202!",    "202!",     "503!"],
  ["POST /queues/light/jobs", { payload: "#" },                    "200", "503!",    "503!",     "200"],
  ["POST /queues/fanned/claim", {},                                "200", "503!",    "200|503!", "200"],
  ["POST /topics/plain", { payload: "#" },                         "200", "503!",    "503!",     "200"],
  ["POST /topics/kept", { payload: "#" },                          "200", "202!",    "202!",     "503!"],
  ["GET /topics/plain", undefined,                                 "200", "503!",    "200",      "200"],
  ["VISIT /light/#", undefined,                                    "200", "200!",    "200!",     "200"],
  ["VISIT /heavy/#", undefined,                                    "200", "200!",    "200!",     "200"],
  ["VISIT /login/#", undefined,                                    "200", "503!",    "503!",     "200"],
  ["VISIT /unrouted/#", undefined,                                 "200", "200",     "200",      "200"],
].map(([call, body, well, out, full, d1]) => ({ call, body, well, out, full, d1 }));

const answered = [];
let serial = 0;

async function ask({ call, body }, isolate) {
  const n = String(++serial);
  const [method, path] = call.replace("#", n).split(" ");
  const options = { isolate, ip: VISITOR, headers: COUNT_TIMEOUTS };
  const reply =
    method === "VISIT"
      ? await weir.fetch(path, options).then(async (page) => Object.assign(page, { page: await page.text() }))
      : await weir.api(method, path, body && JSON.stringify(body).replace("#", n), options);
  const isDegraded = reply.body?.degraded === true || reply.headers.get("weir-degraded") === "1";
  const outcome = `${reply.status}${isDegraded ? "!" : ""}`;
  answered.push({ call, n, outcome });
  return { call, n, outcome, timeouts: Number(reply.headers.get("test-timeouts")) };
}

/** One call to an isolate at a time, each after `strike`, so that it meets the fault and not an open breaker. */
async function sweep(strike, expected, maxTimeouts = 1) {
  const wrong = [];
  for (let first = 0; first < MATRIX.length; first += ISOLATES.length) {
    await strike();
    const rows = MATRIX.slice(first, first + ISOLATES.length);
    for (const [at, cell] of (await Promise.all(rows.map(ask))).entries()) {
      if (!expected(rows[at]).split("|").includes(cell.outcome) || cell.timeouts > maxTimeouts) wrong.push(cell);
    }
  }
  assert.deepEqual(wrong, []);
}

const calls = (call) => answered.filter((cell) => cell.call === call);

async function totals(counter, keys) {
  const { body } = await weir.api(
    "GET",
    `/counters/${counter}?${new URLSearchParams(keys.map((key) => ["key", key]))}`,
  );
  assert.equal(body.degraded, false);
  return body.values;
}

test("all is well", async () => {
  await eventually(async () => assert.equal(await weir.cron(), "ok"));
  await sweep(
    () => recover(weir),
    (row) => row.well,
  );
});

for (const fault of FAULTS) {
  test(`Redis fault: ${fault}`, async () => {
    const strike = async () => {
      await recover(weir);
      weir.redis.fail(fault, { ms: 2 * TIMEOUT_MS });
    };
    await sweep(strike, (row) => (fault === "full" ? row.full : row.out));
  });
}

test("once the breaker is open nothing waits, and it closes by itself", async () => {
  await recover(weir);
  weir.redis.fail("hung");
  assert.equal((await ask(MATRIX[0], 0)).timeouts, 1);
  const waits = async (isolate) => (await ask(MATRIX[0], isolate)).timeouts > 0;
  await eventually(async () => !(await Promise.all(ISOLATES.map(waits))).includes(true), 20_000);
  await sweep(
    () => {},
    (row) => row.out,
    0,
  );
  await sweep(
    () => recover(weir),
    (row) => row.well,
  );
});

test("Redis forgets its scripts", () =>
  sweep(
    () => weir.redis.call("SCRIPT", "FLUSH"),
    (row) => row.well,
  ));

for (const fault of ["down", "lose-reply"]) {
  test(`D1 fault: ${fault}`, async (t) => {
    t.after(() => failD1(weir, "none"));
    await sweep(
      () => failD1(weir, fault),
      (row) => row.d1,
    );
    assert.equal(await weir.cron(), "exception");
  });
}

test("D1 hangs, and holds up only the calls that need it", async (t) => {
  t.after(() => failD1(weir, "none"));
  await failD1(weir, "hung");
  const rows = MATRIX.filter((row) => row.d1 === row.well);
  const cells = await Promise.race([Promise.all(rows.map(ask)), sleep(20_000, [], { ref: false })]);
  assert.deepEqual(
    cells.map(({ outcome }) => outcome),
    rows.map(({ well }) => well),
  );
});

test("through all of that, nothing acknowledged was lost and nothing was doubled", async () => {
  await eventually(async () => assert.equal((await weir.admin("POST", "/cron")).status, 200));
  const assertOnce = (cells, timesOf) => {
    const isWrong = (cell) => timesOf(cell) > 1 || (cell.outcome.startsWith("2") && timesOf(cell) !== 1);
    assert.deepEqual(cells.filter(isWrong), []);
  };

  const adds = calls("POST /counters/adds");
  const added = await totals(
    "adds",
    adds.map(({ n }) => n),
  );
  assertOnce(adds, ({ n }) => added[n]);

  const views = calls("VISIT /light/#");
  await eventually(async () => {
    const viewed = await totals(
      "views",
      views.map(({ n }) => `/light/${n}`),
    );
    assertOnce(views, ({ n }) => viewed[`/light/${n}`]);
  });

  for (const [call, method, path, body] of [
    ["POST /queues/kept/jobs", "POST", "/queues/kept/claim", { max: 1000 }],
    ["POST /queues/light/jobs", "POST", "/queues/light/claim", { max: 1000 }],
    ["POST /topics/plain", "GET", "/topics/plain"],
    ["POST /topics/kept", "GET", "/topics/kept"],
  ]) {
    const { jobs, events } = (await weir.api(method, path, body)).body;
    assertOnce(calls(call), ({ n }) => (jobs ?? events).filter(({ payload }) => payload === n).length);
  }
});

test("Redis comes back empty", async () => {
  const isHeavy = ({ call }) => /rankings|snapshots/.test(call);
  await sweep(
    () => weir.redis.wipe(),
    (row) => (isHeavy(row) ? "200!|200" : row.well),
  );
  // The next test would cut short the restore of the plans that the last wipe has started.
  await eventually(async () => (await weir.redis.call("KEYS", "weir:plans:*")).length === 16);
});

test("Redis and D1 are both down", async (t) => {
  t.after(() => failD1(weir, "none"));
  await failD1(weir, "down");
  weir.redis.fail("down");
  await sweep(
    () => {},
    (row) => (row.d1 === "503!" ? row.d1 : row.out),
  );
});

test("D1 has no tables", async () => {
  await recover(weir);
  assert.equal((await weir.admin("POST", "/cron")).status, 200);
  const tables = await weir.sql(
    "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB '[_s][cq][fl]*'",
  );
  for (const { name } of tables) await weir.sql(`DROP TABLE ${name}`);
  await sweep(
    () => {},
    (row) => row.d1,
  );
  assert.match((await weir.api("GET", "/counters/adds?key=a")).body.detail, /migrations apply/);
});

test("the log is structured and sampled, names each cause, and holds no secret or address", () => {
  const lines = weir.logs.filter((line) => !/^(Uncaught )?Error: (flush|ranking|prune)/.test(line));
  assert.deepEqual(
    lines.filter((line) => !line.startsWith("{")),
    [],
  );
  const entries = lines.map((line) => JSON.parse(line));
  const events = Object.groupBy(entries, ({ event }) => event);
  const causes = ["timeout", "unavailable", "bad_reply", "quota_exceeded", "full", "token_refused", "recovered"];
  assert.deepEqual(
    [...causes.map((cause) => `redis_${cause}`), "d1_failed"].filter((name) => !events[name]),
    [],
  );
  const mostPerEvent = ISOLATES.length * Math.ceil(process.uptime() / 10);
  for (const [event, logged] of Object.entries(events)) assert.ok(logged.length <= mostPerEvent, event);
  for (const secret of [...Object.values(LOCAL_SECRETS), weir.redis.token, VISITOR]) {
    assert.ok(!weir.logs.join().includes(secret), secret);
  }
});
