import type { Tally } from "./worker/index.ts";

export interface Score {
  key: string;
  score: number;
}

export interface Report extends Tally {
  requests: number;
  from: string | undefined;
  to: string | undefined;
  commands: number;
  dollars: number;
  counters: Record<string, { total: number; top: Score[] }>;
  rankings: Record<string, Score[]>;
  skipped: number;
  skippedLines: string[];
}

const count = (value: number) => value.toLocaleString("en");
const percent = (part: number, whole: number) => `${((100 * part) / whole).toFixed(1)}%`;

function row(label: string, value: string, remark = ""): string {
  return `${label.padEnd(16)}${value.padStart(10)}  ${remark}`.trimEnd();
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
    row("Redis commands", count(commands), `${(commands / requests).toFixed(2)} a request, without cron's`),
    row("Redis cost", `$${dollars.toFixed(4)}`, `$${((dollars / requests) * 1e6).toFixed(2)} per million requests`),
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
    skips(report),
  ]
    .map((section) => section.join("\n"))
    .join("\n\n");
}
