// A hosted Redis stops a script that runs too long, so each must be quick at its largest input.
import { setTimeout as sleep } from "node:timers/promises";
import { type ApiReply, startWeir, type Weir } from "../../tests/worker/support/weir.ts";
import { many } from "../inputs.ts";
import { figure } from "../report.ts";
import type { Study } from "../workload.ts";

const TARGET_MS = 50;
const KB = 1024;

const config = `
workers_plan = "paid"
redis.timeout = "10s"
limits.sliding = { limit = 1000000, per = "1h" }
limits.fixed = { limit = 1000000, per = "1h", algorithm = "fixed_window" }
limits.bucket = { limit = 1000000, per = "1h", algorithm = "token_bucket" }
counters.views = { dedupe = "1h", uniques = true }
rankings.top = { counter = "views", window = "7d", top = 100, every = "5m" }
snapshots.report = { url = "/large", every = "5m" }
caches.pages = { ttl = "1h", memory = "0s", max_bytes = 4194304 }
queues.jobs = { lease = "1h" }
queues.fed = {}
topics.posts = { queues = ["fed"] }
routes = [{ path = "/{page}", limits = [{ name = "sliding", by = "ip" }], cache = "pages", count = { counter = "views" } }]`;

/** A name of the longest length that is allowed. */
const long = (...parts: (string | number)[]): string => parts.join("-").padEnd(512, "x");
const text = (bytes: number): string => "0123456789abcdef".repeat(bytes / 16);
const tags = (round: number): string[] => many(256, (at) => `tag-${round}-${at}`);

/** A method, a path (below /_weir/v1 unless it says "site"), and a body. */
type Call = [method: string, path: string, body?: unknown];
/** `earlier` is the reply to the step before. */
type Step = (round: number, earlier: ApiReply["body"]) => Call;

const answers = (claimed: { jobs: { receipt: string }[] }, more = {}) =>
  claimed.jobs.map(({ receipt }) => ({ receipt, ...more }));
const claim: Step = () => ["POST", "/queues/jobs/claim", { max: 1000 }];
const adds: Step = (n) => ["POST", "/counters/views", many(1000, (at) => ({ key: long(n, at), visitor: long(at) }))];
const checks =
  (name: string): Step =>
  (n) => ["POST", "/limits", { checks: many(32, (at) => ({ name, key: long(at), cost: n + 1 })) }];

const STEPS: Record<string, Step> = {
  "Limit: 32 checks, sliding window": checks("sliding"),
  "Limit: 32 checks, fixed window": checks("fixed"),
  "Limit: 32 checks, token bucket": checks("bucket"),
  "Limit: refund": () => ["POST", "/limits/sliding/refund", { key: long(0), cost: 1 }],
  "Limit: assign a plan": (n) => ["PUT", "/limits/sliding/plan", { key: long(n, "plan"), limit: 5 }],
  "Limit: reset": () => ["DELETE", `/limits/sliding?key=${long(0)}`],
  "Counter: 1,000 adds with visitors": adds,
  "Counter: read after them": (n) => ["GET", `/counters/views?key=${long(n, 0)}`],
  "Counter: 1,000 repeat visits": adds,
  "Counter: 1,000 adds to one key, in 1,000 hours": () => [
    "POST",
    "/counters/views",
    many(1000, (at) => ({ key: "one", visitor: `v${at}`, at: new Date(Date.now() - at * 3_600_000) })),
  ],
  ...Object.fromEntries(
    many(5, (part): [string, Step] => [
      `Counter: 1,000 short new keys, ${part + 1} of 5`,
      (n) => ["POST", "/counters/views", many(1000, (at) => ({ key: `${n}-${part}-${at}` }))],
    ]),
  ),
  "Cron: flush them, and build a ranking and a 1 MB snapshot": () => ["POST", "/cron"],
  "Counter: set 1,000 totals": (n) => ["PUT", "/counters/views", many(1000, (at) => ({ key: long(n, at), value: at }))],
  "Counter: erase": (n) => ["DELETE", `/counters/views?key=${long(n, 0)}`],
  "Value: put 4 MB": (n) => ["PUT", `/caches/pages?key=large-${n}`, text(4096 * KB)],
  "Value: get 4 MB": (n) => ["GET", `/caches/pages?key=large-${n}`],
  "Value: set 100 with 256 tags each": (n) => [
    "POST",
    "/caches/pages/set",
    { entries: many(100, (at) => ({ key: long(n, at), value: text(32 * KB), tags: tags(n) })) },
  ],
  "Cache: purge 1,000 names": (n) => ["POST", "/caches/pages/purge", { tags: many(1000, (at) => long(n, at)) }],
  "Value: get those 100 after the purge": (n) => [
    "POST",
    "/caches/pages/get",
    { keys: many(100, (at) => long(n, at)) },
  ],
  "Value: 100 misses, with leases": (n) => [
    "POST",
    "/caches/pages/get",
    { keys: many(100, (at) => long("none", n, at)), lease: true },
  ],
  "Gateway: a miss of 1 MB with 256 tags": (n) => ["GET", `site/page-${n}`],
  "Gateway: its hit": (n) => ["GET", `site/page-${n}`],
  "Lock: acquire": (n) => ["POST", "/locks", { key: long(n), owner: long("me"), ttl_ms: 60_000 }],
  "Lock: renew": (n) => ["POST", "/locks/renew", { key: long(n), owner: long("me") }],
  "Lock: release": (n) => ["POST", "/locks/release", { key: long(n), owner: long("me") }],
  "Queue: enqueue 1,000 unique jobs in groups, 4 MB": (n) => [
    "POST",
    "/queues/jobs/jobs",
    many(1000, (at) => ({ payload: text(2.75 * KB), unique: long(n, at), group: long(n, at) })),
  ],
  "Queue: claim 1,000": claim,
  "Queue: extend them": (_, claimed) => ["POST", "/queues/jobs/extend", answers(claimed, { lease_ms: 1 })],
  "Queue: claim those whose lease ended": claim,
  "Queue: retry them": (_, claimed) => ["POST", "/queues/jobs/retry", answers(claimed, { delay_ms: 0 })],
  "Queue: claim them again": claim,
  "Queue: give them up": (_, claimed) => [
    "POST",
    "/queues/jobs/retry",
    answers(claimed, { dead: true, error: long() }),
  ],
  "Queue: list dead letters": () => ["GET", "/queues/jobs/dead?limit=1000"],
  "Queue: redrive": () => ["POST", "/queues/jobs/redrive", {}],
  "Queue: claim the redriven": claim,
  "Queue: acknowledge them": (_, claimed) => ["POST", "/queues/jobs/ack", answers(claimed)],
  "Queue: depths": () => ["GET", "/queues/jobs"],
  "Topic: publish 1,000 events into a queue, 1 MB": () => [
    "POST",
    "/topics/posts",
    many(1000, () => ({ payload: text(KB - 32) })),
  ],
  "Topic: read 1,000": () => ["GET", "/topics/posts?limit=1000"],
  "Cron: maintain the queues": () => ["POST", "/cron"],
  Status: () => ["GET", "/status"],
  Metrics: () => ["GET", "/metrics"],
};

