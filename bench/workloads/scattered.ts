import { Failure } from "../../npm/lib/failure.ts";
import { figure } from "../report.ts";
import { add, job, refused, value, values, worker } from "../scattered/calls.ts";
import { idle, small } from "../scattered/month.ts";
import { loneMetrics, metrics, page, relaxed, replayed, spaced } from "../scattered/pages.ts";
import type { Line, Row } from "../scattered/row.ts";
import { readVisits } from "../scattered/traffic.ts";
import { relaxedWait, wait } from "../scattered/wait.ts";
import type { Study } from "../workload.ts";

const ROWS: Record<string, Row> = {
  page,
  wait,
  "relaxed-wait": relaxedWait,
  add,
  value,
  values,
  refused,
  job,
  worker,
  metrics,
  "lone-metrics": loneMetrics,
  idle,
  small,
  relaxed,
  spaced,
  replay: replayed,
};

/** Variations on other rows, which --quick runs only when they are named. */
const VARIATIONS = ["lone-metrics", "relaxed", "spaced", "replay"];

function byCommand(commands: Record<string, number>): string {
  const used = Object.entries(commands).filter(([, calls]) => calls > 0);
  return used
    .sort((a, b) => b[1] - a[1])
    .map(([name, calls]) => `${name} ${figure(calls)}`)
    .join(", ");
}

export default {
  title: "Ordinary traffic: one request at a time, on short-lived isolates",
  async study({ log, seed, rows, quick, baseline }) {
    const inputs = { visits: await readVisits(log, seed), quick, baseline };
    const lines: (Line & { name: string })[] = [];
    for (const name of rows ?? Object.keys(ROWS).filter((name) => !(quick && VARIATIONS.includes(name)))) {
      const row = ROWS[name];
      if (!row) throw new Failure(`no row is named "${name}": there are ${Object.keys(ROWS).join(", ")}`);
      const began = performance.now();
      lines.push(...(await row(inputs)).map((line) => ({ ...line, name })));
      console.error(`  ${name}: ${((performance.now() - began) / 1000).toFixed(1)} s`);
    }
    return [
      [
        ["Row", "Figure", "SDK baseline", "Weir", "Target"],
        ...lines.map((line) => [
          line.name,
          line.figure,
          figure(line.baseline ?? ""),
          figure(line.weir),
          line.target ?? "",
        ]),
      ],
      [
        ["Row", "Weir's commands"],
        ...lines.flatMap(({ name, commands }) => (commands ? [[name, byCommand(commands)]] : [])),
      ],
    ];
  },
} satisfies Study;
