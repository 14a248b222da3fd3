import assert from "node:assert/strict";
import { existsSync, globSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { suggestions } from "../../npm/cli/dev/suggestions.ts";
import { parseConfig } from "../../npm/lib/config.ts";
import { packaged } from "../../npm/lib/paths.ts";
import { scratch } from "../../npm/lib/scratch.ts";
import { readSecrets } from "../../npm/lib/secrets.ts";
import { askWrangler } from "../../npm/lib/wrangler.ts";
import { Front } from "../../npm/local/front/index.ts";
import { run, startDev, succeed, WEIR } from "./support/command.ts";
import { startOrigin } from "./support/origin.ts";
import { raiseTimeout, tour } from "./support/tour.ts";
import { eventually } from "./support/weir.ts";

const DEV = packaged("scripts/dev");

const limitOf = (limit) => `[limits.api]\nlimit = ${limit}\nper = "1h"\n`;

async function call(dev, method, path, body) {
  const headers = { authorization: `Bearer ${dev.adminKey}` };
  return (await fetch(`${dev.url}/_weir/v1${path}`, { method, headers, body: JSON.stringify(body) })).json();
}

async function interrupt(dev) {
  process.kill(-dev.child.pid, "SIGINT");
  assert.equal((await dev.ended).code, 0);
}

test("scripts/dev serves the demo, passes its own diagnosis, and leaves nothing after Ctrl-C", async (t) => {
  // A copy, so that the developer's own .dev.vars plays no part.
  const cwd = scratch();
  await succeed(["cp", packaged("weir.toml"), cwd]);
  raiseTimeout(cwd);
  const dev = await startDev(t, [DEV, "--config", "weir.toml"], { cwd });
  await tour(dev);
  assert.match(await succeed([...WEIR, "doctor", dev.url], { cwd }), /^ok +\S*redis/im);

  const [, badge] = /<img src="([^"]+)"/.exec(await (await fetch(dev.url)).text());
  assert.match(await (await fetch(dev.url + badge.replace("&amp;", "&"))).text(), /<svg.*>2</s);
  // Nobody runs cron this time.
  await call(dev, "POST", "/counters/views", { key: "gauges", by: 5 });
  await eventually(async () => (await (await fetch(`${dev.url}/popular.json`)).json()).items.length === 2, 60_000);

  const [, socket] = /redis-cli -s (\S+)/.exec(dev.printed.stdout);
  await interrupt(dev);
  await eventually(() => assert.throws(() => process.kill(-dev.child.pid, 0), { code: "ESRCH" }));
  assert.equal(existsSync(socket), false);
});

