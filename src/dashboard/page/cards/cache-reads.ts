import { Card } from "../lib/card.ts";
import { number, percent, sum } from "../lib/format.ts";
import { type History, hourly, hourlyChart } from "../lib/metrics.ts";
import { figures, lagWarning } from "../lib/parts.ts";

export function cacheReadsCard() {
  const card = new Card("Cache requests");
  const show = (reading: Promise<History>, cache?: string) =>
    card.about(`${cache ? `Cache “${cache}”` : "All caches"}, last 48 hours`).load(async () => {
      const history = await reading;
      const of = (outcome: string) => hourly(history, `cache_${outcome}`, cache);
      const [hit, stale, miss, bypass] = [of("hit"), of("stale"), of("miss"), of("bypass")];
      const served = sum([...hit, ...stale]);
      const requests = served + sum([...miss, ...bypass]);
      return [
        lagWarning(history),
        figures(
          ["Requests", number(requests)],
          ["Served from cache", percent(served, requests), "fresh or stale"],
          ["Bypassed", percent(sum(bypass), requests)],
        ),
        hourlyChart(history, "Requests", [
          { label: "Hit", color: "green", values: hit },
          { label: "Stale", color: "amber", values: stale },
          { label: "Miss", color: "blue", values: miss },
          { label: "Bypass", color: "grey", values: bypass },
        ]),
      ];
    });
  return { element: card.element, show };
}
