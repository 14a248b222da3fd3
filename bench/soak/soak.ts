// Mixed traffic over four isolates, through random faults, with every answer checked against a ledger.
import { setTimeout as sleep } from "node:timers/promises";
import { recover, startFaulty } from "../../tests/worker/support/faults.ts";
import { eventually } from "../../tests/worker/support/weir.ts";
import { strikeAtRandom } from "./faults.ts";
import * as bulk from "./ledgers/bulk.ts";
import * as cache from "./ledgers/cache.ts";
import * as counters from "./ledgers/counters.ts";
import * as jobs from "./ledgers/jobs.ts";
import * as limits from "./ledgers/limits.ts";
import * as locks from "./ledgers/locks.ts";
import * as topics from "./ledgers/topics.ts";
import { checkLevels, type Level, measure } from "./levels.ts";
import { type Ledger, Random, Run } from "./run.ts";

export interface Options {
  seconds: number;
  /** Fixes the faults and their order. How requests interleave is up to the machine. */
  seed: number;
  clients: number;
  /** Ends the traffic early, once this many requests have been answered. */
  requests?: number;
  /** Adds pages, values and jobs of up to a megabyte. */
  largeBodies?: boolean;
  /** The size at which Redis is full. */
  redisBytes?: number;
  /** The speed of the link to Redis throughout. Without it, the link is slow only as a passing fault. */
  linkBytesPerSecond?: number;
  /** Each isolate starts afresh after this many requests. */
  requestsPerIsolate?: number;
  /** Hears of each fault, level and broken promise as it comes, so that a long run can be watched. */
  onEvent?: (line: string) => void;
}

export interface Report {
  requests: number;
  statuses: Record<number, number>;
  faults: Record<string, number>;
  checked: Record<string, number>;
  levels: Level[];
  broken: string[];
}

interface Feature {
  config: string;
  open(run: Run): Ledger;
}

const FEATURES: Feature[] = [limits, counters, cache, locks, jobs, topics];
const CRON_EVERY_MS = 2000;
const LEVELS_TAKEN = 10;

async function drive(run: Run, features: Feature[], options: Options): Promise<Report> {
  const { seconds, seed, clients, onEvent, requests: maxRequests = Number.POSITIVE_INFINITY } = options;
  const ledgers = features.map((feature) => feature.open(run));
  const mix = ledgers.flatMap(({ calls }) => calls.flatMap(([weight, call]) => Array<typeof call>(weight).fill(call)));
  const start = Date.now();
  const end = start + seconds * 1000;
  /** From 0 to 1, by time or by requests, whichever is further. */
  const progress = () => Math.max((Date.now() - start) / (end - start), run.client.answered / maxRequests);
  const repeat = async (work: () => Promise<unknown>) => {
    while (progress() < 1) await work();
  };
  const levels: Level[] = [];
  const takeLevels = async () => {
    for (let step = 1; step <= LEVELS_TAKEN; step += 1) {
      while (progress() < step / LEVELS_TAKEN) await sleep(50);
      const second = Math.round((Date.now() - start) / 1000);
      levels.push(await eventually(() => measure(run, second, !options.requestsPerIsolate), 60_000));
      onEvent?.(`${run.client.answered} requests, ${JSON.stringify(levels.at(-1))}`);
    }
  };
  const [faults] = await Promise.all([
    strikeAtRandom(run, new Random(~seed), end, progress, onEvent),
    takeLevels(),
    repeat(() => run.cron().then(() => sleep(CRON_EVERY_MS))),
    ...Array.from({ length: clients }, () => repeat(() => run.random.pick(mix)())),
  ]);
  const { answered: requests } = run.client;
  const statuses = { ...run.client.statuses };

  await recover(run.weir);
  await eventually(() => run.cron(), 60_000);
  for (const ledger of ledgers) await ledger.close?.();
  await checkLevels(run, levels, options.largeBodies);
  const { mishandled } = run.client;
  run.check("no request hangs or gets 500", mishandled.length === 0, mishandled.slice(0, 3));
  const crashes = run.weir.logs.filter((line) => /panicked|RuntimeError|Uncaught|"redis_error"/.test(line));
  run.check("no panic, and no script fails", crashes.length === 0, crashes.slice(0, 3));

  return { requests, statuses, faults, checked: run.checked, levels, broken: run.broken };
}

export async function soak(options: Options): Promise<Report> {
  const features = options.largeBodies ? [...FEATURES, bulk] : FEATURES;
  // The first route that matches wins, and the cache's takes every path.
  const configs = features.map(({ config }) => config).reverse();
  const weir = await startFaulty({
    config: [`redis.timeout = "500ms"`, ...configs].join("\n"),
    front: { maxRedisBytes: options.redisBytes, bytesPerSecond: options.linkBytesPerSecond },
    requestsPerIsolate: options.requestsPerIsolate,
  });
  const run = new Run(weir, options.seed, (line) => options.onEvent?.(`BROKEN ${line}`));
  try {
    return await drive(run, features, options);
  } finally {
    run.client.stop();
    await weir.stop();
  }
}
