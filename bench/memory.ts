import { setTimeout as sleep } from "node:timers/promises";
import { inspect } from "../npm/local/inspector.ts";
import type { Weir } from "../tests/worker/support/weir.ts";

/** The options that a Weir must be started with. */
export const MEASURING_MEMORY = { inspector: true, wrapper: "./bench/wasm-memory.js" };

export async function wasmMegabytes(weir: Weir): Promise<number> {
  return Number(await (await weir.fetch("/wasm-memory")).json()) / 2 ** 20;
}

/** The Wasm memory, and the most that the JavaScript heap holds during `work`, garbage included. */
export async function peakMegabytes(weir: Weir, work: Promise<unknown>): Promise<number> {
  const inspector = await inspect(weir.workerd, "weir-0");
  let peak = 0;
  do peak = Math.max(peak, Number((await inspector.call("Runtime.getHeapUsage")).usedSize));
  while (await Promise.race([work.then(() => false), sleep(100, true)]));
  inspector.close();
  return peak / 2 ** 20 + (await wasmMegabytes(weir));
}

/** The Wasm memory, and what the JavaScript heap holds after a collection. */
export async function liveMegabytes(weir: Weir): Promise<number> {
  const inspector = await inspect(weir.workerd, "weir-0");
  // Taking a snapshot collects first.
  await inspector.call("HeapProfiler.takeHeapSnapshot");
  const { usedSize } = await inspector.call("Runtime.getHeapUsage");
  inspector.close();
  return Number(usedSize) / 2 ** 20 + (await wasmMegabytes(weir));
}
