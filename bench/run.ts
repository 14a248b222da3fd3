// One contender under one load, on a stack of its own.
import { writeFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { localBindings } from "../npm/local/bindings.ts";
import { DOLLARS_PER_COMMAND } from "../npm/local/front/database.ts";
import { Front, type Usage } from "../npm/local/front/index.ts";
import { inspect } from "../npm/local/inspector.ts";
import { bundle, bundleWeir, type Module, Workerd } from "../npm/local/workerd.ts";
import { type Origin, startOrigin, withOrigin } from "../tests/worker/support/origin.ts";
import type { Cores } from "./cores.ts";
import type { Load, LoadRequest } from "./workload.ts";
import { wrk } from "./wrk.ts";

export type Contender = "weir" | "baseline";

/** CPU time, trips and commands are per request. */
export interface Sample {
  perSecond: number;
  p50Ms: number;
  p99Ms: number;
  cpuMicroseconds: number;
  trips: number;
  commands: number;
  dollarsPerMillion: number;
  errors: number;
}

export interface RunOptions {
  cores: Cores;
  seconds: number;
  /** Where to save a CPU profile. */
  profile?: string;
}

// Workers Paid, per million: requests, and milliseconds of CPU.
const REQUEST_DOLLARS = 0.3;
const CPU_DOLLARS = 0.02;

export const LOOPBACK = { network: { allow: ["127.0.0.1/32"] } };
export const DIRECT_FETCH = "./bench/direct-fetch.ts";
const LONGEST_WARM_UP_SECONDS = 3;

export function bundleBaseline(name: string | undefined): Promise<Module[]> {
  return bundle(`import "${DIRECT_FETCH}"; export { default } from "./bench/baselines/${name}.ts";`);
}

function bundleUnderTest({ app, baseline, config }: Load, origin: Origin): Promise<Module[]> {
  if (!app) return bundleWeir(withOrigin(config, origin), DIRECT_FETCH);
  return bundle(`
    import "${DIRECT_FETCH}";
    import { weir } from "./src/runtime/worker.js";
    import app from "./bench/baselines/${baseline}.ts";
    export default weir(${JSON.stringify(config)}, app);`);
}

/** Work put off until after the response is part of the bill. */
async function settledUsage(redis: Front, since: Usage): Promise<Usage> {
  let usage = await redis.usage(since);
  for (let waits = 0, trips = -1; usage.trips !== trips && waits < 5; waits++) {
    trips = usage.trips;
    await sleep(1200);
    usage = await redis.usage(since);
  }
  return usage;
}

async function profiled<T>(workerd: Workerd, name: string, file: string, work: () => Promise<T>): Promise<T> {
  const inspector = await inspect(workerd, name);
  await inspector.call("Profiler.enable");
  await inspector.call("Profiler.setSamplingInterval", { interval: 250 });
  await inspector.call("Profiler.start");
  const result = await work();
  writeFileSync(file, JSON.stringify((await inspector.call("Profiler.stop")).profile));
  inspector.close();
  return result;
}

export async function runLoad(
  name: Contender,
  load: Load,
  requests: LoadRequest[],
  options: RunOptions,
): Promise<Sample> {
  const { cores, seconds, profile } = options;
  const redis = await Front.start();
  if (load.redisDelayMs) redis.fail("slow", { ms: load.redisDelayMs });
  const origin = await startOrigin(load.origin);
  const modules = await (name === "weir" ? bundleUnderTest(load, origin) : bundleBaseline(load.baseline));
  const bindings = { ...localBindings(redis), ORIGIN_URL: origin.url };
  const logs: string[] = [];
  const workerd = await Workerd.start({
    workers: [{ name, modules, bindings, services: { LOOPBACK } }],
    inspector: profile !== undefined,
    onLog: ({ message }) => logs.length < 3 && logs.push(message),
  });
  try {
    await workerd.migrate();
    const cpu = cores.adoptWorkerd();
    const send = (seconds: number) => wrk(workerd.url(name), requests, load.connections ?? 64, seconds);
    await send(Math.min(seconds, LONGEST_WARM_UP_SECONDS));

    const [usageBefore, cpuBefore] = [await redis.usage(), cpu()];
    const result = await (profile ? profiled(workerd, name, profile, () => send(seconds)) : send(seconds));
    const usage = await settledUsage(redis, usageBefore);
    const cpuMicroseconds = (cpu() - cpuBefore) / result.requests;
    const commands = usage.commands / result.requests;
    // A Worker that gave up on Redis would look fast, and would have logged it.
    for (const line of logs) console.error(`  ${name} logged: ${line}`);
    return {
      perSecond: result.requests / (result.microseconds / 1e6),
      p50Ms: result.p50 / 1000,
      p99Ms: result.p99 / 1000,
      cpuMicroseconds,
      trips: usage.trips / result.requests,
      commands,
      dollarsPerMillion:
        commands * DOLLARS_PER_COMMAND * 1e6 + REQUEST_DOLLARS + (cpuMicroseconds / 1000) * CPU_DOLLARS,
      errors: result.errors,
    };
  } finally {
    await workerd.stop();
    await Promise.all([origin.stop(), redis.stop()]);
  }
}
