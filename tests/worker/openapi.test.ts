// The generated OpenAPI document, held against the built Worker.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, test } from "node:test";
import { Ajv2020 } from "ajv/dist/2020.js";
import { API_KEY, startWeir } from "./support/weir.ts";

const document = JSON.parse(readFileSync("docs/openapi.json", "utf8"));
const ajv = new Ajv2020({ strict: false, validateFormats: false });
const operations = Object.entries(document.paths).flatMap(([path, { parameters, ...methods }]) =>
  Object.entries(methods).map(([method, operation]) => ({ ...operation, path, method: method.toUpperCase() })),
);

const weir = await startWeir({
  config: `
    limits.x = { limit = 100, per = "1h", plans = { pro = 200 } }
    counters.x = { uniques = true, dedupe = "1h", beacon = { limit = "x" } }
    rankings.x = { counter = "x" }
    snapshots.x = { url = "/report" }
    caches.x = {}
    queues.x = {}
    topics.x = {}`,
});
after(() => weir.stop());

function assertFits(schema, value, id) {
  assert.ok(ajv.validate({ ...schema, components: document.components }, value), `${id}: ${ajv.errorsText()}`);
}

test("the Worker serves the committed document with no key", async () => {
  assert.deepEqual((await weir.api("GET", "/openapi.json", undefined, { key: null })).body, document);
});

test("every call takes and gives what the document says", async () => {
  const untried = new Set(operations.map(({ operationId }) => operationId));
  async function call(id, body, query = "") {
    const { method, path, requestBody, responses } = operations.find(({ operationId }) => operationId === id);
    if (typeof body === "object") assertFits(requestBody.content["application/json"].schema, body, id);
    const reply = await weir.admin(method, path.replace("{name}", "x") + query, body);
    assert.ok(reply.status < 300 && responses[reply.status], `${id}: ${reply.status} ${reply.body.detail}`);
    assertFits(responses[reply.status].content?.["application/json"]?.schema, reply.body, id);
    untried.delete(id);
    return reply.body;
  }
  const key = "k";
  const byKey = async (...ids) => {
    for (const id of ids) await call(id, undefined, "?key=k");
  };

  await call("checkLimit", { key, cost: 2, plan: "pro" });
  await call("checkLimits", { checks: [{ name: "x", key }] });
  const { reservation } = await call("checkLimit", { key, reserve: true });
  await call("settleReservation", { reservation, cost: 3 });
  await call("refundLimit", { key, cost: 1 });
  await call("assignPlan", { key, limit: 0 });
  await call("addBan", { address: "203.0.113.0/24", ttl_ms: 60_000, note: "a scraper" });
  for (const id of ["listPlans", "listRefused", "listBans"]) await call(id);
  await call("removeBan", undefined, "?address=203.0.113.0/24");
  await byKey("peekLimit", "getPlan", "removePlan", "resetLimit");

  await call("addToCounter", [{ key, by: 2, visitor: "v" }]);
  await call("setTotals", { key, value: 5 });
  await call("runCron");
  for (const id of ["listKeys", "getTop"]) await call(id);
  await byKey("getTotals", "getSeries", "getUniques", "getBadge", "sendBeacon", "eraseKey");

  await call("putValue", "bytes", "?key=k&tag=t&ttl_ms=60000");
  await call("setValues", { entries: [{ key: "other", base64: "/w==" }] });
  await call("getValues", { keys: [key, "other", "missing"] });
  await byKey("getValue");
  await call("touchValue", { key, ttl_ms: 60_000 });
  await call("incrementValue", { key: "stock", by: -1, min: 0 });
  await call("purge", { tags: ["t"] });

  const { owner } = await call("acquireLock", { key, ttl_ms: 60_000 });
  await byKey("getLock");
  await call("renewLock", { key, owner });
  await call("releaseLock", { key, owner });

  await call("enqueue", { payload: null });
  await call("enqueue", [{ payload: { a: 1 }, unique: "u", group: "g" }]);
  const [first, second] = (await call("claimJobs", { max: 2 })).jobs.map(({ receipt }) => ({ receipt }));
  await call("extendJobs", first);
  await call("ackJobs", [first]);
  await call("retryJobs", { ...second, dead: true, error: "no" });
  await call("listDeadLetters");
  await call("redrive", {});
  await call("deleteDeadLetters", undefined, "?all=true");
  await call("publish", { payload: 1 });

  for (const id of ["getRanking", "getSnapshot", "getDepths", "readEvents"]) await call(id);
  for (const id of ["getHealth", "getStatus", "getMetrics", "getHistory", "getOpenApi"]) await call(id);
  assert.deepEqual([...untried], []);
});

test("every call needs the key that the document says, and refuses with a problem", async () => {
  for (const { method, path, security = document.security, operationId } of operations) {
    const send = (key) => weir.api(method, path.replace("{name}", "x"), undefined, { key });
    const [none, api] = [await send(null), await send(API_KEY)];
    assert.deepEqual(
      [none.status === 401, api.status === 403],
      [security.length > 0, "admin" in (security[0] ?? {})],
      operationId,
    );
    if (none.status === 401) assertFits({ $ref: "#/components/schemas/Problem" }, none.body, operationId);
  }
});
