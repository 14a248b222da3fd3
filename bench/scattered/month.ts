// A month of the example config, scaled up from some hours in which cron runs every minute.
import { readFileSync } from "node:fs";
import { ALLOWANCES, DAYS_IN_MONTH } from "../../npm/cli/replay/month.ts";
import { visitCall } from "../../npm/cli/replay/play.ts";
import type { Step } from "../../npm/cli/replay/worker/protocol.ts";
import type { Visit } from "../../npm/lib/access-log.ts";
import { packaged } from "../../npm/lib/paths.ts";
import { skewed } from "../inputs.ts";
import { bill, type Inputs, type Row, START, simulate } from "./row.ts";
import { htmlPage } from "./traffic.ts";

const MINUTE_MS = 60_000;
const HOUR_MS = 60 * MINUTE_MS;

/** Each view meets an isolate of its own, and comes from a visitor of its own. */
function schedule(visitor: Visit, viewsADay: number, fromHour: number, hours: number): Step[] {
  const from = START + fromHour * HOUR_MS;
  const crons = Array.from({ length: hours * 60 }, (_, minute) => ({
    call: "cron" as const,
    time: from + minute * MINUTE_MS,
  }));
  const views = Array.from({ length: Math.round((viewsADay * hours) / 24) }, (_, view) => {
    const ip = `198.${18 + fromHour}.${view >> 8}.${view & 255}`;
    return {
      call: visitCall({ ...visitor, ip, target: `/posts/${skewed(`view ${fromHour} ${view}`, 200)}` }),
      time: from + Math.round(((view + 0.5) * 24 * HOUR_MS) / viewsADay),
      freshIsolate: true,
    };
  });
  return [...crons, ...views].sort((a, b) => a.time - b.time);
}

/** Redis's figures are for a month, and D1's for a day. The first hour, with its first builds, is not counted. */
function billMonth({ visits }: Inputs, viewsADay: number, hours: number) {
  const config = readFileSync(packaged("weir.toml"), "utf8");
  const steps = (from: number, length: number) => schedule(visits[0] as Visit, viewsADay, from, length);
  return simulate({ config }, { pages: [htmlPage(0)] }, async (simulation) => {
    await bill(simulation, steps(0, 1), 1);
    const days = hours / 24;
    const month = await bill(simulation, steps(1, hours), days / DAYS_IN_MONTH);
    return { ...month, rowsRead: month.rowsRead / days, rowsWritten: month.rowsWritten / days };
  });
}

export const idle: Row = async (inputs) => {
  const { commands, byName } = await billMonth(inputs, 0, inputs.quick ? 1 : 6);
  return [{ figure: "Commands in an idle month", weir: commands, target: "60,000", commands: byName }];
};

export const small: Row = async (inputs) => {
  const month = await billMonth(inputs, 1000, inputs.quick ? 1 : 24);
  const line = (name: keyof typeof ALLOWANCES, weir: number) => {
    const { label, free, per } = ALLOWANCES[name];
    return { figure: `1,000 views a day: ${label} a ${per}`, weir, target: free.toLocaleString("en") };
  };
  return [
    { ...line("commands", month.commands), commands: month.byName },
    line("gigabytes", month.bytes / 1e9),
    line("rowsRead", month.rowsRead),
    line("rowsWritten", month.rowsWritten),
  ];
};
