import { ApiError, api } from "../lib/api.ts";
import { Card, failure } from "../lib/card.ts";
import { chart } from "../lib/chart.ts";
import { box, button, type Child, userText } from "../lib/dom.ts";
import { DAY, date, HOUR, number, sum } from "../lib/format.ts";
import { empty, figures, hint, lagWarning } from "../lib/parts.ts";
import type { TimeRange } from "../lib/range.ts";

/** Gives nothing for a counter that keeps no uniques. */
async function readUniques(counter: string, key: string, range: TimeRange) {
  try {
    return await api<"getUniques">("GET", `/counters/${counter}/uniques`, { key, ...range.query });
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    return error.status === 404 ? undefined : error;
  }
}

async function describe(counter: string, range: TimeRange, key?: string): Promise<Child[]> {
  const [series, totals, uniques] = await Promise.all([
    api<"getSeries">("GET", `/counters/${counter}/series`, { key, by: range.by, ...range.query }),
    key ? api<"getTotals">("GET", `/counters/${counter}`, { key: [key] }) : undefined,
    key ? readUniques(counter, key, range) : undefined,
  ]);
  const [first] = series.points;
  const values = series.points.map(({ value }) => value);
  const step = range.by === "day" ? DAY : HOUR;
  const visitors = uniques instanceof ApiError ? undefined : uniques;
  const visitorsFrom = visitors?.days[0]?.at;
  return [
    lagWarning(series, totals ?? series),
    uniques instanceof ApiError && failure(`Unique visitors could not be read. ${uniques.message}`),
    figures(
      ["In this range", number(sum(values))],
      values.length > 0 && [`Busiest ${range.by}`, number(Math.max(...values))],
      !!totals && ["All time", number(sum(Object.values(totals.values)))],
      !!visitorsFrom && ["Unique visitors", number(visitors.estimate), `estimate, from ${date(visitorsFrom)}`],
    ),
    first
      ? chart({ unit: "Count", from: Date.parse(first.at), step, series: [{ label: "Count", color: "blue", values }] })
      : empty("No counts are kept for this range."),
    first && Date.parse(first.at) > Date.parse(range.query.from) && hint(`Counts are kept from ${date(first.at)} on.`),
  ];
}

export function seriesCard(showAllKeys: () => void) {
  const filter = box("filter");
  const card = new Card("Counts over time", filter);

  let shownKey: string | undefined;
  function show(counter: string, range: TimeRange, key?: string): Promise<void> {
    if (key !== shownKey) card.clear();
    shownKey = key;
    filter.replaceChildren(...(key ? [box("chip", "Key ", userText(key)), button("Show all keys", showAllKeys)] : []));
    return card
      .about(`Counter “${counter}”, ${key ? "one key" : "all keys"}, ${range.label}`)
      .load(() => describe(counter, range, key));
  }
  return { element: card.element, show };
}
