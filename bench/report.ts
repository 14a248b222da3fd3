import type { Sample } from "./run.ts";
import type { Figures, Table } from "./workload.ts";

export interface LoadResult {
  name: string;
  title: string;
  weir: Sample;
  baseline?: Sample;
}

export interface MeasurementResult {
  name: string;
  title: string;
  figures: Figures;
}

const COLUMNS: [keyof Sample, string][] = [
  ["perSecond", "Requests/s"],
  ["p50Ms", "p50 ms"],
  ["p99Ms", "p99 ms"],
  ["cpuMicroseconds", "CPU µs"],
  ["trips", "Trips"],
  ["commands", "Commands"],
  ["dollarsPerMillion", "$ per million"],
  ["errors", "Errors"],
];

export function figure(value: number | string): string {
  return value.toLocaleString("en", { maximumSignificantDigits: 3 });
}

/** The median of each figure, except errors, which add up so that none is hidden. */
export function combine(rounds: Sample[]): Sample {
  const entries = COLUMNS.map(([key]) => {
    const values = rounds.map((round) => round[key]).sort((a, b) => a - b);
    const middle = values.slice(Math.floor((values.length - 1) / 2), Math.floor(values.length / 2) + 1);
    const sum = (numbers: number[]) => numbers.reduce((total, value) => total + value, 0);
    return [key, key === "errors" ? sum(values) : sum(middle) / middle.length];
  });
  return Object.fromEntries(entries);
}

/** Markdown that also lines up on a terminal. The first two columns are text. */
function table([head = [], ...body]: Table): string {
  const widths = head.map((_, column) => Math.max(3, ...[head, ...body].map((row) => row[column]?.length ?? 0)));
  const rule = widths.map((width, column) => (column < 2 ? "-".repeat(width) : `${"-".repeat(width - 1)}:`));
  const pad = (cell: string, column: number) => cell[column < 2 ? "padEnd" : "padStart"](widths[column] ?? 0);
  return [head, rule, ...body].map((row) => `| ${row.map(pad).join(" | ")} |\n`).join("");
}

function loadRows({ title, weir, baseline }: LoadResult): string[][] {
  const cells = (sample: Sample) => COLUMNS.map(([key]) => figure(sample[key]));
  if (!baseline) return [[title, "Weir", ...cells(weir)]];
  const ratios = COLUMNS.map(([key]) => (baseline[key] ? `${(weir[key] / baseline[key]).toFixed(2)}x` : ""));
  return [
    [title, "Weir", ...cells(weir)],
    ["", "baseline", ...cells(baseline)],
    ["", "ratio", ...ratios],
  ];
}

function measurementRows({ title, figures }: MeasurementResult): string[][] {
  return Object.entries(figures).map(([name, value], index) => [index === 0 ? title : "", name, figure(value)]);
}

export function tables(studies: Table[], loads: LoadResult[], measurements: MeasurementResult[]): string {
  return [
    ...studies,
    [["Work", "Worker", ...COLUMNS.map(([, heading]) => heading)], ...loads.flatMap(loadRows)],
    [["Work", "Figure", "Value"], ...measurements.flatMap(measurementRows)],
  ]
    .filter((rows) => rows.length > 1)
    .map(table)
    .join("\n");
}
