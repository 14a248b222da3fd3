// What `startWeir` promises the other tests.
import assert from "node:assert/strict";
import { test } from "node:test";
import { bundle } from "../../npm/local/workerd.ts";
import { startWeir } from "./support/weir.ts";

test("a short-lived isolate forgets what Weir had in memory", async (t) => {
  const config = '[limits.once]\nlimit = 1\nper = "1h"\non_outage = "local"';
  const weir = await startWeir({ config, requestsPerIsolate: 3 }, t);
  weir.redis.fail("down");
  const statuses = [];
  for (let i = 0; i < 7; i += 1) statuses.push((await weir.api("POST", "/limits/once", { key: "a" })).status);
  assert.deepEqual(statuses, [200, 429, 429, 200, 429, 429, 200]);
});

const probe = () =>
  bundle(`
    import onOneHost from "./tests/worker/support/one-host.js";
    export default onOneHost({
      async fetch(request, env) {
        if (request.url.endsWith("/service")) return env.ORIGIN.fetch(request);
        const stored = await caches.default.match(request.url);
        await caches.default.put(request.url, new Response("stored", { headers: { "cache-control": "max-age=600" } }));
        return stored ?? new Response("missing");
      },
    });`);

for (const [cache, expected] of [
  ["shared", "stored"],
  ["none", "missing"],
]) {
  test(`with the Cache API "${cache}", what one isolate put is ${expected} in another`, async (t) => {
    const weir = await startWeir({ isolates: 2, host: "localhost", cache, bundle: probe, migrate: false }, t);
    assert.equal(await (await weir.fetch("/page", { isolate: 0 })).text(), "missing");
    assert.equal(await (await weir.fetch("/page", { isolate: 1 })).text(), expected);
  });
}

test("a service binding reaches another Worker", async (t) => {
  const modules = await bundle("export default { fetch: (request) => new Response(request.url) }");
  const options = { workers: [{ name: "site", modules }], services: { ORIGIN: "site" }, host: "shop.test" };
  const weir = await startWeir({ ...options, bundle: probe, migrate: false }, t);
  assert.equal(await (await weir.fetch("/service")).text(), "http://shop.test/service");
});
