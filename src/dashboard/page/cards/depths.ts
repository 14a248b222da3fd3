import { api } from "../lib/api.ts";
import { Card } from "../lib/card.ts";
import { el } from "../lib/dom.ts";
import { duration } from "../lib/format.ts";
import { hint, table } from "../lib/parts.ts";

async function readRow(queue: string) {
  const { ready, leased, delayed, blocked, dead, oldest_age_ms } = await api<"getDepths">("GET", `/queues/${queue}`);
  return [el("b", {}, queue), ready, leased, delayed, blocked, dead, ready > 0 ? duration(oldest_age_ms) : "–"];
}

export function depthsCard() {
  const card = new Card("Jobs").about("All queues");
  const headings = ["Queue", "Ready", "Leased", "Delayed", "Blocked", "Dead", "Longest wait"];
  const show = (queues: string[]) =>
    card.load(async () => [
      table(headings, await Promise.all(queues.map(readRow))),
      hint("A leased job is with a consumer. A blocked job waits behind another job of its group."),
    ]);
  return { element: card.element, show };
}
