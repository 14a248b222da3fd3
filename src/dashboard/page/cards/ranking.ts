import { api } from "../lib/api.ts";
import { Card } from "../lib/card.ts";
import { field, select, userText } from "../lib/dom.ts";
import { time } from "../lib/format.ts";
import { barList, empty, hint, notice } from "../lib/parts.ts";

export function rankingCard(names: string[]) {
  const ranking = select(names);
  const card = new Card("Ranking", names.length > 1 && field("Ranking", ranking));

  function show(): Promise<void> {
    const name = ranking.value;
    if (!name) return card.load(async () => [empty("weir.toml defines no ranking.")]);
    return card.about(`Ranking “${name}”, as your site serves it`).load(async () => {
      const { items, built_at, degraded } = await api<"getRanking">("GET", `/rankings/${name}`);
      if (!built_at) return [empty("Cron has not built this ranking yet.")];
      const rows = items.map(({ key, score }): [Node, number] => [userText(key), score]);
      return [
        degraded && notice("warn", "Redis is down or lacks this ranking, so this is the last good copy."),
        rows.length > 0 ? barList(["Key", "Score"], rows) : empty("The ranking is empty."),
        hint(`Built ${time(built_at)}.`),
      ];
    });
  }
  ranking.onchange = show;
  return { element: card.element, show };
}
