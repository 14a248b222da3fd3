import { api } from "../lib/api.ts";
import { Card } from "../lib/card.ts";
import { describePlan, removePlan } from "../lib/clients.ts";
import { box, userText } from "../lib/dom.ts";
import { Pager } from "../lib/pager.ts";
import { empty, table } from "../lib/parts.ts";

const PAGE_SIZE = 10;

export function plansCard() {
  const card = new Card("Assigned plans");
  const pager = new Pager();
  function show(limit: string): Promise<void> {
    return card.about(`Limit “${limit}”`).load(async () => {
      const read = (after?: string) => api<"listPlans">("GET", `/limits/${limit}/plans`, { after, limit: PAGE_SIZE });
      const { assignments, next } = await pager.read(limit, read, (page) => page.assignments.length === 0);
      if (assignments.length === 0) return [empty("Every client has the default.")];
      const rows = assignments.map((assigned) => {
        // An earlier version of Weir kept only a hash of the key, for which the handle stands.
        const client = { limit, key: assigned.key ?? assigned.handle, handle: assigned.handle };
        return [
          userText(client.key),
          describePlan(assigned),
          box(
            "actions",
            card.button("Remove", () => removePlan(client)),
          ),
        ];
      });
      return [table(["Client", "Assignment", ""], rows), pager.controls(next, () => show(limit))];
    });
  }
  return { element: card.element, show };
}