async function send(weir: Weir, [method, path, body]: Call): Promise<Pick<ApiReply, "status" | "body">> {
  if (!path.startsWith("site")) return weir.admin(method, path, body);
  const response = await weir.fetch(path.slice("site".length));
  return { status: response.status, body: await response.text() };
}

export default {
  title: "Each script's time on gopher-lua, at its input limit",
  async study({ quick }) {
    const origin = () => ({ headers: { "cache-tag": tags(0).join() }, body: text(1000 * KB) });
    const weir = await startWeir({ config, origin, front: { lua: "gopher" } });
    // The first round also compiles each script, so there are at least two.
    const rounds = quick ? 2 : 3;
    /** For each step, the slowest script call of each round. */
    const slowest = new Map(Object.keys(STEPS).map((name) => [name, many(rounds, () => 0)]));
    const digests = new Set<string>();
    const failures = new Map<string, string>();
    try {
      for (let round = 0; round < rounds; round++) {
        let earlier: unknown;
        for (const [name, step] of Object.entries(STEPS)) {
          const times = slowest.get(name) ?? [];
          weir.redis.onScript = ({ digest, luaMs }) => {
            digests.add(digest);
            times[round] = Math.max(times[round] ?? 0, luaMs);
          };
          const { status, body } = await send(weir, step(round, earlier));
          if (status !== 200) failures.set(name, `${status}: ${body?.detail ?? JSON.stringify(body).slice(0, 200)}`);
          earlier = status === 200 ? body : { jobs: [] };
          // A page is stored, and its view counted, after the response.
          if (name.startsWith("Gateway")) await sleep(1200);
        }
      }
    } finally {
      await weir.stop();
    }
    if (failures.size > 0) process.exitCode = 1;
    const medians = [...slowest].map(([name, times]) => ({
      name,
      ms: times.sort((a, b) => a - b)[(rounds - 1) >> 1] ?? 0,
    }));
    const rows = medians.filter(({ ms }) => ms > 0).sort((a, b) => b.ms - a.ms);
    return [
      [
        [`Call (${digests.size} scripts ran in all)`, `Under ${TARGET_MS} ms`, "Its slowest script, ms of Lua"],
        ...rows.map(({ name, ms }) => [name, ms < TARGET_MS ? "yes" : "NO", figure(ms)]),
      ],
      [["Call that failed", "Reply"], ...failures],
    ];
  },
} satisfies Study;
