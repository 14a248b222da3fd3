// What the scattered workload's rows have in common.
import { futureShift, type Played, Simulation, type SimulationOptions } from "../../npm/cli/replay/simulation.ts";
import type { Step } from "../../npm/cli/replay/worker/protocol.ts";
import type { Visit } from "../../npm/lib/access-log.ts";
import { bundle, bundleWeir } from "../../npm/local/workerd.ts";

export const REDIS_DELAY_MS = 20;
export const REQUESTS_PER_ISOLATE = 6;

export interface Inputs {
  visits: Visit[];
  quick: boolean;
  /** Whether to run the SDK baseline too. */
  baseline: boolean;
}

export interface Line {
  figure: string;
  baseline?: number;
  weir: number | string;
  target?: string;
  /** Weir's billed commands by name, on the same scale as the figure. */
  commands?: Record<string, number>;
}

export type Row = (inputs: Inputs) => Promise<Line[]>;

/** Weir with a config, or a Worker in baselines/ by its file name without ".ts". */
export type Contender = { config: string } | { baseline: string };

const MONDAY_NOON = Date.UTC(2026, 0, 5, 12);
export const START = MONDAY_NOON + futureShift(MONDAY_NOON);

export async function simulate<T>(
  contender: Contender,
  options: Partial<SimulationOptions>,
  use: (simulation: Simulation) => Promise<T>,
): Promise<T> {
  const modules = await ("config" in contender
    ? bundleWeir(contender.config)
    : bundle(`export { default } from "./bench/baselines/${contender.baseline}.ts";`));
  const bindings = { ORIGIN_URL: "https://origin.example" };
  return Simulation.run({ modules, start: START, redisDelayMs: REDIS_DELAY_MS, bindings, ...options }, use);
}

export interface Bill extends Played {
  byName: Record<string, number>;
}

/** Plays steps that must all get one of these statuses. Redis's figures are divided by `count`. */
export async function bill(simulation: Simulation, steps: Step[], count: number, statuses = [200]): Promise<Bill> {
  const before = await simulation.redis.commandsByName();
  const played = await simulation.play(steps);
  const wrong = played.outcomes.find(({ status, degraded }) => degraded || !statuses.includes(status));
  if (wrong) throw new Error(`a step failed, so the figures do not count: ${JSON.stringify(wrong)}`);
  const names = Object.entries(await simulation.redis.commandsByName());
  return {
    ...played,
    commands: played.commands / count,
    trips: played.trips / count,
    bytes: played.bytes / count,
    byName: Object.fromEntries(names.map(([name, calls]) => [name, (calls - (before[name] ?? 0)) / count])),
  };
}
