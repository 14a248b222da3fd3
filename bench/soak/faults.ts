// One fault at a time, with calm between.
import { setTimeout as sleep } from "node:timers/promises";
import { FAULTS } from "../../npm/local/front/index.ts";
import { failD1 } from "../../tests/worker/support/faults.ts";
import type { Loss, Random, Run } from "./run.ts";

interface Fault {
  name: string;
  strike(run: Run, ms: number): Promise<unknown>;
}

async function lose(run: Run, kind: Loss["kind"], work: () => Promise<void>): Promise<void> {
  const loss = { kind, from: Date.now(), to: Number.POSITIVE_INFINITY, flushedUpTo: run.flushedUpTo };
  run.losses.push(loss);
  await work();
  loss.to = Date.now();
}

function lasting(name: string, start: (run: Run) => unknown, end: (run: Run) => unknown): Fault {
  return {
    name,
    async strike(run, ms) {
      await start(run);
      await sleep(ms);
      await end(run);
    },
  };
}

const SLOW_LINK_BYTES_PER_SECOND = 100_000;

const healRedis = ({ weir }: Run) => weir.redis.heal();
const healD1 = ({ weir }: Run) => failD1(weir, "none");

const PASSING: Fault[] = [
  ...FAULTS.map((kind) => lasting(`Redis: ${kind}`, ({ weir }) => weir.redis.fail(kind, { ms: 700 }), healRedis)),
  lasting(
    "Redis: one reply in five lost",
    ({ weir, random }) => weir.redis.fail("lose-reply", { when: () => random.below(5) === 0 }),
    healRedis,
  ),
  {
    name: "Redis: slow link",
    async strike({ weir: { redis } }, ms) {
      const usual = redis.bytesPerSecond;
      redis.bytesPerSecond = SLOW_LINK_BYTES_PER_SECOND;
      await sleep(ms);
      redis.bytesPerSecond = usual;
    },
  },
  { name: "Redis: scripts flushed", strike: ({ weir }) => weir.redis.call("SCRIPT", "FLUSH") },
  lasting("D1: down", ({ weir }) => failD1(weir, "down"), healD1),
  lasting("D1: lose-reply", ({ weir }) => failD1(weir, "lose-reply"), healD1),
  lasting(
    "origin: dies mid-body",
    (run) => Object.assign(run, { isOriginDying: true }),
    (run) => Object.assign(run, { isOriginDying: false }),
  ),
];

const ERASING: Fault[] = [
  { name: "Redis: wiped", strike: (run) => lose(run, "wipe", () => run.weir.redis.wipe()) },
  { name: "isolates: killed", strike: (run) => lose(run, "kill", () => run.weir.restart()) },
];

/** Strikes until `end` or until `progress` reaches 1, and says how often each fault did. */
export async function strikeAtRandom(
  run: Run,
  random: Random,
  end: number,
  progress: () => number,
  onEvent?: (line: string) => void,
): Promise<Record<string, number>> {
  const start = Date.now();
  // A short run packs its faults closer, to meet most kinds.
  const pace = Math.min(1500, (end - start) / 40);
  const struck: Record<string, number> = {};
  for (let turn = 0; Date.now() + 4 * pace < end && progress() < 1; turn += 1) {
    await sleep(pace + random.below(2 * pace));
    // Erasing would hide growth, so the second half is spared it.
    const erases = turn % 3 === 1 && progress() < 0.5;
    const times = ({ name }: Fault) => struck[name] ?? 0;
    const faults = erases ? ERASING : PASSING;
    const fault = random.pick(faults.filter((fault) => times(fault) === Math.min(...faults.map(times))));
    struck[fault.name] = times(fault) + 1;
    onEvent?.(`${new Date().toISOString()} ${fault.name}`);
    await fault.strike(run, pace / 2 + random.below(pace));
  }
  return struck;
}
