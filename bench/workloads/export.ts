import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { packaged } from "../../npm/lib/paths.ts";
import { scratch } from "../../npm/lib/scratch.ts";
import { run, WEIR } from "../../tests/worker/support/command.ts";
import { many } from "../inputs.ts";
import type { Figures, Measurement } from "../workload.ts";

async function timed(args: string[]): Promise<{ seconds: number; megabytes: number }> {
  const began = performance.now();
  const env = { ...process.env, NODE_OPTIONS: `--import "${packaged("bench/peak-memory.js")}"` };
  const { code, stderr } = await run([...WEIR, ...args], { cwd: scratch(), env });
  assert.equal(code, 0, stderr);
  return { seconds: (performance.now() - began) / 1000, megabytes: Number(stderr.trim().split("\n").at(-1)) / 1024 };
}

export default {
  title: "weir import and weir export, as CSV",
  async measure({ start, quick }) {
    const figures: Figures = {};
    const exportSeconds: number[] = [];
    for (const keys of quick ? [10_000, 100_000] : [100_000, 1_000_000]) {
      const weir = await start({ config: 'workers_plan = "paid"\nredis.timeout = "5s"\n[counters.views]' });
      const file = join(scratch(), "views.csv");
      writeFileSync(file, `key,total\n${many(keys, (n) => `/posts/${n},${n + 1}\n`).join("")}`);
      const imported = await timed(["import", weir.url(), "views", file]);
      const exported = await timed(["export", weir.url(), "views", "--out", file]);
      assert.equal(readFileSync(file, "utf8").trim().split("\n").length, keys + 1);
      for (const [name, { seconds, megabytes }] of Object.entries({ import: imported, export: exported })) {
        figures[`${keys.toLocaleString("en")} keys: ${name}, s`] = seconds;
        figures[`${keys.toLocaleString("en")} keys: ${name}, peak MB`] = megabytes;
      }
      exportSeconds.push(exported.seconds);
      await weir.stop();
    }
    const [few = 0, tenTimes = 0] = exportSeconds;
    return { ...figures, "Time to export ten times the keys, as a multiple": tenTimes / few };
  },
} satisfies Measurement;
