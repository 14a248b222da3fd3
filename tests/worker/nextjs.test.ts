// The real Next.js behind Weir, with the config of `init --for nextjs` and the proxy.js of the guide.
import assert from "node:assert/strict";
import { hash } from "node:crypto";
import { cpSync, existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { packaged } from "../../npm/lib/paths.ts";
import { start, succeed } from "./support/command.ts";
import { eventually, startWeir, type Weir } from "./support/weir.ts";

const APP = packaged("tests/worker/support/next-app");
const SECRET = "the-origin-secret-of-this-test";
const env = { ...process.env, NEXT_TELEMETRY_DISABLED: "1", WEIR_ORIGIN_SECRET: SECRET };
let next: ReturnType<typeof start>;
let weir: Weir;

/** Next.js is large, so it is installed once for each lock file. The build is always fresh: a run changes it. */
async function buildApp() {
  const cwd = packaged(".tools", `next-${hash("sha1", readFileSync(join(APP, "package-lock.json"))).slice(0, 8)}`);
  for (const stale of ["app", ".next/server"]) rmSync(join(cwd, stale), { recursive: true, force: true });
  cpSync(APP, cwd, { recursive: true });
  const guide = readFileSync(packaged("docs/guides/site.md"), "utf8");
  writeFileSync(join(cwd, "proxy.js"), /```js\n(export function proxy.*?)```/s.exec(guide)[1]);
  // npm writes this file last.
  if (!existsSync(join(cwd, "node_modules/.package-lock.json"))) {
    await succeed(["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund"], { cwd });
  }
  await succeed([process.execPath, "node_modules/.bin/next", "build"], { cwd, env });
  return cwd;
}

before(async () => {
  const cwd = await buildApp();
  next = start([process.execPath, "node_modules/.bin/next", "start", "-H", "127.0.0.1", "-p", "0"], { cwd, env });
  const [origin] = await eventually(() => /http:\/\/127\.0\.0\.1:\d+/.exec(next.printed.stdout), 60_000);
  const config = `origin = "${origin}"\n${readFileSync(packaged("npm/presets/nextjs.toml"), "utf8")}`;
  weir = await startWeir({ config, bindings: { WEIR_ORIGIN_SECRET: SECRET } });
  assert.equal((await fetch(origin)).status, 403);
});

after(async () => {
  next?.child.kill("SIGKILL");
  await weir?.stop();
});

async function page(path, init) {
  const response = await weir.fetch(path, init);
  const html = await response.text();
  return { response, html, title: /<h1>(.*?)<\/h1>/.exec(html)?.[1], cache: response.headers.get("cache-status") };
}

test("a static page is cached and counted, apart from its React payload, and its scripts load", async () => {
  const payload = await page("/?_rsc", { headers: { rsc: "1" }, redirect: "follow" });
  assert.match(payload.response.headers.get("content-type"), /text\/x-component/);
  assert.equal((await page("/")).title, "A static page");
  const again = await page("/");
  assert.equal(again.title, "A static page");
  assert.match(again.cache, /; ?hit/);
  await eventually(async () => (await weir.api("GET", "/counters/views?key=/")).body.values["/"] === 1);
  const [script] = /\/_next\/static\/[^"]+\.js/.exec(again.html);
  assert.equal((await page(script)).response.status, 200);
});

test("a dynamic page is never shared", async () => {
  assert.equal((await page("/me", { headers: { cookie: "name=Ada" } })).title, "Hello, Ada");
  assert.equal((await page("/me")).title, "Hello, guest");
});

test("a Server Action runs, from a plain form and from React, and its page is fresh afterwards", async () => {
  const { html, title } = await page("/guestbook");
  assert.equal(title, "Signed by nobody");
  const [field, id] = /\$ACTION_ID_(\w+)/.exec(html);
  const post = (fields, headers) => {
    const body = new FormData();
    for (const [name, value] of fields) body.append(name, value);
    return page("/guestbook", { method: "POST", body, headers: { origin: weir.url(), ...headers } });
  };

  const plain = await post(new Map([[field, ""]]).set("name", "Ada"));
  assert.equal(plain.response.status, 200, next.printed.stderr);
  assert.match(plain.response.headers.get("set-cookie"), /^name=Ada/);
  await eventually(async () => (await page("/guestbook")).title === "Signed by Ada");

  const fromReact = new Map([["_1_name", "Bo"]]).set("0", '["$K1"]');
  assert.equal((await post(fromReact, { "next-action": id })).response.status, 200, next.printed.stderr);
  await eventually(async () => (await page("/guestbook")).title === "Signed by Bo");

  // Next.js refuses an action from another site, and a forged header does not get one past it.
  const forged = { "next-action": id, origin: "https://evil.example", "x-forwarded-host": "evil.example" };
  assert.equal((await post(fromReact, forged)).response.status, 500);
});
