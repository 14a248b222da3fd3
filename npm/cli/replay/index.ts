import { parseArgs } from "node:util";
import { readAccessLog, type Visit } from "../../lib/access-log.ts";
import { parseConfig, readConfig } from "../../lib/config.ts";
import { Failure, wholeNumber } from "../../lib/failure.ts";
import { LOCAL_SECRETS, localBindings } from "../../local/bindings.ts";
import { DOLLARS_PER_COMMAND } from "../../local/front/database.ts";
import { Front } from "../../local/front/index.ts";
import { bundleWeir, Workerd } from "../../local/workerd.ts";
import { describe, type Report, type Score } from "./report.ts";
import type { Tally } from "./worker/index.ts";

const BATCH = 1000;

// The calendar repeats every 28 years.
const CYCLE_MS = 10_227 * 86_400_000;

/** Redis keeps real time, and would at once expire a key whose deadline is in the log's past. */
function intoTheFuture(visits: Visit[]): void {
  const cycles = Math.max(0, Math.ceil((Date.now() - (visits[0]?.time ?? 0)) / CYCLE_MS));
  for (const visit of visits) visit.time += cycles * CYCLE_MS;
}

async function call<T>(workerd: Workerd, method: string, path: string, body?: unknown): Promise<T> {
  const response = await fetch(workerd.url("weir") + path, {
    method,
    headers: { authorization: `Bearer ${LOCAL_SECRETS.WEIR_ADMIN_KEY}` },
    body: JSON.stringify(body),
  });
  if (!response.ok) throw new Failure(`${method} ${path} answered ${response.status}: ${await response.text()}`);
  return response.json();
}

/** A run that is out of subrequests defers some jobs, and the next does those first. */
async function runCron(workerd: Workerd): Promise<void> {
  const once = async () => {
    const { jobs } = await call<{ jobs: { name: string; status: string }[] }>(workerd, "POST", "/_weir/v1/cron");
    return jobs.filter(({ status }) => status === "deferred").map(({ name }) => name);
  };
  let waiting = await once();
  for (let runs = waiting.length; runs > 0 && waiting.length > 0; runs--) {
    waiting = (await once()).filter((name) => waiting.includes(name));
  }
}

function showProgress(done: number, total: number): void {
  const line = `Replayed ${done} of ${total} requests`;
  if (process.stderr.isTTY) process.stderr.write(`\r${line}${done === total ? "\n" : ""}`);
  else if (done === total || done % (BATCH * Math.ceil(total / BATCH / 10)) === 0) console.error(line);
}

async function play(workerd: Workerd, redis: Front, visits: Visit[]): Promise<Tally & { commands: number }> {
  const total: Record<string, number> = {};
  for (let start = 0; start < visits.length; start += BATCH) {
    showProgress(start, visits.length);
    const before = await redis.usage();
    const tally = await call<Tally>(workerd, "POST", "/visits", visits.slice(start, start + BATCH));
    const { commands } = await redis.usage(before);
    for (const [name, count] of Object.entries({ ...tally, commands })) total[name] = (total[name] ?? 0) + count;
    await runCron(workerd);
  }
  showProgress(visits.length, visits.length);
  return total as unknown as Tally & { commands: number };
}

/** counter_totals writes a control character as U+0001 and a letter. */
function unescapeKey(stored: string): string {
  const [first, ...escaped] = stored.split("\u0001");
  return first + escaped.map((part) => String.fromCharCode(part.charCodeAt(0) & 0x1f) + part.slice(1)).join("");
}

async function readCounters(workerd: Workerd, names: string[], top: number): Promise<Report["counters"]> {
  const database = await workerd.database();
  const counters: Report["counters"] = {};
  for (const name of names) {
    const sql = `SELECT key, total AS score, sum(total) OVER () AS sum FROM counter_totals
      WHERE counter = ? ORDER BY total DESC, key LIMIT ?`;
    const { results } = await database.prepare(sql).bind(name, top).all<Score & { sum: number }>();
    counters[name] = {
      total: results[0]?.sum ?? 0,
      top: results.map(({ key, score }) => ({ key: unescapeKey(key), score })),
    };
  }
  return counters;
}

async function readRankings(workerd: Workerd, names: string[], top: number): Promise<Report["rankings"]> {
  const rankings: Report["rankings"] = {};
  for (const name of names) {
    rankings[name] = (await call<{ items: Score[] }>(workerd, "GET", `/_weir/v1/rankings/${name}`)).items.slice(0, top);
  }
  return rankings;
}

export async function run(args: string[]): Promise<void> {
  const { values, positionals } = parseArgs({
    args,
    allowPositionals: true,
    options: {
      config: { type: "string", default: "weir.toml" },
      top: { type: "string", default: "10" },
      json: { type: "boolean" },
    },
  });
  if (positionals.length === 0) throw new Failure("name an access log: weir replay access.log");
  const top = wholeNumber("top", values.top, 1, 10_000);
  const text = await readConfig(values.config);
  const config = parseConfig(text);
  const { visits, skipped, examples } = await readAccessLog(positionals);
  const [from, to] = [visits[0], visits.at(-1)].map((visit) => new Date(visit?.time ?? 0).toISOString());
  intoTheFuture(visits);

  const redis = await Front.start();
  const modules = await bundleWeir(text, "./npm/cli/replay/worker/index.ts");
  const workerd = await Workerd.start({
    workers: [{ name: "weir", modules, bindings: localBindings(redis) }],
    onLog: ({ level, message }) => ["warn", "error"].includes(level) && console.error(message),
  });
  try {
    await workerd.migrate();
    const tally = await play(workerd, redis, visits);
    const report: Report = {
      requests: visits.length,
      from,
      to,
      ...tally,
      dollars: tally.commands * DOLLARS_PER_COMMAND,
      counters: await readCounters(workerd, Object.keys(config.counters ?? {}), top),
      rankings: await readRankings(workerd, Object.keys(config.rankings ?? {}), top),
      skipped,
      skippedLines: examples,
    };
    console.log(values.json ? JSON.stringify(report, null, 2) : describe(report));
  } finally {
    await workerd.stop();
    await redis.stop();
  }
}
