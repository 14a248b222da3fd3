import { Card } from "../lib/card.ts";
import { box, type Child } from "../lib/dom.ts";
import { type History, total } from "../lib/metrics.ts";
import { barList, empty, hint, lagWarning } from "../lib/parts.ts";

/** By the end of the metric's name. */
const REASONS = {
  cookie: ["A cookie", "If the page does not depend on it, list it in ignore_cookies."],
  authorization: ["An Authorization header", "The page may be meant for one user."],
  header: ["Another header", "The page may depend on it."],
  method: ["The method", "Only GET and HEAD are cached."],
  other: ["Something else", "The reply's Cache-Status header says what."],
};

export function bypassesCard() {
  const card = new Card("Why requests bypass the cache");
  const show = (reading: Promise<History>, cache: string) =>
    card.about(`Cache “${cache}”, last 48 hours`).load(async () => {
      const history = await reading;
      const rows = Object.entries(REASONS)
        .map(([reason, [label, advice]]): [Child, number] => [
          box("", label, hint(advice)),
          total(history, `cache_bypass_${reason}`, cache),
        ])
        .filter(([, requests]) => requests > 0)
        .sort(([, a], [, b]) => b - a);
      if (rows.length === 0) return [lagWarning(history), empty("No reason for a bypass was recorded.")];
      return [
        lagWarning(history),
        barList(["Reason", "Requests"], rows),
        hint("The Cache-Status header of a reply names the cookie or header."),
      ];
    });
  return { element: card.element, show };
}
