import { findNodeAtLocation, parseTree } from "jsonc-parser";
import { api, type Reply, send } from "../lib/api.ts";
import { Card } from "../lib/card.ts";
import { ask } from "../lib/dialog.ts";
import { box, type Child, el, field, select, userText } from "../lib/dom.ts";
import { count, time } from "../lib/format.ts";
import { Pager } from "../lib/pager.ts";
import { empty, hint } from "../lib/parts.ts";

const PAGE_SIZE = 20;

/** Each payload is cut from the reply's text, because parsing would round large numbers and reorder keys. */
async function readPage(queue: string, after?: string) {
  const text = await send("GET", `/queues/${queue}/dead`, { after, limit: PAGE_SIZE });
  const { jobs, next }: Reply<"listDeadLetters"> = JSON.parse(text);
  const tree = parseTree(text);
  const payload = (index: number) => {
    const { offset = 0, length = 0 } = (tree && findNodeAtLocation(tree, ["jobs", index, "payload"])) ?? {};
    return text.slice(offset, offset + length);
  };
  return { jobs: jobs.map((job, index) => ({ ...job, payload: payload(index) })), next };
}

function report(verb: string, queue: string, id: string | undefined, changed: number, remaining: number): Child[] {
  const left = `Queue ${queue} has ${count(remaining, "dead letter")} left.`;
  if (id && changed === 0) throw new Error(`Job ${id} is no longer a dead letter, so nothing changed. ${left}`);
  return [`${verb} ${id ? `job ${id}` : count(changed, "job")}. ${left}`];
}

/** Without an id, it redrives them all. */
async function redrive(queue: string, id?: string): Promise<Child[] | undefined> {
  const effect = el("p", {}, "Each job goes back into the queue, and runs again.");
  if (!id && !(await ask([`Redrive every dead letter of queue ${queue}?`], "Redrive all", effect))) return;
  const { redriven, remaining } = await api<"redrive">("POST", `/queues/${queue}/redrive`, id ? { ids: [id] } : {});
  return report("Redrove", queue, id, redriven, remaining);
}

async function remove(queue: string, id: string): Promise<Child[] | undefined> {
  if (!(await ask([`Delete job ${id} of queue ${queue}?`], "Delete", el("p", {}, "This cannot be undone.")))) return;
  const { deleted, remaining } = await api<"deleteDeadLetters">("DELETE", `/queues/${queue}/dead`, { id: [id] });
  return report("Deleted", queue, id, deleted, remaining);
}

export function deadLettersCard(names: string[]) {
  const chosen = select(names);
  const card = new Card("Dead letters", field("Queue", chosen));
  const pager = new Pager();

  function show(): Promise<void> {
    const queue = chosen.value;
    return card.about(`Queue “${queue}”, in the order that the jobs were enqueued`).load(async () => {
      const { jobs, next } = await pager.read(
        queue,
        (after) => readPage(queue, after),
        (page) => page.jobs.length === 0,
      );
      if (jobs.length === 0) return [empty(`Queue ${queue} has no dead letters.`)];
      const letters = jobs.map(({ id, attempts, died_at, error, payload }) =>
        el(
          "article",
          { className: "letter" },
          box(
            "toolbar",
            box("", el("b", {}, `Job ${id}`), hint(`Died ${time(died_at)}, after ${count(attempts, "attempt")}`)),
            box(
              "actions",
              card.button("Redrive", () => redrive(queue, id)),
              card.button("Delete", () => remove(queue, id), "danger"),
            ),
          ),
          error ? el("pre", { className: "error" }, userText(error)) : hint("No error was given."),
          el("pre", { className: "payload" }, userText(payload)),
        ),
      );
      return [
        ...letters,
        box(
          "toolbar",
          card.button("Redrive all", () => redrive(queue)),
          pager.controls(next, show),
        ),
      ];
    });
  }
  chosen.onchange = show;
  return { element: card.element, show };
}
