// Between them, these trials run every script. Batches are of the largest size allowed wherever that costs no more
// commands, because a hosted Lua engine has a smaller stack than Redis's own.
import type { RequestListener } from "node:http";
import { type Api, expect, expectSoon } from "./api.ts";
import type { Relay } from "./relay.ts";

const FULL_BATCH = 1000;
/** A claim of 1,000 would take a fifth of all the commands. */
const LARGE_CLAIM = 200;
const ALGORITHMS = ["sliding-window", "token-bucket", "fixed-window"];

export function trialConfig(origin: string, prefix: string): string {
  return `origin = "${origin}"
workers_plan = "paid"
redis = { prefix = "${prefix}", timeout = "10s" }
${ALGORITHMS.map((name) => `limits.${name} = { algorithm = "${name}", limit = 3, per = "366d" }`).join("\n")}
counters.views = { dedupe = "1h", uniques = true }
rankings.top = { counter = "views", window = "1d", top = 2 }
snapshots.report = { url = "/report" }
caches.values = { ttl = "10m" }
caches.small = { ttl = "10m", max_total_bytes = 64000 }
caches.pages = { ttl = "10m", memory = "0s" }
queues.durable = {}
queues.light = { durable = false }
topics.events = {}
routes = [{ path = "/{page}", cache = "pages" }]`;
}

/** Each answer differs from the last, so a repeat can only come from the cache. */
export function serveOrigin(): RequestListener {
  let served = 0;
  return (request, response) => {
    response.setHeader("cache-control", request.url === "/private" ? "private" : "public, max-age=600");
    response.end(String(++served));
  };
}

function times<T>(count: number, make: (index: number) => T): T[] {
  return Array.from({ length: count }, (_, index) => make(index));
}

async function limits(api: Api): Promise<void> {
  const checks = ALGORITHMS.map((name) => ({ name, key: "a", cost: 2 }));
  const { results } = await api.call("POST", "/limits", { checks });
  const remaining = results.map((result: { remaining: number }) => result.remaining);
  expect("units left after 2 of 3", remaining, [1, 1, 1]);
  for (const name of ALGORITHMS) await api.call("POST", `/limits/${name}`, { key: "a", cost: 2 }, 429);

  const path = `/limits/${ALGORITHMS[0]}`;
  await api.call("POST", `${path}/refund`, { key: "a", cost: 1 });
  expect("units left after a refund", (await api.call("POST", path, { key: "a" })).remaining, 1);
  await api.call("PUT", `${path}/plan`, { key: "b", limit: 9 });
  expect("units left of a key's own limit of 9", (await api.call("POST", path, { key: "b" })).remaining, 8);
}

async function counters(api: Api): Promise<void> {
  const add = async (adds: object[]) => (await api.call("POST", "/counters/views", adds)).counted;
  for (const batch of ["a", "b"]) {
    expect("adds counted", await add(times(FULL_BATCH, (index) => ({ key: `${batch}${index}` }))), FULL_BATCH);
  }
  const visits = ["ada", "ada", "bo"].map((visitor) => ({ key: "a7", visitor }));
  expect("adds counted, with a repeat visit", await add([...visits, { key: "b7", by: 2 ** 38 }]), 3);
  expect("visitors", (await api.call("GET", "/counters/views/uniques?key=a7")).estimate, 2);

  const totals = async () => (await api.call("GET", "/counters/views?key=a7&key=b7&key=b999")).values;
  const wanted = { a7: 3, b7: 2 ** 38 + 1, b999: 1 };
  expect("totals before the flush", await totals(), wanted);
  const { jobs } = await api.call("POST", "/cron");
  expect("keys left after the flush", jobs.find(({ name }: { name: string }) => name === "flush").result.backlog, 0);
  expect("totals after the flush", await totals(), wanted);
}

async function rankings(api: Api, [relay]: Relay[]): Promise<void> {
  await api.call("POST", "/counters/views", { key: "first", by: 2 ** 39 });
  await api.call("POST", "/cron");
  const [first] = (await api.call("GET", "/rankings/top")).items;
  expect("the top of the ranking", first, { key: "first", score: 2 ** 39 });

  await relay?.loseKeys(":report");
  const isBack = () => api.call("GET", "/snapshots/report").then(() => true);
  await expectSoon("a snapshot that Redis lost is copied back", isBack, true);
}

async function values(api: Api): Promise<void> {
  const entries = times(100, (index) => ({ key: `k${index}`, value: `é${index}`, tags: [index ? "y" : "x"] }));
  // Each entry is a billed command, so the batch is small.
  await api.call("POST", "/caches/values/set", { entries: entries.slice(0, 2) });
  const read = async () => {
    const reply = await api.call("POST", "/caches/values/get", { keys: entries.map(({ key }) => key), lease: false });
    return reply.entries.flatMap(({ value }: { value?: string }) => value ?? []);
  };
  expect("cached values", await read(), ["é0", "é1"]);
  await api.call("POST", "/caches/values/purge", { tags: times(FULL_BATCH, (index) => (index ? `t${index}` : "x")) });
  expect("values left after a purge of one", await read(), ["é1"]);

  await api.call("POST", "/caches/values/touch", { key: "k1", ttl_ms: 60_000 });
  await api.call("POST", "/caches/values/set", { entries: [{ key: "stock", value: 40 }] });
  expect("40 less 1", (await api.call("POST", "/caches/values/increment", { key: "stock", by: -1 })).value, 39);
}

