// The pieces that cards are made of.
import { box, type Child, el } from "./dom.ts";
import { number } from "./format.ts";

export type Tone = "ok" | "warn" | "fail" | "plain";

export function notice(tone: Tone, ...children: Child[]): HTMLElement {
  return box(`notice ${tone}`, ...children);
}

export function badge(tone: Tone, label: string): HTMLElement {
  return el("span", { className: `badge ${tone}` }, label);
}

export function hint(...children: Child[]): HTMLElement {
  return el("p", { className: "hint" }, ...children);
}

export function empty(text: string): HTMLElement {
  return el("p", { className: "empty" }, text);
}

/** Warns of counts that were read from D1 alone. */
export function lagWarning(...replies: { degraded: boolean }[]): Child {
  const text = "Redis did not answer or is behind, so the newest counts may be missing.";
  return replies.some(({ degraded }) => degraded) && notice("warn", text);
}

export function figures(...all: ([label: string, value: string, note?: string] | false)[]): HTMLElement {
  const items = all
    .filter((figure) => figure !== false)
    .map(([label, value, note]) => box("figure", el("dt", {}, label), el("dd", {}, value), note && el("dd", {}, note)));
  return el("dl", { className: "figures" }, ...items);
}

/** A number is aligned right. On a narrow screen each row becomes a block, and its cells show their headings. */
export function table(headings: string[], rows: (Child | number)[][]): HTMLElement {
  const className = (column: number) => (typeof rows[0]?.[column] === "number" ? "number" : "");
  const toCell = (content: Child | number, column: number) => {
    const cell = el("td", { className: className(column) }, typeof content === "number" ? number(content) : content);
    cell.dataset.heading = headings[column];
    return cell;
  };
  const head = el("tr", {}, ...headings.map((heading, column) => el("th", { className: className(column) }, heading)));
  const body = rows.map((row) => el("tr", {}, ...row.map(toCell)));
  return el("table", {}, el("thead", {}, head), el("tbody", {}, ...body));
}

/** Labels with their values, each over a bar of its share of the largest. */
export function barList(headings: [string, string], rows: [Child, number][]): HTMLElement {
  const largest = Math.max(...rows.map(([, value]) => value));
  const items = rows.map(([label, value]) => {
    const bar = box("bar", label);
    bar.style.setProperty("--share", `${value > 0 ? (100 * value) / largest : 0}%`);
    return el("li", {}, bar, el("span", { className: "number" }, number(value)));
  });
  const head = box("headings", ...headings.map((heading) => el("span", {}, heading)));
  return box("bar-list", head, el("ol", {}, ...items));
}
