import { readFileSync } from "node:fs";
import { packaged } from "../../npm/lib/paths.ts";
import { pagesOf } from "../inputs.ts";
import { liveMegabytes, MEASURING_MEMORY, peakMegabytes, wasmMegabytes } from "../memory.ts";
import type { Measurement } from "../workload.ts";
import { wrk } from "../wrk.ts";
import gateway from "./gateway.ts";

async function milliseconds(work: () => unknown): Promise<number> {
  const start = performance.now();
  await work();
  return performance.now() - start;
}

export default {
  title: "Size, start-up and memory",
  async measure({ start, quick }) {
    const wasm = readFileSync(packaged("build/weir_bg.wasm"));
    const { initSync } = await import(packaged("build/weir.js"));
    const loading = await milliseconds(() => initSync({ module: wasm }));

    const config = gateway.config.replace('by = "ip"', 'by = "header:x-client"');
    const weir = await start({ config, isolates: 2, origin: pagesOf(4096), ...MEASURING_MEMORY });
    // The other isolate takes the cost of this process's own first request.
    await weir.api("GET", "/health", undefined, { isolate: 1 });
    const firstRequest = await milliseconds(() => weir.api("GET", "/health"));

    // Every request has a new key, and one in 20 is for a new page, which is cached and counted.
    const visit = (path: string) => ({ path, headers: { "x-client": "{n}", "cf-connecting-ip": "192.0.2.1" } });
    const check = { method: "POST", path: "/_weir/v1/limits/visitor", body: { key: "k{n}" } };
    const requests = [visit("/posts/{n}"), ...Array.from({ length: 19 }, () => check)];
    const keys = quick ? 100_000 : 1_000_000;
    const flood = async () => {
      for (let sent = 0, runs = 0; sent < keys && runs < 100; runs++) {
        sent += (await wrk(weir.url(), requests, 64, 5)).requests;
      }
    };
    return {
      "Wasm, bytes": String(wasm.length),
      "compiling and starting the Wasm, ms": loading,
      "an isolate's first request, ms": firstRequest,
      [`Wasm memory and peak heap over ${keys.toLocaleString("en")} keys, MB`]: await peakMegabytes(weir, flood()),
      "of which Wasm memory, MB": await wasmMegabytes(weir),
      "afterwards, without the garbage, MB": await liveMegabytes(weir),
    };
  },
} satisfies Measurement;