async function budget(api: Api): Promise<void> {
  const keys = ["first", "last"];
  const entries = keys.map((key, index) => ({ key, value: "v".repeat(35_000), ttl_ms: 300_000 * (index + 1) }));
  await api.call("POST", "/caches/small/set", { entries });
  const kept = async () => {
    const reply = await api.call("POST", "/caches/small/get", { keys, lease: false });
    return reply.entries.map((entry: object) => "value" in entry);
  };
  await expectSoon("which of two values are kept in room for one", kept, [false, true]);
}

async function pages(api: Api): Promise<void> {
  const first = await api.page("/public");
  // A page may be stored after it is sent, and the next request waits for that.
  expect("a page asked for again", await api.page("/public"), first);
  await api.call("POST", "/caches/pages/purge", { paths: ["/public"] });
  expect("a purged page is fetched again", (await api.page("/public")) !== first, true);
  const personal = await api.page("/private");
  expect("a private page is fetched again", (await api.page("/private")) !== personal, true);
}

async function locks(api: Api): Promise<void> {
  const lock = { key: "k", ttl_ms: 60_000 };
  const { owner, fence } = await api.call("POST", "/locks", lock);
  await api.call("POST", "/locks", lock, 409);
  expect("the fence of a renewed lock", (await api.call("POST", "/locks/renew", { key: "k", owner })).fence, fence);
  await api.call("POST", "/locks/release", { key: "k", owner });
  expect("the next holder's fence is higher", (await api.call("POST", "/locks", lock)).fence > fence, true);
}

async function queues(api: Api): Promise<void> {
  for (const [name, count] of Object.entries({ durable: 2, light: FULL_BATCH })) {
    const path = `/queues/${name}`;
    const payloads = times(count, (index) => index);
    await api.call(
      "POST",
      `${path}/jobs`,
      payloads.map((payload) => ({ payload })),
    );
    const { jobs } = await api.call("POST", `${path}/claim`, { max: LARGE_CLAIM, lease_ms: 600_000 });
    expect(
      "claimed jobs",
      jobs.map((job: { payload: number }) => job.payload),
      payloads.slice(0, LARGE_CLAIM),
    );
    const [first, ...others] = jobs.map(({ receipt }: { receipt: string }) => ({ receipt }));
    await api.call("POST", `${path}/retry`, { ...first, dead: true });
    await api.call("POST", `${path}/ack`, others);
    expect("dead letters", (await api.call("GET", `${path}/dead`)).jobs.length, 1);
    const { ready, leased, dead } = await api.call("GET", path);
    expect("jobs ready, leased and dead", [ready, leased, dead], [count - jobs.length, 0, 1]);
  }
  await api.call("POST", "/cron");
}

async function topics(api: Api): Promise<void> {
  await api.call("POST", "/topics/events", [{ payload: "one" }, { payload: "two" }]);
  const { events } = await api.call("GET", "/topics/events");
  expect(
    "events",
    events.map((event: { payload: string }) => event.payload),
    ["one", "two"],
  );
}

async function lostClaim(api: Api, [relay]: Relay[]): Promise<void> {
  await api.call("POST", "/queues/durable/jobs", { payload: 1 });
  await relay?.loseReplies(() => api.call("POST", "/queues/durable/claim", { lease_ms: 600_000 }, 503));
  const attempt = async () => (await api.call("POST", "/queues/durable/claim", {})).jobs[0]?.attempt;
  await expectSoon("the attempt after a claim whose reply was lost", attempt, 1);
}

interface Trial {
  check: string;
  proves: string;
  run(api: Api, relays: Relay[]): Promise<void>;
}

export const TRIALS: Trial[] = [
  { check: "limits", proves: "three algorithms, a refund and a key's own limit are exact", run: limits },
  { check: "counters", proves: "2,000 keys are counted and flushed exactly", run: counters },
  { check: "rankings", proves: "cron builds a ranking and a snapshot", run: rankings },
  { check: "cache:values", proves: "a purge removes what it names, and nothing else", run: values },
  { check: "cache:budget", proves: "a cache keeps to its byte budget", run: budget },
  { check: "cache:pages", proves: "a page is stored and purged, and a private one is not stored", run: pages },
  { check: "locks", proves: "a lock has one holder, and its fence rises", run: locks },
  { check: "queues", proves: "1,000 jobs are enqueued, claims keep their order, and jobs settle", run: queues },
  { check: "topics", proves: "events are read in order", run: topics },
  { check: "queues:lost", proves: "a claim whose reply is lost uses no attempt", run: lostClaim },
];
