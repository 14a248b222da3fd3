// The client when the network between it and Weir fails, and when Redis does.
import assert from "node:assert/strict";
import { after, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { connect } from "../../npm/client/index.js";
import { listen, readBody } from "../../npm/local/http.ts";
import { API_KEY, eventually, startWeir } from "./support/weir.ts";

const config = `
limits.api = { limit = 10, per = "1h" }
counters.views = {}
queues.mail = {}
queues.chores = {}
queues.answered = {}
queues.unrecorded = {}
queues.abandoned = { backoff = "1h" }
topics.posts = {}
topics.news = {}
caches.queries = { ttl = "1h" }
caches.heavy = { ttl = "1h", on_outage = "degrade" }
`;
const server = await startWeir({ config });
const direct = connect({ url: server.url(), key: API_KEY });

/** What the proxy does with its next requests, each after Weir has acted on it. */
const mishaps = [];
/** Makes every ack fail after Weir has acted on it, which is what an outage of D1 does. */
let areAcksFailing = false;
const proxy = await listen(async (request, response) => {
  const { method, url } = request;
  const headers = Object.entries(request.headers).filter(([name]) => /^(authorization|idempotency-key)$/.test(name));
  const body = await readBody(request);
  const reply = await fetch(server.url() + url, { method, headers, body: body.length > 0 ? body : undefined });
  const text = await reply.text();
  const mishap = areAcksFailing && url.endsWith("/ack") ? badGateway : mishaps.shift();
  if (mishap) return mishap(response);
  response.writeHead(reply.status, { "content-type": reply.headers.get("content-type") }).end(text);
});
const weir = connect({ url: proxy.url, key: API_KEY });
const lose = (response) => response.destroy();
const badGateway = (response) => response.writeHead(502).end("<html>Bad gateway</html>");
after(() => Promise.all([proxy.stop(), server.stop()]));

test("a write whose reply is lost is sent again, and happens once", async () => {
  const writes = [
    () => weir.addToCounter("views", { key: "a" }),
    () => weir.enqueue("mail", { payload: 1 }),
    () => weir.publish("posts", { payload: 1 }),
    async () => assert.equal((await weir.acquireLock({ key: "door", ttl_ms: 60_000 })).acquired, true),
  ];
  for (const write of writes) {
    mishaps.push(lose, badGateway);
    await write();
  }
  assert.deepEqual((await weir.getTotals("views", { key: ["a"] })).values, { a: 1 });
  assert.equal((await weir.getDepths("mail")).ready, 1);
  assert.equal((await weir.readEvents("posts")).events.length, 1);
});

test("a call that could charge twice is never sent again", async () => {
  mishaps.push(lose);
  await assert.rejects(weir.limit("api", { key: "a", cost: 4 }), { status: 0, message: /got no reply/ });
  mishaps.push(badGateway);
  await assert.rejects(weir.refundLimit("api", { key: "a", cost: 1 }), { status: 502, message: /Bad gateway/ });
  assert.equal((await weir.peekLimit("api", { key: "a" })).remaining, 7);
});

test("retries and waits are bounded", async () => {
  mishaps.push(lose, lose, lose, lose);
  await assert.rejects(weir.getHealth(), { status: 0 });
  assert.equal(mishaps.splice(0).length, 1);
  const impatient = connect({ url: proxy.url, retries: 0, timeout_ms: 500 });
  mishaps.push(() => {});
  await assert.rejects(impatient.getHealth(), { status: 0, message: /timeout/i });
  await eventually(() => mishaps.length === 0);
});

test("another server's page, 429 or redirect is not taken for Weir's answer", async () => {
  mishaps.push((response) => response.end("<html>Welcome</html>"));
  await assert.rejects(weir.limit("api", { key: "b" }), { name: "WeirError", message: /not JSON: <html>/ });
  mishaps.push((response) => response.writeHead(429).end("Slow down"));
  await assert.rejects(weir.limit("api", { key: "b" }), { status: 429, message: /Slow down/ });
  mishaps.push((response) => response.writeHead(301, { location: "/_weir/v1/health" }).end());
  await assert.rejects(weir.limit("api", { key: "b" }), { status: 301 });
});

test("connect names what is wrong with its options", async () => {
  assert.throws(() => connect({ url: undefined }), /url that starts with https/);
  assert.throws(() => connect({ url: "weir.example.com" }), /url that starts with https/);
  assert.throws(() => connect({ service: undefined }), /wrangler config/);
  await assert.rejects(connect({ url: server.url(), key: "wrong" }).getDepths("mail"), { status: 401 });
  await assert.rejects(direct.runCron(), { status: 403 });
  await connect({ url: `${server.url()}/_weir/v1/`, key: `${API_KEY}\r\n` }).getDepths("mail");
});

test("remember computes when Weir cannot be reached", async () => {
  mishaps.push(lose, lose, lose);
  assert.equal(await weir.remember("queries", "unreached", () => 7), 7);
});

test("work sends an ack until it arrives, and goes on after a 500", async () => {
  await direct.enqueue("answered", { payload: 1 });
  const [stop, errors] = [new AbortController(), []];
  const handle = () => {
    server.redis.fail("down", { times: 2 });
    stop.abort();
  };
  const once = connect({ url: server.url(), key: API_KEY, retries: 0 });
  await once.work("answered", handle, { signal: stop.signal, onError: assert.fail });
  server.redis.heal();
  assert.equal((await direct.getDepths("answered")).leased, 0);

  const later = new AbortController();
  mishaps.push((response) => response.writeHead(500).end());
  const onError = (error) => errors.push(error.status) && later.abort();
  await connect({ url: proxy.url, key: API_KEY, retries: 0 }).work("answered", assert.fail, {
    wait_ms: 0,
    signal: later.signal,
    onError,
  });
  assert.deepEqual(errors, [500]);
});

test("work goes on to the next job while it resends an ack", async () => {
  await direct.enqueue("unrecorded", [{ payload: 1 }, { payload: 2 }]);
  const [stop, seen] = [new AbortController(), []];
  const handle = ({ payload }) => {
    seen.push(payload);
    areAcksFailing = payload === 1;
    if (payload === 2) stop.abort();
  };
  await weir.work("unrecorded", handle, { lease_ms: 3_600_000, signal: stop.signal, onError: assert.fail });
  assert.deepEqual([seen, (await direct.getDepths("unrecorded")).leased], [[1, 2], 0]);
});

test("work does not acknowledge a job that stopped for a lost lease", async () => {
  await direct.enqueue("abandoned", { payload: 1 });
  const [stop, errors] = [new AbortController(), []];
  const stopWhenTold = async ({ signal }) => {
    stop.abort();
    mishaps.push(...Array(20).fill(lose));
    await new Promise((resolve) => signal.addEventListener("abort", resolve));
    mishaps.length = 0;
  };
  await weir.work("abandoned", stopWhenTold, { lease_ms: 600, signal: stop.signal, onError: (e) => errors.push(e) });
  assert.match(errors[0].message, /was lost/);
  const { ready, delayed, leased } = await direct.getDepths("abandoned");
  assert.equal(ready + delayed + leased, 1);
});

test("a renewal that stalls is followed by another", async () => {
  const outlast = async () => {
    mishaps.push(() => {});
    await sleep(24_500);
  };
  await weir.withLock("stalled", outlast, { ttl_ms: 24_000 });
});

test("through a Redis outage a lock is given up, remember computes, and the loops carry on", async (t) => {
  const [stop, errors, seen] = [new AbortController(), new Set(), []];
  t.after(() => stop.abort());
  const options = (name) => ({ signal: stop.signal, onError: () => errors.add(name) });
  const cutOff = ({ signal }) => {
    server.redis.fail("down");
    return new Promise((resolve) => signal.addEventListener("abort", resolve));
  };
  await assert.rejects(direct.withLock("outage", cutOff, { ttl_ms: 500 }), /was lost/);

  const handle = ({ payload }) => seen.push(payload) === 2 && stop.abort();
  const working = direct.work("chores", handle, { ...options("work"), wait_ms: 500 });
  const following = (async () => {
    for await (const event of direct.follow("news", options("follow"))) handle(event);
  })();
  assert.equal(await direct.remember("queries", "outage", () => 7), 7);
  await assert.rejects(direct.remember("heavy", "outage", assert.fail), { status: 503 });
  await eventually(() => errors.size === 2);

  server.redis.heal();
  await eventually(() => direct.getLock({ key: "outage" }), 30_000);
  await direct.publish("news", { payload: "event" });
  await direct.enqueue("chores", { payload: "job" });
  await Promise.all([working, following]);
  assert.deepEqual(seen.sort(), ["event", "job"]);
});
