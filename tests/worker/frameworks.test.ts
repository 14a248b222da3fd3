// The tarball, added to new Hono and React Router projects as docs/guides/worker.md says.
// The projects come from the templates in Cloudflare's own generator. That first runs each framework's generator,
// which downloads from GitHub, so the few files that those would add are in frameworks/ instead.
import assert from "node:assert/strict";
import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { connect } from "../../npm/client/index.js";
import { packaged } from "../../npm/lib/paths.ts";
import { scratch } from "../../npm/lib/scratch.ts";
import { readSecrets } from "../../npm/lib/secrets.ts";
import { wranglerSettings } from "../../npm/lib/wrangler.ts";
import { listen } from "../../npm/local/http.ts";
import manifest from "../../package.json" with { type: "json" };
import { start, startDev, succeed } from "./support/command.ts";
import { tarball } from "./support/tarball.ts";
import { raiseTimeout } from "./support/tour.ts";
import { eventually } from "./support/weir.ts";

const TOOLS = ["typescript@7.1.2", `wrangler@${manifest.dependencies.wrangler}`];
const HONO = ["hono@5.0.7"];
const REACT_ROUTER = [
  ...["react-router@8.5.5", "@react-router/dev@8.5.5", "isbot@5.2.5", "vite@8.4.6", "@cloudflare/vite-plugin@1.72.0"],
  ...["react@19.3.1", "react-dom@19.3.1", "@types/react@19.3.4", "@types/react-dom@19.3.0", "@types/node@24.19.5"],
  ...["tailwindcss@4.3.5", "@tailwindcss/vite@4.3.5"],
];
const BROWSER = { "user-agent": "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0" };
const QUIETLY = ["--prefer-offline", "--no-audit", "--no-fund", "--silent"];

const generator = scratch();
const archive = await succeed(["npm", "pack", ...QUIETLY, "create-cloudflare@2.74.0"], { cwd: generator });
await succeed(["tar", "xzf", archive.trim()], { cwd: generator });
const weirPackage = await tarball();

async function newProject(framework: string, template: string, packages: string[]) {
  const cwd = scratch({ "package.json": '{ "type": "module" }' });
  // A nested `node --test` must not take itself for a part of this run.
  const { NODE_TEST_CONTEXT: _, ...inherited } = process.env;
  const options = { cwd, env: { ...inherited, PATH: `${cwd}/node_modules/.bin:${process.env.PATH}`, NO_COLOR: "1" } };
  const edit = (file: string, ...changes: [string | RegExp, string][]) => {
    let text = readFileSync(join(cwd, file), "utf8");
    for (const [from, to] of changes) {
      assert.notEqual(text.replace(from, to), text, `${file} has no ${from}`);
      text = text.replace(from, to);
    }
    writeFileSync(join(cwd, file), text);
  };
  const run = (...command: string[]) => succeed(command, options);
  cpSync(join(generator, "package/templates", template), cwd, { recursive: true });
  cpSync(packaged("tests/worker/frameworks", framework), cwd, { recursive: true });
  cpSync(packaged("docs/examples/worker.test.js"), join(cwd, "worker.test.js"));
  const date = String(wranglerSettings().compatibility_date);
  edit("wrangler.jsonc", ["<WORKER_NAME>", "blog"], ["<COMPATIBILITY_DATE>", date]);
  await run("npm", "install", ...QUIETLY, ...TOOLS, ...packages, weirPackage);
  const advice = await run("weir", "init");
  raiseTimeout(cwd);
  return { cwd, options, edit, run, advice };
}

/** The imports that `weir init` told the user to add. */
const importsIn = (advice: string) => `${advice.match(/import .*;/g).join("\n")}\n`;

async function freePort(): Promise<string> {
  const probe = await listen(() => {});
  await probe.stop();
  return new URL(probe.url).port;
}

