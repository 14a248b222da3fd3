// D1 reports the rows that it bills only in workerd, so this cannot be a native test.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { visitCall } from "../../npm/cli/replay/play.ts";
import { futureShift, Simulation } from "../../npm/cli/replay/simulation.ts";
import { packaged } from "../../npm/lib/paths.ts";
import { bundleWeir } from "../../npm/local/workerd.ts";

const [PAGES, MINUTE, HOUR] = [500, 60_000, 3_600_000];
const NOON = Date.UTC(2026, 0, 5, 12);
const START = NOON + futureShift(NOON);

/** One view of each page, each on a fresh isolate, and cron every minute. */
function anHour(hour) {
  const from = START + hour * HOUR;
  const view = (_, page) => {
    const visit = { ip: `198.18.${hour}.${page % 250}`, target: `/posts/${page}`, agent: "curl/8", host: "" };
    const call = visitCall({ ...visit, time: 0, method: "GET", status: 200, bytes: 100 });
    return { call, time: from + 1 + (page * HOUR) / PAGES, freshIsolate: true };
  };
  const cron = (_, minute) => ({ call: "cron", time: from + (minute + 1) * MINUTE });
  return [...Array.from({ length: PAGES }, view), ...Array.from({ length: 60 }, cron)].sort((a, b) => a.time - b.time);
}

test("the example config fits D1's free plan with 500 pages viewed every hour", async (t) => {
  const modules = await bundleWeir(readFileSync(packaged("weir.toml"), "utf8"));
  await Simulation.run({ modules, start: START, redisDelayMs: 0 }, async (simulation) => {
    const database = await simulation.workerd.database();
    const pastWeek = `WITH RECURSIVE n (i) AS (VALUES (0) UNION ALL SELECT i + 1 FROM n WHERE i < ?2 * 170 - 1)
      INSERT INTO counter_series SELECT 'views', 1, ?1 - 1 - i % 170, i / 170, 1 FROM n`;
    await database
      .prepare(pastWeek)
      .bind(START / HOUR, PAGES)
      .run();
    // The first hour has the first build, which reads the whole week.
    await simulation.play(anHour(0));
    const { rowsRead, rowsWritten } = await simulation.play(anHour(1));
    t.diagnostic(`a day: ${rowsRead * 24} rows read, ${rowsWritten * 24} written`);
    // From its 36th day on, a site also deletes a row for each hour and page, and two for each day.
    const pruned = PAGES * 26;
    assert.ok(rowsRead * 24 < 2_500_000 && rowsWritten * 24 + pruned < 100_000);
    const { items } = JSON.parse(await simulation.api("GET", "/rankings/popular"));
    assert.ok(items.length === 20 && items.every(({ score }) => score >= 167 && score <= 168), JSON.stringify(items));
  });
});
