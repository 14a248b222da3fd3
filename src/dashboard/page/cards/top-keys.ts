import { api } from "../lib/api.ts";
import { Card } from "../lib/card.ts";
import { button, el, field, form, textInput, userText } from "../lib/dom.ts";
import { barList, empty, lagWarning } from "../lib/parts.ts";
import type { TimeRange } from "../lib/range.ts";

const [FEW, MANY] = [10, 100];

/** Keys with their scores. Each key is a button. */
function keyList(items: { key: string; score: number }[], choose: (key: string) => void) {
  return barList(
    ["Key", "Count"],
    items.map(({ key, score }) => [button(userText(key), () => choose(key), "link"), score]),
  );
}

export function topKeysCard(chooseKey: (key: string) => void) {
  const card = new Card("Top keys");
  const typed = textInput({ required: true });
  const finder = form(() => chooseKey(typed.value), field("Any other key", typed), el("button", {}, "Show"));
  card.element.append(finder);

  const show = (counter: string, range: TimeRange) =>
    card.about(`Counter “${counter}”, ${range.label}`).load(async () => {
      const reply = await api<"getTop">("GET", `/counters/${counter}/top`, { ...range.query, limit: MANY });
      const { items } = reply;
      if (items.length === 0) return [lagWarning(reply), empty("Nothing was counted in this range.")];
      const list = keyList(items.slice(0, FEW), chooseKey);
      const more = button(`Show the top ${items.length}`, () => {
        list.replaceWith(keyList(items, chooseKey));
        more.remove();
      });
      return [lagWarning(reply), list, items.length > FEW && more];
    });
  return { element: card.element, show };
}
