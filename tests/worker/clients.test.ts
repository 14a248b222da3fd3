// The curl, service binding and PHP examples, against the built Worker.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { test } from "node:test";
import { promisify } from "node:util";
import { bundle } from "../../npm/local/workerd.ts";
import { startApp } from "./support/app.ts";
import { API_KEY, startWeir } from "./support/weir.ts";

const config = `
limits.api = { limit = 2, per = "1h" }
counters.views = { dedupe = "1h" }
caches.queries = { ttl = "1h" }
`;

async function run(weir, program, ...args) {
  const env = { ...process.env, WEIR_URL: weir.url(), WEIR_API_KEY: API_KEY };
  const { stdout } = await promisify(execFile)(program, args, { env });
  return stdout.trim().split("\n");
}

test("curl checks a limit and counts a visitor once", async (t) => {
  const weir = await startWeir({ config }, t);
  for (const remaining of [1, 0]) {
    const [check, , read] = (await run(weir, "docs/examples/count.sh")).map((line) => JSON.parse(line));
    assert.deepEqual([check.remaining, read.values], [remaining, { "hello-world": 1 }]);
  }
  await assert.rejects(run(weir, "docs/examples/count.sh"), /429/);
});

test("a Worker is limited through a service binding", async (t) => {
  const modules = await bundle(`export { default } from "./docs/examples/service-binding.ts";`);
  const caller = { name: "caller", modules, services: { WEIR: { name: "app", entrypoint: "WeirEntrypoint" } } };
  const weir = await startApp({ config, source: "export default weir(config);", workers: [caller] });
  t.after(() => weir.stop());
  const visit = () => fetch(weir.workerd.url("caller"), { headers: { "cf-connecting-ip": "192.0.2.1" } });
  assert.equal(await (await visit()).text(), "Hello. You have 1 requests left.");
  assert.deepEqual([(await visit()).status, (await visit()).status], [200, 429]);
});

test("PHP remembers a query, and runs it itself when Redis is down", async (t) => {
  const weir = await startWeir({ config }, t);
  assert.deepEqual(await run(weir, "php", "docs/examples/remember.php"), ["Running the query", "42", "42"]);
  weir.redis.fail("down");
  assert.equal(
    (await run(weir, "php", "docs/examples/remember.php")).join(),
    "Running the query,42,Running the query,42",
  );
});
