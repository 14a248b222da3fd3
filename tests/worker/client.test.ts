// One suite of client tests, on each transport.
import assert from "node:assert/strict";
import { after, before, describe, test } from "node:test";
import openapi from "../../docs/openapi.json" with { type: "json" };
import { CALLS } from "../../npm/client/calls.js";
import { connect } from "../../npm/client/index.js";
import { bundle } from "../../npm/local/workerd.ts";
import { cases, config, runner } from "./client/suite.js";
import { startApp } from "./support/app.ts";
import { ADMIN_KEY } from "./support/weir.ts";

const imports = `import { runner } from "./tests/worker/client/suite.js";`;
const source = `${imports} export default weir(config, runner((env) => env.WEIR));`;
const caller = {
  name: "caller",
  services: { WEIR: { name: "app", entrypoint: "WeirEntrypoint" } },
  modules: await bundle(`${imports}
    import { connect } from "./npm/client/index.js";
    export default runner((env) => connect({ service: env.WEIR }));`),
};

const post = (name) => ({ method: "POST", body: name });
const transports = {
  "in process": (app, name) => fetch(app.url, post(name)),
  "over a service binding": (app, name) => fetch(app.workerd.url("caller"), post(name)),
  "over HTTP": (app, name) =>
    runner(() => connect({ url: app.url, key: ADMIN_KEY })).fetch(new Request(app.url, post(name))),
};

test("every call in the OpenAPI document has a method, and every method a test", () => {
  const documented = Object.entries(openapi.paths).flatMap(([path, item]) =>
    Object.entries(item)
      .filter(([, { operationId }]) => operationId)
      .map(([method, { operationId: id }]) => [id === "checkLimit" ? "limit" : id, `${method.toUpperCase()} ${path}`]),
  );
  const methods = Object.entries(CALLS).map(([name, { route }]) => [name, route]);
  assert.deepEqual(Object.fromEntries(methods), Object.fromEntries(documented), "see npm/client/calls.js");
  const tested = Object.values(cases).join();
  const untested = Object.keys(CALLS).filter((name) => !tested.includes(`weir.${name}(`));
  assert.deepEqual(untested, [], "see tests/worker/client/calls.js");
});

describe("the client", { concurrency: true }, () => {
  for (const [transport, run] of Object.entries(transports)) {
    describe(transport, { concurrency: false }, () => {
      let app: Awaited<ReturnType<typeof startApp>>;
      before(async () => {
        app = await startApp({ config, source, workers: [caller] });
      });
      after(() => app.stop());
      for (const name of Object.keys(cases)) {
        test(name, async () => assert.equal(await (await run(app, name)).text(), "passed"));
      }
    });
  }
});
