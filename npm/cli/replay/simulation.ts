// A Worker on a simulated clock and short-lived isolates, over a real Redis and D1.
// `weir replay` and the scattered benchmark both run on it.
import { Failure } from "../../lib/failure.ts";
import { LOCAL_SECRETS, localBindings } from "../../local/bindings.ts";
import { Front, type Usage } from "../../local/front/index.ts";
import { bundle, type Module, reloadable, Workerd } from "../../local/workerd.ts";
import type { Batch, BatchResult, Call, Meter, Outcome, Step } from "./worker/protocol.ts";

export interface SimulationOptions {
  /** A bundled Worker, with its main module first. */
  modules: Module[];
  /** Where the clock starts. Pass it through `futureShift` first. */
  start: number;
  redisDelayMs?: number;
  /** Bodies for the origin to answer with. By default its pages are nearly empty. */
  pages?: string[];
  bindings?: Record<string, string>;
}

export interface Played extends Meter, Usage {
  outcomes: Outcome[];
}

// The calendar repeats every 28 years.
const CYCLE_MS = 10_227 * 86_400_000;

/** What to add to a past time. Redis keeps real time, and would at once expire a key whose deadline has passed. */
export function futureShift(time: number): number {
  return Math.max(0, Math.ceil((Date.now() - time) / CYCLE_MS)) * CYCLE_MS;
}

/** A call under /_weir/v1. */
export function apiCall(method: string, path: string, body?: unknown, key = LOCAL_SECRETS.WEIR_API_KEY): Call {
  const headers = { authorization: `Bearer ${key}` };
  return { method, url: `http://127.0.0.1/_weir/v1${path}`, headers, body: JSON.stringify(body) };
}

const PLAYER = `
  import { player } from "./npm/cli/replay/worker/index.ts";
  import startIsolate from "./reloadable.js";
  export default player(startIsolate);`;

export class Simulation {
  readonly redis: Front;
  readonly workerd: Workerd;
  /** The simulated time at which the last step ended. */
  now: number;
  readonly #options: SimulationOptions;

  /** Starts a simulation, hands it to `use`, and stops it. */
  static async run<T>(options: SimulationOptions, use: (simulation: Simulation) => Promise<T>): Promise<T> {
    const modules = [...(await bundle(PLAYER)), ...(await reloadable(options.modules))];
    const redis = await Front.start();
    let workerd: Workerd | undefined;
    try {
      const bindings = { ...localBindings(redis), ...options.bindings };
      // Going straight to the network spares each trip a pass through Miniflare's outbound Worker.
      const services = { LOOPBACK: { network: { allow: ["127.0.0.1/32"] } } };
      workerd = await Workerd.start({
        workers: [{ name: "player", modules, bindings, services }],
        onLog: ({ level, message }) => ["warn", "error"].includes(level) && console.error(message),
      });
      await workerd.migrate();
      return await use(new Simulation(redis, workerd, options));
    } finally {
      await workerd?.stop();
      await redis.stop();
    }
  }

  private constructor(redis: Front, workerd: Workerd, options: SimulationOptions) {
    this.redis = redis;
    this.workerd = workerd;
    this.now = options.start;
    this.#options = options;
  }

  /** Plays the steps one at a time. The figures include the work that they leave for after their responses. */
  async play(steps: Step[]): Promise<Played> {
    const { redisDelayMs = 0, pages = [] } = this.#options;
    const batch: Batch = { start: this.now, steps, redisDelayMs, pages };
    const before = await this.redis.usage();
    const response = await fetch(this.workerd.url("player"), { method: "POST", body: JSON.stringify(batch) });
    if (!response.ok) throw new Failure(`the Worker failed: ${await response.text()}`);
    const { end, ...result }: BatchResult = await response.json();
    this.now = end;
    return { ...result, ...(await this.redis.usage(before)) };
  }

  /** The body of an admin's call that must succeed. */
  async api(method: string, path: string, body?: unknown): Promise<string> {
    const call = apiCall(method, path, body, LOCAL_SECRETS.WEIR_ADMIN_KEY);
    const [outcome] = (await this.play([{ call, wantsBody: true }])).outcomes;
    if (outcome?.status !== 200) throw new Failure(`${method} ${path} answered ${outcome?.status}: ${outcome?.body}`);
    return outcome.body ?? "";
  }
}
