// Mixed traffic over four isolates, through random faults, with every answer checked against a ledger.
import { setTimeout as sleep } from "node:timers/promises";
import { recover, startFaulty } from "../../tests/worker/support/faults.ts";
import { eventually } from "../../tests/worker/support/weir.ts";
import { strikeAtRandom } from "./faults.ts";
import * as cache from "./ledgers/cache.ts";
import * as counters from "./ledgers/counters.ts";
import * as jobs from "./ledgers/jobs.ts";
import * as limits from "./ledgers/limits.ts";
import * as locks from "./ledgers/locks.ts";
import { checkLevels, type Level, measure } from "./levels.ts";
import { type Ledger, Random, Run } from "./run.ts";

export interface Options {
  seconds: number;
  /** Fixes the faults and their order. How requests interleave is up to the machine. */
  seed: number;
  clients: number;
  onFault?: (line: string) => void;
}

export interface Report {
  requests: number;
  statuses: Record<number, number>;
  faults: Record<string, number>;
  checked: Record<string, number>;
  levels: Level[];
  broken: string[];
}

const FEATURES: { config: string; open(run: Run): Ledger }[] = [limits, counters, cache, locks, jobs];
const CRON_EVERY_MS = 2000;
const LEVELS_TAKEN = 10;

async function drive(run: Run, { seconds, seed, clients, onFault }: Options): Promise<Report> {
  const ledgers = FEATURES.map((feature) => feature.open(run));
  const mix = ledgers.flatMap(({ calls }) => calls.flatMap(([weight, call]) => Array<typeof call>(weight).fill(call)));
  const start = Date.now();
  const end = start + seconds * 1000;
  const repeat = async (work: () => Promise<unknown>) => {
    while (Date.now() < end) await work();
  };
  const levels: Level[] = [];
  const takeLevels = async () => {
    for (let step = 1; step <= LEVELS_TAKEN; step += 1) {
      const second = (seconds * step) / LEVELS_TAKEN;
      await sleep(Math.max(0, start + second * 1000 - Date.now()));
      levels.push(await eventually(() => measure(run, second), 60_000));
    }
  };
  const [faults] = await Promise.all([
    strikeAtRandom(run, new Random(~seed), end, onFault),
    takeLevels(),
    repeat(() => run.cron().then(() => sleep(CRON_EVERY_MS))),
    ...Array.from({ length: clients }, () => repeat(() => run.random.pick(mix)())),
  ]);
  const statuses = { ...run.client.statuses };

  await recover(run.weir);
  await eventually(() => run.cron(), 60_000);
  for (const ledger of ledgers) await ledger.close?.();
  await checkLevels(run, levels);
  const { mishandled } = run.client;
  run.check("no request hangs or gets 500", mishandled.length === 0, mishandled.slice(0, 3));
  const crashes = run.weir.logs.filter((line) => /panicked|RuntimeError|Uncaught|"redis_error"/.test(line));
  run.check("no panic, and no script fails", crashes.length === 0, crashes.slice(0, 3));

  const requests = Object.values(statuses).reduce((sum, count) => sum + count, 0);
  return { requests, statuses, faults, checked: run.checked, levels, broken: run.broken };
}

export async function soak(options: Options): Promise<Report> {
  const weir = await startFaulty({ config: FEATURES.map(({ config }) => config).join("\n") });
  const run = new Run(weir, options.seed);
  try {
    return await drive(run, options);
  } finally {
    run.client.stop();
    await weir.stop();
  }
}
