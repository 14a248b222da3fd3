import { Card } from "../lib/card.ts";
import type { Series } from "../lib/chart.ts";
import { number, percent, sum } from "../lib/format.ts";
import { type History, hourly, hourlyChart } from "../lib/metrics.ts";
import { figures, lagWarning } from "../lib/parts.ts";

export function checksCard() {
  const card = new Card("Limit checks");
  const show = (reading: Promise<History>, limit?: string) =>
    card.about(`${limit ? `Limit “${limit}”` : "All limits"}, last 48 hours`).load(async () => {
      const history = await reading;
      const of = (metric: string) => hourly(history, metric, limit);
      const [allowed, refused, shadow] = [of("limit_allowed"), of("limit_refused"), of("limit_shadow_refused")];
      const checks = sum([...allowed, ...refused, ...shadow]);
      const series: Series[] = [
        { label: "Allowed", color: "blue", values: allowed },
        { label: "Refused", color: "red", values: refused },
      ];
      if (sum(shadow) > 0) series.push({ label: "Shadow", color: "amber", values: shadow });
      return [
        lagWarning(history),
        figures(
          ["Checks", number(checks)],
          ["Refused", number(sum(refused))],
          ["Share refused", percent(sum(refused), checks)],
          sum(shadow) > 0 && ["Let through by shadow mode", number(sum(shadow))],
        ),
        hourlyChart(history, "Checks", series),
      ];
    });
  return { element: card.element, show };
}
