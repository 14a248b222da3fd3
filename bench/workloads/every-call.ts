import assert from "node:assert/strict";
import type { ApiReply } from "../../tests/worker/support/weir.ts";
import { many, pagesOf } from "../inputs.ts";
import { figure } from "../report.ts";
import type { Measurement } from "../workload.ts";

const config = `
workers_plan = "paid"
redis.timeout = "5s"
limits.api = { limit = 1000, per = "1h" }
counters.views = { dedupe = "1h", uniques = true, public = true }
rankings.top = { counter = "views", window = "7d", top = 100, every = "5m" }
snapshots.report = { url = "/report", every = "5m" }
caches.pages = { ttl = "1h" }
queues.jobs = { lease = "1h" }
topics.posts = {}
routes = [
  { path = "/limited", limits = [{ name = "api", by = "header:x-n" }] },
  { path = "/cached/{id}", cache = "pages" },
  { path = "/counted/{id}", count = { counter = "views" } },
  { path = "/report.html", snapshot = "report" },
]`;

const LARGE = "x".repeat(100_000);

/** A method, a path (below /_weir/v1 unless it says "site"), and a body. */
type Call = [method: string, path: string, body?: unknown];
/** `earlier` has the reply to the same round of the call before. */
type Step = (n: number, earlier: ApiReply["body"]) => Call;

const receipts = (claimed: { jobs: { receipt: string }[] }) => claimed.jobs.map(({ receipt }) => ({ receipt }));

const STEPS: Record<string, Step> = {
  "Limit: check": (n) => ["POST", "/limits/api", { key: `k${n}` }],
  "Limit: 32 checks": (n) => ["POST", "/limits", { checks: many(32, (at) => ({ name: "api", key: `${n} ${at}` })) }],
  "Limit: peek": (n) => ["GET", `/limits/api?key=k${n}`],
  "Limit: refund": (n) => ["POST", "/limits/api/refund", { key: `k${n}`, cost: 1 }],
  "Limit: reset": (n) => ["DELETE", `/limits/api?key=k${n}`],
  "Limit: assign a plan": (n) => ["PUT", "/limits/api/plan", { key: `k${n}`, limit: 5 }],
  "Counter: add": (n) => ["POST", "/counters/views", { key: "k0", visitor: `v${n}` }],
  "Counter: 1,000 adds with visitors": (n) => [
    "POST",
    "/counters/views",
    many(1000, (at) => ({ key: `k${at}`, visitor: `w${n}` })),
  ],
  "Counter: read": () => ["GET", "/counters/views?key=k0"],
  "Counter: read 100": () => ["GET", `/counters/views?${many(100, (at) => `key=k${at}`).join("&")}`],
  "Counter: series": () => ["GET", "/counters/views/series?key=k0"],
  "Counter: uniques": () => ["GET", "/counters/views/uniques?key=k0"],
  "Counter: badge": () => ["GET", "/counters/views/badge.svg?key=k0"],
  "Cron: every job": () => ["POST", "/cron"],
  "Counter: set a total": (n) => ["PUT", "/counters/views", { key: `set${n}`, value: n }],
  "Ranking: read": () => ["GET", "/rankings/top"],
  "Snapshot: read 100 KB": () => ["GET", "site/report.html"],
  "Value: put 100 KB": (n) => ["PUT", `/caches/pages?key=k${n}&tag=t${n}`, LARGE],
  "Value: get 100 KB": (n) => ["GET", `/caches/pages?key=k${n}`],
  "Value: set 100": () => ["POST", "/caches/pages/set", { entries: many(100, (at) => ({ key: `v${at}`, value: at })) }],
  "Value: get 100": () => ["POST", "/caches/pages/get", { keys: many(100, (at) => `v${at}`) }],
  "Cache: purge a tag": (n) => ["POST", "/caches/pages/purge", { tags: [`t${n}`] }],
  "Lock: acquire": (n) => ["POST", "/locks", { key: `k${n}`, owner: "me", ttl_ms: 60_000 }],
  "Lock: renew": (n) => ["POST", "/locks/renew", { key: `k${n}`, owner: "me" }],
  "Lock: release": (n) => ["POST", "/locks/release", { key: `k${n}`, owner: "me" }],
  "Queue: enqueue 100 KB": () => ["POST", "/queues/jobs/jobs", { payload: LARGE }],
  "Queue: claim 100 KB": () => ["POST", "/queues/jobs/claim"],
  "Queue: ack": (_, claimed) => ["POST", "/queues/jobs/ack", receipts(claimed)],
  "Queue: enqueue 100": () => ["POST", "/queues/jobs/jobs", many(100, (payload) => ({ payload }))],
  "Queue: claim 100": () => ["POST", "/queues/jobs/claim", { max: 100 }],
  "Queue: retry 100": (_, claimed) => ["POST", "/queues/jobs/retry", receipts(claimed)],
  "Queue: depths": () => ["GET", "/queues/jobs"],
  "Topic: publish": (payload) => ["POST", "/topics/posts", { payload }],
  "Topic: read 100": () => ["GET", "/topics/posts?after=0&limit=100"],
  "Gateway: limit, 100 KB": () => ["GET", "site/limited"],
  "Gateway: count, 100 KB": (n) => ["GET", `site/counted/${n}`],
  "Gateway: cache miss, 100 KB": (n) => ["GET", `site/cached/${n}`],
  "Gateway: cache hit, 100 KB": (n) => ["GET", `site/cached/${n}`],
  Status: () => ["GET", "/status"],
  Metrics: () => ["GET", "/metrics"],
};

export default {
  title: "One call at a time, slowest first: p50 / p99 ms, with Redis, D1 and the client",
  async measure({ start, quick }) {
    const weir = await start({ config, origin: pagesOf(100_000) });
    const send = async ([method, path, body]: Call, n: number): Promise<ApiReply["body"]> => {
      if (path.startsWith("site")) {
        const response = await weir.fetch(path.slice("site".length), { headers: { "x-n": `${n}` } });
        assert.equal(response.status, 200, path);
        return response.arrayBuffer();
      }
      const reply = await weir.admin(method, path, body);
      assert.equal(reply.status, 200, JSON.stringify(reply.body));
      return reply.body;
    };
    const [rounds, replies, rows] = [quick ? 20 : 200, [] as unknown[], [] as [string, number, number][]];
    for (const [name, step] of Object.entries(STEPS)) {
      const times: number[] = [];
      for (let n = 0; n < rounds; n++) {
        const [call, began] = [step(n, replies[n]), performance.now()];
        replies[n] = await send(call, n);
        times.push(performance.now() - began);
      }
      times.sort((a, b) => a - b);
      const at = (share: number): number => times[Math.ceil(share * rounds) - 1] ?? 0;
      rows.push([name, at(0.5), at(0.99)]);
    }
    rows.sort((a, b) => b[1] - a[1]);
    return Object.fromEntries(rows.map(([name, p50, p99]) => [name, `${figure(p50)} / ${figure(p99)}`]));
  },
} satisfies Measurement;
