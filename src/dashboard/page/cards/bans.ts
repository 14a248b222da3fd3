import { api } from "../lib/api.ts";
import { Card } from "../lib/card.ts";
import { ban } from "../lib/clients.ts";
import { box, type Child, userText } from "../lib/dom.ts";
import { time } from "../lib/format.ts";
import { empty, table } from "../lib/parts.ts";

async function lift(address: string): Promise<Child[]> {
  const { removed } = await api<"removeBan">("DELETE", "/bans", { address });
  return removed
    ? ["Lifted the ban on ", userText(address), "."]
    : ["The ban on ", userText(address), " had already ended."];
}

export function bansCard() {
  const card = new Card("Bans").about("In force on every route that has a limit");
  card.element.append(
    box(
      "actions",
      card.button("Ban an address", () => ban()),
    ),
  );
  const show = () =>
    card.load(async () => {
      const { bans } = await api<"listBans">("GET", "/bans");
      const rows = bans.map(({ address, note, created_at, expires_at }) => [
        userText(address),
        time(created_at),
        expires_at ? time(expires_at) : "it is lifted",
        note && userText(note),
        box(
          "actions",
          card.button("Lift ban", () => lift(address)),
        ),
      ]);
      return [
        rows.length > 0 ? table(["Address", "Since", "Until", "Note", ""], rows) : empty("No address is banned."),
      ];
    });
  return { element: card.element, show };
}
