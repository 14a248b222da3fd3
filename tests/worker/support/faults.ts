// Weir with faults on demand inside its isolates.
import type { TestContext } from "node:test";
import { eventually, startWeir, type Weir, type WeirOptions } from "./weir.ts";

export type D1Fault = "none" | "down" | "lose-reply" | "hung";

export const ISOLATES = [0, 1, 2, 3];

/** With these, a response says in `test-timeouts` how often its request waited out the Redis timeout. */
export const COUNT_TIMEOUTS = { "test-order": "count-timeouts" };

export function startFaulty(options: WeirOptions, test?: TestContext): Promise<Weir> {
  const wrapper = "./tests/worker/support/faults.js";
  return startWeir({ isolates: ISOLATES.length, planLimits: true, wrapper, ...options }, test);
}

function order(weir: Weir, text: string, isolate = 0): Promise<Response> {
  return weir.fetch("/", { isolate, headers: { "test-order": text } });
}

export async function failD1(weir: Weir, fault: D1Fault): Promise<void> {
  await Promise.all(ISOLATES.map((isolate) => order(weir, `d1 ${fault}`, isolate)));
}

/** Traps the first isolate's Wasm. */
export const trap = (weir: Weir): Promise<Response> => order(weir, "trap");

/** Sets the first isolate's clock ahead. */
export const skip = (weir: Weir, ms: number): Promise<Response> => order(weir, `skip ${ms}`);

export async function wasmBytes(weir: Weir, isolate = 0): Promise<number> {
  return (await weir.fetch("/wasm-memory", { isolate })).json();
}

/** Ends Redis's fault, and waits until every isolate uses it again. */
export async function recover(weir: Weir): Promise<void> {
  weir.redis.heal();
  // Each lane has a breaker of its own.
  for (const path of ["/locks?key=probe", "/topics/purges"]) {
    const answers = async (isolate: number) => (await weir.api("GET", path, undefined, { isolate })).status === 200;
    await Promise.all(ISOLATES.map((isolate) => eventually(() => answers(isolate), 20_000)));
  }
}
