// Weir's own figures for the last 48 hours.
import { api, type Reply } from "./api.ts";
import { chart, type Series } from "./chart.ts";
import { HOUR, sum } from "./format.ts";

export type History = Reply<"getHistory">;

const HOURS = 48;

export function readHistory(): Promise<History> {
  return api<"getHistory">("GET", "/metrics/history");
}

/** A metric by the hour, for one limit or cache, or else for all of them. */
export function hourly({ series }: History, metric: string, name?: string): number[] {
  const chosen = series.filter((one) => one.metric === metric && one.label === (name ?? one.label));
  return Array.from({ length: HOURS }, (_, hour) => sum(chosen.map(({ values }) => values[hour] ?? 0)));
}

export function total(history: History, metric: string, name?: string): number {
  return sum(hourly(history, metric, name));
}

export function hourlyChart(history: History, unit: string, series: Series[]): HTMLElement {
  return chart({ unit, from: Date.parse(history.from), step: HOUR, series });
}
