// What each method gives. client.test.ts runs these on every transport, in Node and inside Workers.
import assert from "node:assert/strict";
import { WeirError } from "../../../npm/client/index.js";

export const config = `
[redis]
timeout = "5s" # so that a busy test machine is not taken for an outage
[limits]
api = { limit = 2, per = "1h", plans = { pro = 5 } }
search = { limit = 1, per = "1h" }
tokens = { limit = 100, per = "1h" }
slots = { algorithm = "concurrency", limit = 1, lease = "1h" }
[counters]
likes = {}
views = { uniques = true, public = true, dedupe = "1h", beacon = { limit = "search" } }
[rankings]
popular = { counter = "views", window = "1d", every = "1m" }
[snapshots]
report = { url = "/report", every = "1m" }
[caches]
queries = { ttl = "1h" }
prices = { ttl = "1h", stale_while_revalidate = "1h" }
small = { ttl = "1h", max_bytes = 1024 }
[queues]
mail = { attempts = 1 }
chores = { attempts = 2, backoff = "1ms" }
slow = {}
steps = {}
[topics]
posts = {}
news = {}
short = { keep = 2 }
`;

const AWKWARD = "a b+c&d=é/?#%😀";

export const cases = {
  async "a refusal is a result, with its limit's name and headers"(weir) {
    const first = await weir.limit("api", { key: AWKWARD, cost: 2 });
    assert.deepEqual([first.allowed, first.name, first.remaining], [true, "api", 0]);
    assert.deepEqual(Object.keys(first.headers), ["ratelimit-policy", "ratelimit"]);
    assert.match(first.headers["ratelimit-policy"], /^"api";q=2;w=3600$/);

    const refused = await weir.limit("api", { key: AWKWARD });
    const seconds = Math.ceil(refused.retry_after_ms / 1000);
    assert.deepEqual([refused.allowed, refused.reason], [false, "exhausted"]);
    assert.equal(refused.headers["retry-after"], String(seconds));
    assert.equal(refused.headers.ratelimit, `"api";r=0;t=${seconds}`);
    assert.equal((await weir.peekLimit("api", { key: AWKWARD })).allowed, false);

    const never = await weir.limit("api", { key: "greedy", cost: 3 });
    assert.deepEqual([never.reason, never.headers["retry-after"]], ["cost_exceeds_limit", undefined]);
  },

  async "several limits are charged together or not at all"(weir) {
    const checks = ["api", "search"].map((name) => ({ name, key: "both" }));
    assert.equal((await weir.checkLimits({ checks })).allowed, true);
    const { allowed, results, headers } = await weir.checkLimits({ checks });
    assert.deepEqual([allowed, results[1].name, results[1].allowed], [false, "search", false]);
    assert.match(headers.ratelimit, /^"api";r=\d.*, "search";r=0;t=\d+$/);
    assert.equal(headers["retry-after"], results[1].headers["retry-after"]);
    assert.equal((await weir.peekLimit("api", { key: "both" })).remaining, 1);
  },

  async "usage is refunded and reset, and plans are assigned"(weir) {
    const key = "ada";
    await weir.limit("api", { key, cost: 2 });
    assert.equal((await weir.refundLimit("api", { key, cost: 1 })).remaining, 1);
    assert.equal((await weir.resetLimit("api", { key })).remaining, 2);
    await weir.assignPlan("api", { key, plan: "pro" });
    assert.equal((await weir.getPlan("api", { key })).plan, "pro");
    assert.equal((await weir.peekLimit("api", { key })).limit, 5);
    await weir.removePlan("api", { key });
    assert.equal((await weir.peekLimit("api", { key })).limit, 2);
  },

  async "a check can bring its rule"(weir) {
    const input = { key: "ada", rule: { limit: 3, per: "1h" } };
    assert.equal((await weir.limit("in-code", { ...input, cost: 3 })).remaining, 0);
    assert.equal((await weir.limit("in-code", input)).allowed, false);
    await weir.refundLimit("in-code", { ...input, cost: 1 });
    assert.equal((await weir.peekLimit("in-code", input)).remaining, 1);
    assert.equal((await weir.resetLimit("in-code", input)).remaining, 3);
  },

  async "a reservation is settled once, at its real cost"(weir) {
    const { reservation } = await weir.limit("tokens", { key: "ada", cost: 50, reserve: true });
    const { applied, headers } = await weir.settleReservation({ reservation, cost: 20 });
    assert.ok(applied && headers.ratelimit.startsWith('"tokens";r=80;'));
    assert.equal((await weir.settleReservation({ reservation, cost: 20 })).applied, false);
    assert.equal((await weir.peekLimit("tokens", { key: "ada" })).remaining, 80);
  },

  async "a slot is held until it is settled"(weir) {
    const { reservation, headers } = await weir.limit("slots", { key: "ada", reserve: true });
    assert.equal(headers["ratelimit-policy"], '"slots";q=1;qu="concurrent-requests"');
    assert.equal((await weir.limit("slots", { key: "ada", reserve: true })).allowed, false);
    await weir.settleReservation({ reservation });
    assert.equal((await weir.limit("slots", { key: "ada", reserve: true })).allowed, true);
  },

  async "bans, plans and refused keys are listed"(weir) {
    await weir.addBan({ address: "203.0.113.0/24", note: "a flood" });
    assert.equal((await weir.listBans()).bans[0].note, "a flood");
    await weir.removeBan({ address: "203.0.113.0/24" });
    assert.deepEqual((await weir.listBans()).bans, []);
    await weir.assignPlan("tokens", { key: "grace", limit: 4242 });
    assert.equal((await weir.listPlans("tokens")).assignments[0].limit, 4242);
    assert.deepEqual((await weir.listRefused("tokens")).keys, []);
  },

  async "a counter's keys are listed"(weir) {
    await weir.addToCounter("likes", [
      { key: "liked", by: 1 },
      { key: "loved", by: 5 },
    ]);
    await weir.runCron();
    assert.deepEqual((await weir.listKeys("likes", { limit: 1 })).keys, [{ key: "liked", total: 1 }]);
    assert.deepEqual((await weir.getTop("likes", { limit: 1 })).items, [{ key: "loved", score: 5 }]);
  },

  async "200 buyers of 40 items get exactly 40"(weir) {
    const buy = () => weir.incrementValue("queries", { key: "stock", by: -1, min: 0 });
    const { found, lease } = await buy();
    assert.equal(found, false);
    await weir.putValue("queries", { key: "stock", value: "40", lease });
    assert.equal((await weir.putValue("queries", { key: "stock", value: "99", if_absent: true })).stored, false);
    assert.equal((await weir.touchValue("queries", { key: "stock", ttl_ms: 600_000 })).found, true);
    const sales = await Promise.all(Array.from({ length: 200 }, buy));
    assert.equal(sales.filter(({ applied }) => applied).length, 40);
  },

  async "a fault in the call is an error that names it"(weir) {
    await assert.rejects(weir.limit("api", { key: "" }), { name: "WeirError", status: 400, field: "key" });
    await assert.rejects(weir.limit("apj", { key: "a" }), (error) => {
      assert.ok(error instanceof WeirError);
      assert.match(error.message, /^POST \/limits\/apj got 404: .*api/);
      return true;
    });
    await assert.rejects(weir.getValue("querys", { key: "a" }), { status: 404 });
    await assert.rejects(weir.putValue("queries", { key: "a", value: { a: 1 } }), TypeError);
    await assert.rejects(weir.getHealth({}, { signal: AbortSignal.abort() }), { name: "AbortError" });
  },

  async "counts reach totals, history, a badge and a ranking"(weir) {
    const once = { idempotency_key: AWKWARD };
    await weir.addToCounter("views", { key: "a", by: 2, visitor: "ada" }, once);
    await weir.addToCounter("views", { key: "a", by: 2, visitor: "ada" }, once);
    await weir.addToCounter("views", [{ key: AWKWARD }, { key: "gone" }]);
    await weir.eraseKey("views", { key: "gone" });
    await weir.setTotals("views", { key: "old", value: 7 });
    assert.equal((await weir.runCron()).ok, true);
    const { values } = await weir.getTotals("views", { key: ["a", AWKWARD, "gone", "old"] });
    assert.deepEqual(values, { a: 2, [AWKWARD]: 1, gone: 0, old: 7 });
    const { points } = await weir.getSeries("views", { key: "a", by: "day" });
    assert.equal(Math.max(...points.map(({ value }) => value)), 2);
    assert.equal((await weir.getUniques("views", { key: "a" })).estimate, 1);
    assert.match(await weir.getBadge("views", { key: "old", label: "reads" }), /^<svg.*reads/s);
    assert.deepEqual((await weir.getRanking("popular")).items[0], { key: "a", score: 2 });
    assert.equal(await (await weir.getSnapshot("report")).text(), "the report");
    assert.equal(await weir.sendBeacon("views", { key: "seen" }), undefined);
  },

  async "values come back as text, JSON or bytes, and a miss is a result"(weir) {
    const miss = await weir.getValue("queries", { key: AWKWARD });
    assert.deepEqual({ ...miss, lease: 1 }, { found: false, stale: false, degraded: false, lease: 1 });
    const put = { key: AWKWARD, value: '{"é":1}', lease: miss.lease, tag: ["x", "y"], ttl_ms: 60_000 };
    assert.equal((await weir.putValue("queries", put)).stored, true);
    assert.equal((await weir.getValue("queries", { key: AWKWARD })).value, '{"é":1}');
    assert.deepEqual((await weir.getValue("queries", { key: AWKWARD, type: "json" })).value, { é: 1 });

    const bytes = Uint8Array.from({ length: 256 }, (_, byte) => byte);
    await weir.putValue("queries", { key: "bytes", value: bytes });
    assert.deepEqual((await weir.getValue("queries", { key: "bytes", type: "bytes" })).value, bytes);
    await weir.setValues("queries", { entries: [{ key: "marked", value: "\uFEFFtext" }] });
    assert.equal((await weir.getValue("queries", { key: "marked" })).value, "\uFEFFtext");

    await weir.purge("queries", { tags: ["y"] });
    const { entries } = await weir.getValues("queries", { keys: [AWKWARD, "marked"], lease: false });
    assert.deepEqual([entries[0].found, entries[1].found], [false, true]);
    assert.equal((await weir.putValue("queries", put)).stored, false);
    assert.equal((await weir.getValue("queries", { key: "none", lease: false })).found, false);
  },

  async "a taken lock is a result"(weir) {
    const { acquired, owner, fence } = await weir.acquireLock({ key: "door", ttl_ms: 60_000 });
    assert.equal(acquired, true);
    const second = await weir.acquireLock({ key: "door", ttl_ms: 60_000 });
    assert.ok(!second.acquired && second.retry_after_ms > 0 && second.retry_after_ms <= 60_000);
    assert.equal((await weir.getLock({ key: "door" })).owner, owner);
    assert.equal((await weir.renewLock({ key: "door", owner })).fence, fence);
    assert.deepEqual(await weir.renewLock({ key: "door", owner: "other" }), { renewed: false });
    assert.deepEqual(await weir.releaseLock({ key: "door", owner: "other" }), { released: false });
    assert.deepEqual(await weir.releaseLock({ key: "door", owner }), { released: true });
  },

  async "jobs are claimed, settled, buried and redriven"(weir) {
    const { id } = await weir.enqueue("mail", { payload: { to: "ada" } });
    const { ids } = await weir.enqueue("mail", [{ payload: 2 }, { payload: 3 }]);
    const { jobs } = await weir.claimJobs("mail", { max: 3 });
    const [first, ...others] = jobs.map(({ receipt }) => ({ receipt }));
    assert.deepEqual([jobs[0].id, jobs[0].payload], [id, { to: "ada" }]);
    assert.equal((await weir.extendJobs("mail", first)).outcome, "extended");
    assert.equal((await weir.ackJobs("mail", first)).outcome, "done");
    assert.equal((await weir.extendJobs("mail", first)).outcome, "superseded");
    assert.deepEqual((await weir.retryJobs("mail", others)).outcomes, ["dead", "dead"]);
    assert.equal((await weir.listDeadLetters("mail")).jobs.length, 2);
    assert.equal((await weir.deleteDeadLetters("mail", { id: [ids[0]] })).deleted, 1);
    assert.equal((await weir.redrive("mail")).redriven, 1);
    assert.equal((await weir.getDepths("mail")).ready, 1);
  },

  async "events are published and read"(weir) {
    const { id } = await weir.publish("posts", { payload: 1 });
    await weir.publish("posts", [{ payload: 2 }, { payload: 3 }]);
    const { events, more } = await weir.readEvents("posts", { after: id, limit: 1 });
    assert.deepEqual([events.length, events[0].payload, more], [1, 2, true]);
  },

  async "the operator's calls answer"(weir) {
    assert.deepEqual(await weir.getHealth(), { ok: true });
    assert.ok((await weir.getStatus()).findings.length > 0);
    assert.match(await weir.getMetrics(), /^# /);
    assert.ok(Array.isArray((await weir.getHistory()).series));
    assert.match((await weir.getOpenApi()).openapi, /^3\./);
  },
};
