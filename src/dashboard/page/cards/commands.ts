import { Card } from "../lib/card.ts";
import { count, number, percent } from "../lib/format.ts";
import { type History, hourly, hourlyChart, total } from "../lib/metrics.ts";
import { figures, lagWarning, notice } from "../lib/parts.ts";

const DOLLARS_PER_COMMAND = 0.2 / 100_000;
const FREE_COMMANDS = 500_000;

export function commandsCard() {
  const card = new Card("Redis commands").about("As Weir counted them. Upstash's console has the bill.");
  const show = (reading: Promise<History>) =>
    card.load(async () => {
      const history = await reading;
      const used = history.redis_commands;
      const [degraded, dropped] = [total(history, "degraded"), total(history, "views_dropped")];
      const losses = `In the last 48 hours: ${count(degraded, "answer")} without Redis, ${count(dropped, "view")} dropped.`;
      return [
        lagWarning(history),
        figures(
          ["This month", number(used), "since the 1st, UTC"],
          ["Of the free plan", percent(used, FREE_COMMANDS)],
          ["Pay as you go", `$${(used * DOLLARS_PER_COMMAND).toFixed(2)}`],
        ),
        hourlyChart(history, "Commands", [
          { label: "Commands", color: "blue", values: hourly(history, "redis_commands") },
        ]),
        degraded + dropped > 0 && notice("warn", losses),
      ];
    });
  return { element: card.element, show };
}