test("dev uses the config's origin and the user's Redis, apart from a deployment's keys, and follows edits", async (t) => {
  const [origin, redis] = await Promise.all([startOrigin(), Front.start()]);
  t.after(() => Promise.all([origin.stop(), redis.stop()]));
  const cwd = scratch({ ".dev.vars": `UPSTASH_REDIS_REST_URL=${redis.url}\nUPSTASH_REDIS_REST_TOKEN=${redis.token}` });
  await succeed([...WEIR, "init"], { cwd });
  writeFileSync(join(cwd, "weir.toml"), `origin = "${origin.url}"\n${limitOf(7)}`);
  const dev = await startDev(t, [...WEIR, "dev"], { cwd });
  const limit = async () => (await call(dev, "POST", "/limits/api", { key: "a" })).limit;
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

test("dev --persist keeps flushed and buffered counts, and Redis can be switched down, slow and up", async (t) => {
  const origin = await startOrigin();
  t.after(() => origin.stop());
  const cwd = scratch({ "weir.toml": `origin = "${origin.url}"\n${limitOf(50)}[counters.views]` });
  const first = await startDev(t, [...WEIR, "dev", "--persist"], { cwd });
  await call(first, "POST", "/counters/views", { key: "a", by: 3 });
  await call(first, "POST", "/cron");
  await call(first, "POST", "/counters/views", { key: "a", by: 4 });
  await interrupt(first);

  const dev = await startDev(t, [...WEIR, "dev", "--persist"], { cwd });
  assert.deepEqual((await call(dev, "GET", "/counters/views?key=a")).values, { a: 7 });

  const [, control] = /curl -X POST (\S+)\/down/.exec(dev.printed.stdout);
  const becomes = (degraded) =>
    eventually(async () => (await call(dev, "GET", "/counters/views?key=a")).degraded === degraded, 60_000);
  dev.child.stdin.write("down\n");
  await becomes(true);
  dev.child.stdin.write(" Up\r\n");
  await becomes(false);
  await fetch(`${control}/slow`, { method: "POST" });
  await becomes(true);
  assert.equal((await fetch(`${control}/sideways`, { method: "POST" })).status, 404);
});

test("dev suggests only what the config has", () => {
  const suggest = (toml) => suggestions(parseConfig(toml), { url: "U", apiKey: "K", adminKey: "A" }).join("\n");
  assert.equal(suggest(""), "Open the dashboard, and enter the admin key:\n  U/_weir/");
  assert.match(suggest(limitOf(5)), /Bearer K" U\/_weir\/v1\/limits\/api /);
  const text = suggest(`${limitOf(2)}
    [[routes]]
    path = "/sign-in"
    methods = ["put"]
    limits = [{ name = "api" }]
    [[routes]]
    path = "/shop/{item}/{*rest}"
    cache = "pages"`);
  assert.match(text, /curl -i U\/shop\/1\/\n.*seq 3.*-X PUT U\/sign-in;/s);
  assert.doesNotMatch(text, /login|popular|posts|ranking/);
});

test("weir redis serves the address that the local secrets name, for as long as a command runs", async (t) => {
  const cwd = scratch();
  await succeed([...WEIR, "init"], { cwd });
  const redis = await startDev(t, [...WEIR, "redis", "--persist"], { cwd });
  assert.match(redis.printed.stdout, new RegExp(`put these in .dev.vars:\nUPSTASH_REDIS_REST_URL='${redis.url}'`));
  const headers = { authorization: `Bearer ${readSecrets(join(cwd, ".dev.vars")).UPSTASH_REDIS_REST_TOKEN}` };
  assert.deepEqual(await (await fetch(`${redis.url}/set/a/kept`, { headers })).json(), { result: "OK" });
  const tables = ["d1", "execute", "DB", "--local", "--command", "SELECT * FROM counter_totals"];
  await askWrangler([...tables, "--cwd", cwd]);
  await interrupt(redis);

  writeFileSync(join(cwd, ".dev.vars"), `UPSTASH_REDIS_REST_URL=${redis.url}\nUPSTASH_REDIS_REST_TOKEN=mine`);
  const script = `console.log(await (await fetch("${redis.url}/get/a?_token=mine")).text()); process.exit(3)`;
  const { code, stdout } = await run([...WEIR, "redis", "--persist", "--", process.execPath, "-e", script], { cwd });
  assert.match(stdout, /Your local secrets point to it.*\{"result":"kept"\}/s);
  assert.equal(code, 3);
});

const APP = `import { weir } from ${JSON.stringify(packaged("src/runtime/worker.js"))};
import config from "./weir.toml";

export default weir(config, {
  async fetch(request, env) {
    await env.DB.exec("CREATE TABLE IF NOT EXISTS visits (path)");
    await env.DB.prepare("INSERT INTO visits VALUES (?)").bind(request.url).run();
    const { visits } = await env.DB.prepare("SELECT count(*) AS visits FROM visits").first();
    return new Response([env.GREETING, env.MINE, visits].join(" "));
  },
});`;

test("dev runs a project's own entry, name and bindings, and discards only Weir's data", async (t) => {
  const settings = {
    name: "shop",
    main: "app.js",
    compatibility_date: "2026-12-01",
    routes: [{ pattern: "shop.example.com/*", zone_name: "example.com" }],
    vars: { GREETING: "hello" },
    d1_databases: [{ binding: "DB", database_name: "orders" }],
  };
  const cwd = scratch({
    "wrangler.jsonc": JSON.stringify(settings),
    ".dev.vars": "MINE=secret",
    "app.js": 'export default { fetch: () => new Response("plain") };',
  });
  await succeed([...WEIR, "init"], { cwd });
  const unwrapped = await run([...WEIR, "dev", "--port", "0"], { cwd });
  assert.match(unwrapped.stderr, /must end with: export default weir\(config, app\)/);

  writeFileSync(join(cwd, "app.js"), APP);
  const env = { ...process.env, WRANGLER_REGISTRY_PATH: scratch() };
  for (const visits of [1, 2]) {
    const dev = await startDev(t, [...WEIR, "dev"], { cwd, env });
    const page = await fetch(`${dev.url}/posts/7`);
    assert.equal(await page.text(), `hello secret ${visits}`);
    assert.match(page.headers.get("ratelimit"), /r=99/);
    assert.equal((await call(dev, "POST", "/cron")).ok, true);
    await eventually(async () => assert.deepEqual((await call(dev, "GET", "/counters/views?key=7")).values, { 7: 1 }));
    assert.ok(existsSync(join(env.WRANGLER_REGISTRY_PATH, "shop")));
    assert.doesNotMatch(dev.printed.stderr, /cron run failed/);
    await interrupt(dev);
  }
  assert.equal(globSync(`${cwd}/.wrangler/state/v3/d1/*/${"?".repeat(64)}.sqlite`).length, 1);
});
