import assert from "node:assert/strict";
import { hash } from "node:crypto";
import type { Weir } from "../../tests/worker/support/weir.ts";
import { MEASURING_MEMORY, peakMegabytes } from "../memory.ts";
import type { Figures, Measurement } from "../workload.ts";

/** Keys arrive in no order, as paths do. */
async function fill(weir: Weir, keys: number): Promise<void> {
  for (let first = 0; first < keys; first += 1000) {
    const adds = Array.from({ length: 1000 }, (_, n) => ({
      key: `/posts/${hash("sha1", `${first + n}`).slice(0, 12)}`,
    }));
    assert.equal((await weir.api("POST", "/counters/views", adds)).status, 200);
  }
}

async function flush(weir: Weir, keys: number): Promise<Figures> {
  await fill(weir, keys);
  await weir.redis.call("CONFIG", "SET", "slowlog-log-slower-than", "5000", "slowlog-max-len", "10000");
  let [rows, seconds] = [0, 0];
  const before = await weir.redis.usage();
  const drain = async () => {
    const start = performance.now();
    for (let backlog = keys; backlog > 0; ) {
      const { status, body } = await weir.admin("POST", "/cron");
      assert.equal(status, 200, JSON.stringify(body));
      rows += body.jobs[0].result.rows_written;
      backlog = body.jobs[0].result.backlog;
    }
    seconds = (performance.now() - start) / 1000;
  };
  const megabytes = await peakMegabytes(weir, drain());
  const { commands } = await weir.redis.usage(before);
  const slow = (await weir.redis.call("SLOWLOG", "GET", "-1")) as number[][];
  assert.deepEqual(
    await weir.sql("SELECT count(*) AS n, sum(total) AS sum FROM counter_totals WHERE counter = 'views'"),
    [{ n: keys, sum: keys }],
  );
  await weir.stop();
  return {
    seconds,
    "commands per key": commands / keys,
    "D1 rows written per key": rows / keys,
    "longest script, ms": Math.max(0, ...slow.map((entry) => entry[2] ?? 0)) / 1000,
    "Wasm memory and peak heap, MB": megabytes,
  };
}

export default {
  title: "Flush of pending keys to D1",
  async measure({ start, quick }) {
    const figures: Figures = {};
    const config = 'workers_plan = "paid"\n[counters.views]';
    for (const keys of quick ? [10_000, 100_000] : [100_000, 1_000_000]) {
      const weir = await start({ config, ...MEASURING_MEMORY });
      for (const [name, figure] of Object.entries(await flush(weir, keys))) {
        figures[`${keys.toLocaleString("en")} keys: ${name}`] = figure;
      }
    }
    return figures;
  },
} satisfies Measurement;
