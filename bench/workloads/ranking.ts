import assert from "node:assert/strict";
import type { Figures, Measurement } from "../workload.ts";

const config = `
[counters.views]

[rankings.week]
counter = "views"
window = "7d"

[rankings.trending]
counter = "views"
window = "7d"
half_life = "1d"

[rankings.hour]
counter = "views"
window = "1h"`;

export default {
  title: "Rebuild of rankings over 1,000,000 hourly rows",
  async measure({ start, quick }) {
    const weir = await start({ config });
    const [hours, keysPerHour] = [160, quick ? 625 : 6250];
    const now = Math.floor(Date.now() / 3_600_000);
    for (let age = hours - 1; age >= 0; age--) {
      await weir.sql(
        `WITH RECURSIVE n (i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n WHERE i < ?2)
         INSERT INTO counter_series
         SELECT 'views', 1, ?1, '/posts/' || ((i * 7919 + CAST(?1 AS INTEGER) * 104729) % 100000), 1 + i % 9 FROM n`,
        now - age,
        keysPerHour,
      );
    }
    const { status, body } = await weir.admin("POST", "/cron");
    assert.equal(status, 200, JSON.stringify(body));
    const figures: Figures = { rows: hours * keysPerHour };
    for (const { name, duration_ms } of body.jobs) {
      if (name.startsWith("ranking:")) figures[`${name}, seconds`] = duration_ms / 1000;
    }
    return figures;
  },
} satisfies Measurement;
