// weir(config, app): the application as Weir's origin, and its other handlers.
import assert from "node:assert/strict";
import { after, test } from "node:test";
import { connect } from "../../npm/client/index.js";
import { startApp } from "./support/app.ts";
import { ADMIN_KEY, eventually } from "./support/weir.ts";

const config = `
redis.timeout = "5s"
limits.pages = { limit = 2, per = "1h" }
limits.api = { limit = 100, per = "1h" }
caches.pages = { ttl = "1h" }
counters.views = {}
snapshots.report = { url = "/report", every = "1m" }
queues.mail = { push = "/jobs/mail" }
[[routes]]
path = "/posts/{id}"
limits = [{ name = "pages", by = "ip" }]
cache = "pages"
count = { counter = "views", key = "{id}" }
`;

// A class, as a Hono app is: its methods need their `this`, and are not its own properties.
const source = `
import { env as importedEnv } from "cloudflare:workers";
class App {
  #seen = [];
  async fetch(request, env, ctx) {
    const { pathname } = new URL(request.url);
    // Before any await, while a caller inside the Wasm could still be on the stack.
    const check = env.WEIR.limit("api", { key: pathname });
    if (pathname === "/seen") return Response.json(this.#seen.splice(0));
    if (pathname === "/throw") throw new Error("the app is broken");
    if (pathname === "/enqueue") await env.WEIR.enqueue("mail", { payload: "hello" });
    if (pathname === "/same") return Response.json([importedEnv.WEIR === env.WEIR, client === env.WEIR]);
    if (pathname === "/jobs/mail") ctx.waitUntil(request.json().then((job) => this.#seen.push("job " + job)));
    else return new Response(pathname + " " + (await check).remaining + (await request.text()), { headers: { "content-type": "text/html" } });
    return new Response();
  }
  scheduled({ cron }, env) {
    this.#seen.push(cron + " " + typeof env.WEIR.limit);
  }
  async queue({ messages }, env) {
    await env.WEIR.addToCounter("views", { key: messages[0].body });
  }
}
export default weir(config, new App());`;

const app = await startApp({ config, source });
after(() => app.stop());
const weir = connect({ url: app.url, key: ADMIN_KEY });
const text = async (...request) => (await app.fetch(...request)).text();
const seen = async (from = app) => (await from.fetch("/seen")).json();
const fire = async (cron, at = app) =>
  (await (await at.workerd.miniflare.getWorker("app")).scheduled({ cron })).outcome;
const built = (at) =>
  connect({ url: at.url, key: ADMIN_KEY })
    .getSnapshot("report")
    .then(
      () => true,
      () => false,
    );

test("a request that meets no route reaches the app whole", async () => {
  assert.equal(await text("/other", { method: "POST", body: " a body" }), "/other 99 a body");
});

test("a route limits, caches and counts the app's page", async () => {
  assert.deepEqual([await text("/posts/7"), await text("/posts/7")], ["/posts/7 99", "/posts/7 99"]);
  assert.equal((await app.fetch("/posts/7")).status, 429);
  await eventually(async () => (await weir.getTotals("views", { key: ["7"] })).values[7] === 2);
});

test("the imported env and the exported client are env.WEIR", async () => {
  assert.deepEqual(JSON.parse(await text("/same")), [true, true]);
});

test("calls from outside still need a key", async () => {
  await assert.rejects(connect({ url: app.url }).limit("api", { key: "a" }), { status: 401 });
  const worker = await app.workerd.miniflare.getWorker("app");
  await assert.rejects(async () => worker.request("GET", "/status"));
});

test("the app's scheduled runs for its own triggers only, and Weir's cron for Weir's", async () => {
  assert.equal(await fire("0 3 * * *"), "ok");
  assert.deepEqual([await seen(), await built(app)], [["0 3 * * * function"], false]);
  assert.equal(await fire("* * * * *"), "ok");
  assert.deepEqual(await seen(), []);
  assert.equal(await (await weir.getSnapshot("report")).text(), "/report 99");
});

test("WEIR_CRON leaves the every-minute trigger to the app", async (t) => {
  const other = await startApp({ config, source, bindings: { WEIR_CRON: "*/1 * * * *" } });
  t.after(() => other.stop());
  await fire("* * * * *", other);
  assert.deepEqual([await seen(other), await built(other)], [["* * * * * function"], false]);
  await fire("*/1 * * * *", other);
  assert.deepEqual([await seen(other), await built(other)], [[], true]);
});

test("a job enqueued in process is pushed to the app", async () => {
  await text("/enqueue");
  assert.deepEqual(await eventually(async () => (await seen())[0] ?? null), "job hello");
});

test("the app's other handlers run, with env.WEIR", async () => {
  const worker = await app.workerd.miniflare.getWorker("app");
  const { outcome } = await worker.queue("its-own", [{ id: "1", timestamp: new Date(), attempts: 1, body: "queued" }]);
  assert.equal(outcome, "ok");
  assert.deepEqual((await weir.getTotals("views", { key: ["queued"] })).values, { queued: 1 });
});

test("an error that the app throws is logged, and Weir goes on", async () => {
  assert.equal((await app.fetch("/throw")).status, 500);
  await eventually(() => app.logs.some((line) => line.includes("the app is broken")));
  assert.equal(await text("/after"), "/after 99");
});

test("a bad config or argument stops the Worker from starting", async () => {
  const refusals = [
    ["orgin = 1", "weir(config, {})", /weir\.toml: .*orgin/s],
    ["", "weir({}, {})", /needs the text of weir\.toml/],
    ["", "weir(config, () => {})", /must be an object with handlers/],
  ];
  for (const [config, call, message] of refusals) {
    await assert.rejects(startApp({ config, source: `export default ${call};` }), message);
  }
});
