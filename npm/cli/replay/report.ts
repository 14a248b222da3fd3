import { count } from "../../lib/progress.ts";
import { ALLOWANCES, DAYS_IN_MONTH, type Month, type Plan, type Resource } from "./month.ts";
import type { Tally } from "./play.ts";

export interface Score {
  key: string;
  score: number;
}

export interface Report extends Tally {
  requests: number;
  from: string;
  to: string;
  dollars: number;
  counters: Record<string, { total: number; top: Score[] }>;
  rankings: Record<string, Score[]>;
  month: Month;
  notes: string[];
  skipped: number;
  skippedLines: string[];
}

const percent = (part: number, whole: number) => `${((100 * part) / whole).toFixed(1)}%`;

function row(label: string, value: string, remark = ""): string {
  return `${label.padEnd(20)}${value.padStart(14)}  ${remark}`.trimEnd();
}

/** A key comes from a visitor's URL, and must not be able to drive the terminal. */
function scores(list: Score[]): string[] {
  const printable = (key: string) => key.replace(/\p{Cc}/gu, encodeURIComponent);
  return list.map(({ key, score }) => `${count(score).padStart(10)}  ${printable(key)}`);
}

function summary(report: Report): string[] {
  const { requests, cacheHits, cacheLookups, commands, dollars } = report;
  const share = (label: string, part: number) => row(label, count(part), percent(part, requests));
  return [
    row("Requests", count(requests), `${report.from} to ${report.to}`),
    share("Allowed", report.allowed),
    share("Refused", report.refused),
    ...(report.failed > 0 ? [share("Failed", report.failed)] : []),
    ...(report.degraded > 0 ? [share("Degraded", report.degraded)] : []),
    cacheLookups > 0
      ? row(
          "Hit ratio",
          percent(cacheHits, cacheLookups),
          `${count(cacheHits)} of ${count(cacheLookups)} on cached routes`,
        )
      : row("Hit ratio", "none", "no request met a cached route"),
    share("Origin requests", report.originRequests),
    row("Redis commands", count(commands), `${(commands / requests).toFixed(2)} a request, with cron's`),
    row("Redis cost", `$${dollars.toFixed(4)}`, `$${((dollars / requests) * 1e6).toFixed(2)} per million requests`),
  ];
}

function allowanceRow({ use, shareOfFree }: Month, name: Resource): string {
  const { label, free, per } = ALLOWANCES[name];
  return row(label, count(use[name]), `${percent(shareOfFree[name], 1)} of the free ${count(free)} a ${per}`);
}

function firstToRunOut({ runsOutFirst, shareOfFree }: Month): string {
  const { label, per } = ALLOWANCES[runsOutFirst];
  const share = shareOfFree[runsOutFirst];
  if (share <= 1) return `${label} would run out first. This traffic uses ${percent(share, 1)} of that allowance.`;
  const hours = (24 * (per === "day" ? 1 : DAYS_IN_MONTH)) / share;
  const when = hours < 48 ? `${hours.toFixed(1)} hours` : `${(hours / 24).toFixed(1)} days`;
  return `On the free plans, ${label} run out first, ${when} into each ${per}.`;
}

function estimate(month: Month): string[] {
  const plan = (vendor: string, { name, dollars }: Plan) => row(vendor, `$${dollars.toFixed(2)}`, name);
  return [
    "A month of this traffic, with cron every minute",
    ...(Object.keys(ALLOWANCES) as Resource[]).map((name) => allowanceRow(month, name)),
    plan("Upstash plan", month.upstash),
    plan("Cloudflare plan", month.cloudflare),
    firstToRunOut(month),
    ...(month.loggedDays < 0.9
      ? ["The log covers less than a day, so the estimate misses quieter or busier hours."]
      : []),
  ];
}

function skips({ skipped, skippedLines }: Report): string[] {
  const more = skipped - skippedLines.length;
  const lines = [...skippedLines, ...(more > 0 ? [`and ${count(more)} more`] : [])];
  return [`Skipped lines: ${count(skipped)}`, ...lines.map((line) => `  ${line}`)];
}

export function describe(report: Report): string {
  return [
    summary(report),
    ...Object.entries(report.counters).map(([name, { total, top }]) => [
      `Counter "${name}": ${count(total)} in all`,
      ...scores(top),
    ]),
    ...Object.entries(report.rankings).map(([name, items]) => [`Ranking "${name}" at the log's end`, ...scores(items)]),
    [...report.notes, ...skips(report)],
    estimate(report.month),
  ]
    .map((section) => section.join("\n"))
    .join("\n\n");
}
