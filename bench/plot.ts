import { figure, type LoadResult } from "./report.ts";
import type { Sample } from "./run.ts";

const PANELS: [keyof Sample, string][] = [
  ["perSecond", "Requests a second (more is better)"],
  ["commands", "Redis commands a request (fewer is better)"],
];
const BARS = [
  { contender: "weir", label: "Weir", colour: "#1769aa" },
  { contender: "baseline", label: "Baseline", colour: "#a8adb3" },
] as const;

const MARGIN = 16;
const PANEL_WIDTH = 400;
const LONGEST_BAR = 320;
const BAR_HEIGHT = 14;
const ROW_HEIGHT = 60;
const TOP = 76;

function text(x: number, y: number, content: string, attributes = ""): string {
  return `<text x="${x}" y="${y}" ${attributes}>${content.replaceAll("&", "&amp;").replaceAll("<", "&lt;")}</text>`;
}

function bar(x: number, y: number, length: number, colour: string, label: string): string {
  const rectangle = `<rect x="${x}" y="${y}" width="${length}" height="${BAR_HEIGHT - 1}" fill="${colour}"/>`;
  return rectangle + text(x + length + 5, y + BAR_HEIGHT - 3, label, 'font-size="11"');
}

function panel(results: LoadResult[], key: keyof Sample, heading: string, x: number): string[] {
  const largest = Math.max(...results.flatMap(({ weir, baseline }) => [weir[key], baseline?.[key] ?? 0])) || 1;
  const bars = results.flatMap((result, row) =>
    BARS.flatMap(({ contender, colour }, index) => {
      const value = result[contender]?.[key];
      if (value === undefined) return [];
      const length = Math.max(1, Math.round((value / largest) * LONGEST_BAR));
      return bar(x, TOP + row * ROW_HEIGHT + 6 + index * BAR_HEIGHT, length, colour, figure(value));
    }),
  );
  return [text(x, TOP - 24, heading, 'font-weight="bold"'), ...bars];
}

/** Weir beside the baseline on each load, as an SVG picture. */
export function plot(results: LoadResult[]): string {
  const [width, height] = [2 * MARGIN + PANELS.length * PANEL_WIDTH, TOP + results.length * ROW_HEIGHT - 8];
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${height}" viewBox="0 0 ${width} ${height}"`,
    ' font-family="system-ui, sans-serif" font-size="13" fill="#1f2328">',
    "<title>Throughput and Redis commands of Weir and the baseline</title>",
    '<rect width="100%" height="100%" fill="#fff"/>',
    ...BARS.map(({ label, colour }, index) => bar(MARGIN + index * 80, MARGIN - 4, BAR_HEIGHT, colour, label)),
    ...results.map(({ title }, row) => text(MARGIN, TOP + row * ROW_HEIGHT, title)),
    ...PANELS.flatMap(([key, heading], index) => panel(results, key, heading, MARGIN + index * PANEL_WIDTH)),
    "</svg>\n",
  ].join("\n");
}
