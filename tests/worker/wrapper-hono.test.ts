// weir/hono, in a Hono app that Weir wraps.
import assert from "node:assert/strict";
import { after, test } from "node:test";
import { Hono } from "hono";
import { connect } from "../../npm/client/index.js";
import { rateLimit } from "../../npm/hono.js";
import { startApp } from "./support/app.ts";
import { API_KEY } from "./support/weir.ts";

const app = await startApp({
  config: `
    redis.timeout = "5s"
    limits.api = { limit = 2, per = "1h" }
    limits.tokens = { limit = 10, per = "1h", plans = { pro = 20 } }`,
  source: `
    import { Hono } from "hono";
    import { rateLimit } from "./npm/hono.js";
    const app = new Hono();
    app.use("/api/*", rateLimit("api"));
    app.use("/api/chat", rateLimit("tokens", {
      key: (c) => c.req.query("user"),
      cost: (c) => Number(c.req.query("tokens")),
      plan: (c) => c.req.query("plan"),
      refuse: (c, { reason }) => c.text(reason, 402),
    }));
    app.get("/search", rateLimit("search", { limit: 1, per: "1h" }), (c) => c.text("found"));
    app.get("/api/moved", () => Response.redirect("https://example.com/"));
    app.get("/api/*", (c) => c.text("hello"));
    export default weir(config, app);`,
});
after(() => app.stop());
const from = (address, path) => app.fetch(path, { headers: { "cf-connecting-ip": address }, redirect: "manual" });

test("one line limits each address, and every response has the headers", async () => {
  assert.match((await from("192.0.2.1", "/api/a")).headers.get("ratelimit"), /^"api";r=1;t=\d+$/);
  assert.match((await from("192.0.2.1", "/api/moved")).headers.get("ratelimit"), /^"api";r=0;t=\d+$/);
  const refused = await from("192.0.2.1", "/api/a");
  assert.deepEqual([refused.status, refused.headers.get("content-type")], [429, "application/problem+json"]);
  assert.ok(Number(refused.headers.get("retry-after")) > 0);
  assert.match((await refused.json()).detail, /"api"/);
  assert.equal(await (await from("192.0.2.2", "/api/a")).text(), "hello");
});

test("the key, cost, plan and refusal can come from the request, and limits stack", async () => {
  const allowed = await from("192.0.2.3", "/api/chat?user=ada&tokens=15&plan=pro");
  assert.match(allowed.headers.get("ratelimit"), /^"tokens";r=5;t=\d+, "api";r=1;t=\d+$/);
  const refused = await from("192.0.2.4", "/api/chat?user=ada&tokens=6&plan=pro");
  assert.deepEqual([refused.status, await refused.text()], [402, "exhausted"]);
});

test("a limit can be given in code", async () => {
  assert.equal((await from("192.0.2.5", "/search")).headers.get("ratelimit-policy"), '"search";q=1;w=3600');
  assert.equal((await from("192.0.2.5", "/search")).status, 429);
});

test("the addresses of one IPv6 network are one client", async () => {
  assert.equal((await from("2001:db8:0:1::1", "/search")).status, 200);
  assert.equal((await from("2001:db8:0:2::9", "/search")).status, 429);
});

test("outside a wrapped Worker it takes a client, and says what it lacks", async () => {
  const weir = connect({ url: app.url, key: API_KEY });
  const ask = async (options) => {
    const plain = new Hono().use(rateLimit("api", options)).get("/", (c) => c.text("hello"));
    return (await plain.onError(({ message }, c) => c.text(message)).request("/")).text();
  };
  assert.equal(await ask({ weir, key: () => "node" }), "hello");
  assert.match(await ask({ weir }), /needs a key/);
  assert.match(await ask({}), /no env\.WEIR/);
});
