// Nothing purged, private or cut short is served, and the views of what is served are counted once.
import { setTimeout as sleep } from "node:timers/promises";
import { eventually } from "../../../tests/worker/support/weir.ts";
import type { Ledger, Run } from "../run.ts";
import { exactTotals } from "./counters.ts";

const PAGES = 40;
const VALUES = 20;
const MEMORY_MS = 1000;
const PADDING = ".".repeat(500);
/** Views are counted under a new key this often. */
const VIEWS_PERIOD_MS = 5000;
/** By then a view has left the isolate's memory and been flushed, whatever faults came between. */
const VIEWS_SAFE_AFTER_MS = 30_000;

export const config = `
[caches.pages]
ttl = "20s"
stale_while_revalidate = "10s"
stale_if_error = "1m"
memory = "${MEMORY_MS}ms"
[counters.views]
[[routes]]
path = "/views/{period}"
cache = "pages"
count = { counter = "views", key = "{period}" }
[[routes]]
path = "/{*rest}"
cache = "pages"`;

/** Something that changes at its source, and is then purged. */
class Source {
  version = 0;
  readonly #purges: { version: number; at: number }[] = [];

  async change(run: Run, purge: object): Promise<void> {
    const version = ++this.version;
    const { status, receivedAt } = await run.client.api("POST", "/caches/pages/purge", purge);
    if (status === 200) this.#purges.push({ version, at: receivedAt });
  }

  oldestAllowed(time: number): number {
    return this.#purges.findLast(({ at }) => at < time)?.version ?? 0;
  }
}

function openPages(run: Run): Ledger["calls"] {
  const pages = Array.from({ length: PAGES }, (_, id) => ({ id, path: `/pages/${id}`, source: new Source() }));

  run.weir.origin.handler = async ({ url, headers }, response) => {
    if (url === "/me")
      return { headers: { "cache-control": "Private, max-age=60" }, body: headers["x-user"] as string };
    const page = pages.find(({ path }) => path === url);
    const body = `${page?.source.version} ${PADDING}`;
    // Leaves time for a purge to overtake the fill.
    await sleep(run.random.below(30));
    if (!run.isOriginDying || !page) return { headers: { "cache-tag": `page-${page?.id}` }, body };
    response.writeHead(200, { "content-length": body.length }).write(body.slice(0, 9), () => response.destroy());
  };

  async function visit(): Promise<void> {
    const { path, source } = run.random.pick(pages);
    const { status, headers, text, sentAt } = await run.client.visit(path);
    if (status !== 200) return;
    const [version, oldest] = [Number.parseInt(text, 10), source.oldestAllowed(sentAt - MEMORY_MS)];
    run.check("no purged page is served", version >= oldest, { path, version, oldest, headers });
    run.check("no page is cut short", text.endsWith(PADDING), { path, text, headers });
  }

  async function visitOwnPage(): Promise<void> {
    const user = String(run.random.below(1e9));
    const { status, text } = await run.client.visit("/me", { "x-user": user });
    if (status === 200) run.check("no private page is shared", text === user, { user, text });
  }

  function change(): Promise<void> {
    const { id, path, source } = run.random.pick(pages);
    return source.change(run, run.random.pick([{ tags: [`page-${id}`] }, { paths: [path] }, { keys: [path] }]));
  }

  return [
    [200, visit],
    [5, visitOwnPage],
    [3, change],
  ];
}

function openValues(run: Run): Ledger["calls"] {
  const values = Array.from({ length: VALUES }, (_, id) => ({ key: `value-${id}`, source: new Source() }));

  async function readThrough(): Promise<void> {
    const { key, source } = run.random.pick(values);
    const { status, headers, text, sentAt } = await run.client.api("GET", `/caches/pages?key=${key}`);
    const oldest = source.oldestAllowed(sentAt);
    if (status === 200) run.check("no purged value is served", Number(text) >= oldest, { key, text, oldest });
    const lease = headers["weir-lease"];
    if (!lease) return;
    const { version } = source;
    await sleep(run.random.below(30));
    await run.client.api("PUT", `/caches/pages?key=${key}&tag=${key}`, version, { "weir-lease": lease });
  }

  function change(): Promise<void> {
    const { key, source } = run.random.pick(values);
    return source.change(run, run.random.pick([{ tags: [key] }, { keys: [key] }]));
  }

  return [
    [25, readThrough],
    [2, change],
  ];
}

export function open(run: Run): Ledger {
  const views = new Map<number, { served: number; unknown: number }>();

  async function view(): Promise<void> {
    const period = Math.floor(Date.now() / VIEWS_PERIOD_MS);
    const tally = views.get(period) ?? { served: 0, unknown: 0 };
    views.set(period, tally);
    const { status } = await run.client.visit(`/views/${period}`);
    if (status === 200) tally.served += 1;
    if (status === 0) tally.unknown += 1;
  }

  async function auditViews(): Promise<[isRight: boolean, evidence: object][]> {
    const totals = await exactTotals(run, "views", [...views.keys()]);
    return [...views].map(([period, { served, unknown }], at) => {
      const [start, total = 0] = [period * VIEWS_PERIOD_MS, totals[at]];
      const mayLose = run.losses.some(({ from, to }) => to >= start && from <= start + VIEWS_SAFE_AFTER_MS);
      return [total <= served + unknown && (mayLose || total >= served), { period, served, unknown, total }];
    });
  }

  return {
    calls: [...openPages(run), ...openValues(run), [130, view]],
    async close() {
      // The last views may still be on their way to Redis.
      await eventually(async () => (await auditViews()).every(([isRight]) => isRight)).catch(() => {});
      for (const [isRight, evidence] of await auditViews()) run.check("views count once", isRight, evidence);
    },
  };
}
