import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { test } from "node:test";
import { promisify } from "node:util";
import { ADMIN_KEY, eventually, startWeir } from "./support/weir.ts";

const config = `[limits.api]\nlimit = 30\nper = "1h"\n[queues.emails]`;

const doctor = (weir) =>
  promisify(execFile)(process.execPath, ["npm/cli/main.ts", "doctor", weir.url()], {
    env: { WEIR_ADMIN_KEY: ADMIN_KEY },
  }).catch((failure) => failure);

test("the doctor follows a deployment from unmigrated to sound, and through Redis's faults", async (t) => {
  const weir = await startWeir({ config, migrate: false, cacheRedis: true }, t);
  const unmigrated = await doctor(weir);
  assert.equal(unmigrated.code, 1);
  assert.match(unmigrated.stdout, /^fail +d1:migrations .*\n +Run `weir deploy`/m);

  await weir.workerd.migrate();
  assert.equal(await weir.cron(), "ok");
  const sound = await doctor(weir);
  assert.equal(sound.code, undefined, sound.stdout);
  assert.match(sound.stdout, /^ok +redis:eviction +the policy is noeviction$/m);
  assert.match(sound.stdout, /^ok +cache_redis:scripts/m);
  assert.match(sound.stdout, /^ok +cron:flush/m);

  for (const [fault, cause] of [
    ["quota", /request quota/],
    ["bad-token", /refused the token/],
  ]) {
    weir.redis.fail(fault);
    const { body } = await weir.admin("GET", "/status");
    assert.equal(body.ok, false);
    assert.match(body.findings[0].detail, cause);
    assert.equal((await weir.api("GET", "/health", undefined, { key: null })).status, 200);
    weir.redis.heal();
  }
});

test("four isolates send their metrics unasked, and a fifth reads them", async (t) => {
  const weir = await startWeir({ config, isolates: 5 }, t);
  for (let i = 0; i < 48; i++) await weir.api("POST", "/limits/api", { key: "a" }, { isolate: i % 4 });
  await eventually(async () => {
    const { body } = await weir.admin("GET", "/metrics", undefined, { isolate: 4 });
    assert.match(body, /^weir_limit_allowed_total\{limit="api"\} 30$/m);
    assert.match(body, /^weir_limit_refused_total\{limit="api"\} 18$/m);
  }, 40_000);

  await weir.cron(4);
  const { body } = await weir.admin("GET", "/metrics/history");
  const refused = body.series.find(({ metric }) => metric === "limit_refused").values;
  assert.equal(refused.at(-2) + refused.at(-1), 18);
});
