import assert from "node:assert/strict";
import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { packaged } from "../../npm/lib/paths.ts";
import { scratch } from "../../npm/lib/scratch.ts";
import { Front } from "../../npm/local/front/index.ts";
import { run, startDev, succeed, WEIR } from "./support/command.ts";
import { startOrigin } from "./support/origin.ts";
import { tour } from "./support/tour.ts";
import { eventually } from "./support/weir.ts";

const DEV = packaged("scripts/dev");

const limitOf = (limit) => `[limits.api]\nlimit = ${limit}\nper = "1h"\n`;

test("scripts/dev serves the demo, passes its own diagnosis, and leaves nothing after Ctrl-C", async (t) => {
  // A copy, so that the developer's own .dev.vars plays no part.
  const cwd = scratch();
  await succeed(["cp", packaged("weir.toml"), cwd]);
  const dev = await startDev(t, [DEV, "--config", "weir.toml"], { cwd });
  await tour(dev);
  assert.match(await succeed([...WEIR, "doctor", dev.url], { cwd }), /^ok +\S*redis/im);

  const [, socket] = /redis-cli -s (\S+)/.exec(dev.printed.stdout);
  process.kill(-dev.child.pid, "SIGINT");
  assert.equal((await dev.ended).code, 0);
  await eventually(() => assert.throws(() => process.kill(-dev.child.pid, 0), { code: "ESRCH" }));
  assert.equal(existsSync(socket), false);
});

test("dev uses the config's origin and the user's Redis, apart from a deployment's keys, and follows edits", async (t) => {
  const [origin, redis] = await Promise.all([startOrigin(), Front.start()]);
  t.after(() => Promise.all([origin.stop(), redis.stop()]));
  const cwd = scratch({
    "weir.toml": `origin = "${origin.url}"\n${limitOf(7)}`,
    ".dev.vars": `UPSTASH_REDIS_REST_URL=${redis.url}\nUPSTASH_REDIS_REST_TOKEN=${redis.token}`,
  });
  const dev = await startDev(t, [...WEIR, "dev"], { cwd });
  const limit = async () => {
    const init = { method: "POST", headers: { authorization: `Bearer ${dev.apiKey}` }, body: '{"key":"a"}' };
    return (await (await fetch(`${dev.url}/_weir/v1/limits/api`, init)).json()).limit;
  };
  assert.equal(await (await fetch(`${dev.url}/about`)).text(), "page /about");
  assert.equal(await limit(), 7);
  const keys = await redis.call("KEYS", "*");
  assert.ok(keys.length > 0 && keys.every((key) => key.startsWith("weir-dev:")), keys.join());

  writeFileSync(join(cwd, "weir.toml"), limitOf('"many"'));
  await eventually(() => /line 2.*last valid config/s.test(dev.printed.stderr));
  assert.equal(await limit(), 7);
  writeFileSync(join(cwd, "weir.toml"), limitOf(9));
  await eventually(async () => (await limit()) === 9, 30_000);
});

test("dev names a bad config, a bad port and a port in use", async (t) => {
  const taken = await startOrigin();
  t.after(() => taken.stop());
  const cwd = scratch({ "bad.toml": `${limitOf(1)}algoritm = "token-bucket"` });
  for (const [args, message] of [
    [["--config", "bad.toml"], /bad\.toml.*line 4.*algoritm/s],
    [["--config", "none.toml"], /none\.toml does not exist/],
    [["--port", "eighty"], /--port must be a whole number/],
    [["--port", new URL(taken.url).port], /cannot listen on port \d+ \(EADDRINUSE\)/],
  ]) {
    const { code, stderr } = await run([DEV, ...args], { cwd });
    assert.equal(code, 1);
    assert.match(stderr, message);
  }
});

test("doctor prints each finding with its advice, and fails when Weir does", async (t) => {
  const findings = [
    { check: "d1", level: "ok", detail: "migrated" },
    { check: "redis", level: "fail", detail: "refused the token", advice: "Set it again." },
  ];
  const weir = await startOrigin(() => ({ status: 503, body: JSON.stringify({ ok: false, findings }) }));
  t.after(() => weir.stop());
  const { code, stdout } = await run([...WEIR, "doctor", `${weir.url}/`], { env: { WEIR_ADMIN_KEY: "new, old" } });
  assert.equal(stdout, "ok    d1     migrated\nfail  redis  refused the token\n             Set it again.\n");
  assert.equal(code, 1);
  const [{ url, headers }] = weir.requests;
  assert.deepEqual([url, headers.authorization], ["/_weir/v1/status", "Bearer new"]);
});
