import { parseArgs } from "node:util";
import { readAccessLog } from "../../lib/access-log.ts";
import { parseConfig, readConfig } from "../../lib/config.ts";
import { Failure, wholeNumber } from "../../lib/failure.ts";
import { count, Progress } from "../../lib/progress.ts";
import { DOLLARS_PER_COMMAND } from "../../local/front/database.ts";
import { bundleWeir, type Workerd } from "../../local/workerd.ts";
import { estimateMonth } from "./month.ts";
import { MINUTE_MS, replay, type Use } from "./play.ts";
import { describe, type Report, type Score } from "./report.ts";
import { futureShift, Simulation } from "./simulation.ts";

const IDLE_RUNS = 60;
const MOST_FINAL_RUNS = 1000;

interface Job {
  name: string;
  status: string;
  result?: { backlog?: number };
}

/** Runs cron until no counts wait, and every job that a run had no subrequests for has had its turn. */
async function finishCron(simulation: Simulation): Promise<void> {
  const done = new Set<string>();
  for (let run = 0; run < MOST_FINAL_RUNS; run++) {
    const jobs: Job[] = JSON.parse(await simulation.api("POST", "/cron")).jobs;
    if (jobs.some(({ result }) => result?.backlog)) continue;
    for (const { name, status } of jobs) if (status !== "deferred") done.add(name);
    if (jobs.every(({ name }) => done.has(name))) return;
  }
  throw new Failure(`cron still had work after ${MOST_FINAL_RUNS} runs`);
}

/** The mean of an hour's runs, so that hourly jobs are in it. */
async function measureIdleRun(simulation: Simulation): Promise<Use> {
  const run = (minute: number) => ({ call: "cron" as const, time: simulation.now + (minute + 1) * MINUTE_MS });
  const hour = await simulation.play(Array.from({ length: IDLE_RUNS }, (_, minute) => run(minute)));
  return {
    commands: hour.commands / IDLE_RUNS,
    bytes: hour.bytes / IDLE_RUNS,
    rowsRead: hour.rowsRead / IDLE_RUNS,
    rowsWritten: hour.rowsWritten / IDLE_RUNS,
  };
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

async function readRankings(simulation: Simulation, names: string[], top: number): Promise<Report["rankings"]> {
  const rankings: Report["rankings"] = {};
  for (const name of names) {
    rankings[name] = JSON.parse(await simulation.api("GET", `/rankings/${name}`)).items.slice(0, top);
  }
  return rankings;
}

function parseOptions(args: string[]) {
  const { values, positionals } = parseArgs({
    args,
    allowPositionals: true,
    allowNegative: true,
    options: {
      config: { type: "string", default: "weir.toml" },
      top: { type: "string", default: "10" },
      "per-isolate": { type: "string", default: "6" },
      host: { type: "string" },
      forwarded: { type: "boolean", default: true },
      json: { type: "boolean" },
    },
  });
  if (positionals.length === 0) throw new Failure("name an access log: weir replay access.log");
  return {
    ...values,
    paths: positionals,
    top: wholeNumber("top", values.top, 1, 10_000),
    requestsPerIsolate: wholeNumber("per-isolate", values["per-isolate"], 1, 10_000_000),
  };
}

export async function run(args: string[]): Promise<void> {
  const options = parseOptions(args);
  const text = await readConfig(options.config);
  const config = parseConfig(text);
  const { visits, skipped, examples, notes } = await readAccessLog(options.paths, options);
  const [first, last] = [visits[0]?.time ?? 0, visits.at(-1)?.time ?? 0];

  const modules = await bundleWeir(text);
  const report = await Simulation.run({ modules, start: first + futureShift(first) }, async (simulation) => {
    const [progress, began] = [new Progress(), performance.now()];
    const onProgress = (done: number) => progress.show(`Replayed ${count(done)} of ${count(visits.length)} requests`);
    const tally = await replay(simulation, visits, { ...options, onProgress });
    const perSecond = Math.round((1000 * visits.length) / (performance.now() - began));
    progress.end(`Replayed ${count(visits.length)} requests, at ${count(perSecond)} a second`);
    await finishCron(simulation);
    return {
      requests: visits.length,
      from: new Date(first).toISOString(),
      to: new Date(last).toISOString(),
      ...tally,
      dollars: tally.commands * DOLLARS_PER_COMMAND,
      counters: await readCounters(simulation.workerd, Object.keys(config.counters ?? {}), options.top),
      rankings: await readRankings(simulation, Object.keys(config.rankings ?? {}), options.top),
      month: estimateMonth(tally, await measureIdleRun(simulation), visits.length, last - first),
      notes,
      skipped,
      skippedLines: examples,
    } satisfies Report;
  });
  console.log(options.json ? JSON.stringify(report, null, 2) : describe(report));
}