async function visitLimitedCachedCountedPage(url: string, cwd: string) {
  const visit = () => fetch(`${url}/posts/7`, { headers: BROWSER });
  const first = await visit();
  const page = await first.text();
  assert.match(page, /Post 7, made as [0-9a-f]{8}-/);
  assert.match(first.headers.get("ratelimit"), /^"api";r=99/);
  assert.equal(await (await visit()).text(), page);
  const weir = connect({ url, key: readSecrets(join(cwd, ".dev.vars")).WEIR_ADMIN_KEY });
  await eventually(async () => (await weir.getTotals("views", { key: ["7"] })).values[7] === 1);
  assert.equal((await weir.runCron()).ok, true);
}

test("a Hono project takes Weir in three lines", async (t) => {
  const { cwd, options, edit, run, advice } = await newProject("hono", "hono/workers/templates", HONO);
  const page = `app.get("/posts/:id", async (c) => {
    const title = await c.env.WEIR.remember("queries", c.req.param("id"), () => "Post " + c.req.param("id"));
    return c.html(title + ", made as " + crypto.randomUUID());
  });`;
  edit("src/index.ts", ["export default", `${page}\n$&`]);
  edit("src/index.ts", [/^/, importsIn(advice)], ["export default app", "export default weir(config, app)"]);

  await t.test("weir dev serves a limited, cached, counted page", async (t) => {
    await visitLimitedCachedCountedPage((await startDev(t, ["weir", "dev"], options)).url, cwd);
  });
  await t.test("tsc --strict passes, on the guides' samples too, and knows the names in weir.toml", async () => {
    for (const guide of ["worker", "from-upstash"]) {
      const samples = readFileSync(packaged(`docs/guides/${guide}.md`), "utf8").matchAll(/^```ts\n(.*?)^```/gms);
      for (const { 1: code, index } of samples) writeFileSync(join(cwd, `src/${guide}-${index}.ts`), code);
    }
    await run("wrangler", "types", "--env-interface", "CloudflareBindings");
    await run("tsc");
  });
  await t.test("the project's own test passes", async () => {
    assert.match(await run("node", "--test", "worker.test.js"), /pass 2\n/);
  });
  await t.test("a dry run of deploy passes", async () => {
    assert.match(await run("weir", "deploy", "--dry-run"), /Total Upload/);
  });
});

test("a React Router project takes Weir in four lines", async (t) => {
  const { cwd, options, edit, run, advice } = await newProject("react-router", "react-router/ts", REACT_ROUTER);
  for (const shade of ["dark", "light"]) writeFileSync(join(cwd, `app/welcome/logo-${shade}.svg`), "<svg/>");
  edit(
    "workers/app.ts",
    [/^/, importsIn(advice)],
    ["export default {", "export default weir(config, {"],
    ["satisfies ExportedHandler<Env>;", "satisfies ExportedHandler<Env>);"],
  );

  await t.test("Vite, with weir redis around it, serves a limited, cached, counted page", async (t) => {
    const port = await freePort();
    edit(".dev.vars", [/(?<=UPSTASH_REDIS_REST_URL=.*:)\d+/, await freePort()]);
    const vite = ["react-router", "dev", "--host", "127.0.0.1", "--port", port];
    const dev = start(["weir", "redis", "--", ...vite], { ...options, detached: true });
    t.after(() => dev.child.exitCode === null && process.kill(-dev.child.pid) && dev.ended);
    await eventually(() => dev.printed.stdout.includes(`:${port}/`) || dev.child.exitCode !== null, 120_000);
    assert.equal(dev.child.exitCode, null, dev.printed.stderr);
    await visitLimitedCachedCountedPage(`http://127.0.0.1:${port}`, cwd);
  });
  await t.test("the template's type check passes", async () => {
    await run("wrangler", "types");
    await run("react-router", "typegen");
    await run("tsc", "-b");
  });
  await t.test("the build passes the project's own test, and a dry run of deploy", async () => {
    await run("react-router", "build");
    assert.match(await run("node", "--test", "worker.test.js"), /pass 2\n/);
    assert.match(await run("weir", "deploy", "--dry-run"), /Total Upload/);
  });
});
