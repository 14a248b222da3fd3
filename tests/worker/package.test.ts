// The packed tarball, as a user meets it: outside the checkout, with Node and Redis and no Rust.
import assert from "node:assert/strict";
import { cpSync, existsSync, mkdirSync, readFileSync, renameSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { before, test } from "node:test";
import { packaged } from "../../npm/lib/paths.ts";
import { scratch } from "../../npm/lib/scratch.ts";
import { run, startDev, succeed } from "./support/command.ts";
import { tarball } from "./support/tarball.ts";
import { raiseTimeout, tour } from "./support/tour.ts";

const cwd = scratch({ "package.json": "{}" });
const bin = scratch();
const user = { cwd, env: { PATH: bin, HOME: scratch() } };
const weir = join(cwd, "node_modules/.bin/weir");

before(async () => {
  const redis = process.env.WEIR_REDIS_SERVER || "redis-server";
  for (const [name, program] of Object.entries({ node: process.execPath, sh: "sh", "redis-server": redis })) {
    symlinkSync((await succeed(["sh", "-c", 'command -v "$0"', program])).trim(), join(bin, name));
  }
  await succeed(["npm", "install", "--prefer-offline", "--no-audit", "--no-fund", await tarball()], { cwd });
  await succeed([weir, "init"], user);
});

test("init overwrites nothing", async () => {
  const secrets = readFileSync(join(cwd, ".dev.vars"), "utf8");
  const { code, stderr } = await run([weir, "init"], user);
  assert.equal(code, 1);
  assert.match(stderr, /already has weir\.toml/);
  assert.equal(readFileSync(join(cwd, ".dev.vars"), "utf8"), secrets);
});

test("init writes the package's public names, and no path into it where a name will do", () => {
  assert.match(readFileSync(join(cwd, "worker.js"), "utf8"), /^import \{ weir \} from "weir";/);
  assert.doesNotMatch(readFileSync(join(cwd, "wrangler.toml"), "utf8"), /weir\/(build|src|npm)/);
});

test("init --for finds its presets in the package", async () => {
  const site = join(cwd, "blog");
  mkdirSync(site);
  await succeed([weir, "init", "--for", "wordpress"], { ...user, cwd: site });
  assert.match(await succeed([weir, "deploy", "--dry-run"], { ...user, cwd: site }), /Total Upload/);
});

test("a project that version 0.1.0's init wrote still runs and deploys", async (t) => {
  const project = { ...user, cwd: scratch() };
  cpSync(packaged("tests/worker/support/project-0.1.0"), project.cwd, { recursive: true });
  renameSync(join(project.cwd, "dev.vars"), join(project.cwd, ".dev.vars"));
  symlinkSync(join(cwd, "node_modules"), join(project.cwd, "node_modules"));
  assert.ok(existsSync(join(project.cwd, "node_modules/weir/docs/weir.schema.json")));
  raiseTimeout(project.cwd);
  await tour(await startDev(t, [weir, "dev"], project));
  assert.match(await succeed([weir, "deploy", "--dry-run"], project), /Total Upload/);
});

test("check says which route a URL meets", async () => {
  const output = await succeed([weir, "check", "https://example.com/Posts/7/"], user);
  assert.match(output, /weir\.toml is valid.*\/posts\/\{id\}.*views/s);
});

test("dev gives a limited, cached, counted page and a ranking", async (t) => {
  raiseTimeout(cwd);
  const dev = await startDev(t, [weir, "dev"], user);
  await tour(dev);
  assert.match(await succeed([weir, "doctor", dev.url], user), /^ok /m);
});

test("replay counts a log", async () => {
  const line = '192.0.2.1 - - [01/Jan/2026:00:00:00 +0000] "GET /posts/7 HTTP/1.1" 200 5';
  writeFileSync(join(cwd, "access.log"), line);
  const { counters } = JSON.parse(await succeed([weir, "replay", "access.log", "--json"], user));
  assert.deepEqual(counters.views, { total: 1, top: [{ key: "7", score: 1 }] });
});

test("a dry run of deploy passes, and a bad config stops plain wrangler too", async () => {
  assert.match(await succeed([weir, "deploy", "--dry-run"], user), /Total Upload/);
  writeFileSync(join(cwd, "weir.toml"), '\n\norgin = "https://example.com"');
  const env = { ...user.env, WRANGLER_SEND_METRICS: "false", WRANGLER_HIDE_BANNER: "true" };
  const { code, stdout, stderr } = await run([join(cwd, "node_modules/.bin/wrangler"), "deploy", "--dry-run"], {
    cwd,
    env,
  });
  assert.notEqual(code, 0);
  assert.match(stdout + stderr, /line 3.*orgin/s);
});
