import { api } from "../lib/api.ts";
import { Card } from "../lib/card.ts";
import { clientActions } from "../lib/clients.ts";
import { box, button, userText } from "../lib/dom.ts";
import { time } from "../lib/format.ts";
import { badge, empty, table } from "../lib/parts.ts";

const MANY = 100;

async function readRefused(limit: string, most: number) {
  const { keys } = await api<"listRefused">("GET", `/limits/${limit}/refused`, { limit: most });
  return keys.map((refused) => ({ ...refused, limit }));
}

/** It lists `few` clients until it is asked for more. */
export function refusedCard(few: number) {
  const card = new Card("Most refused clients");
  let most = few;

  function show(limits: string[]): Promise<void> {
    return card
      .about(`${limits.length === 1 ? `Limit “${limits[0]}”` : "All limits in weir.toml"}, last 24 hours`)
      .load(async () => {
        const [{ bans }, ...lists] = await Promise.all([
          api<"listBans">("GET", "/bans"),
          ...limits.map((limit) => readRefused(limit, most + 1)),
        ]);
        const clients = lists.flat().sort((a, b) => b.count - a.count);
        if (clients.length === 0) return [empty("No refusal is recorded. A new one can take a minute to appear.")];
        const rows = clients.slice(0, most).map((client) => {
          const isBanned = bans.some(({ address }) => address === client.address);
          return [
            box("", userText(client.key), isBanned && badge("fail", "Banned")),
            client.count,
            client.limit,
            client.route ? userText(client.route) : "API call",
            time(client.last_at),
            clientActions(card, client, isBanned ? null : client.address),
          ];
        });
        const more = button("Show more", () => {
          most = MANY;
          show(limits);
        });
        return [
          table(["Client", "Refusals", "Limit", "Route", "Last refused", ""], rows),
          most < MANY && clients.length > most && more,
        ];
      });
  }
  return { element: card.element, show };
}
