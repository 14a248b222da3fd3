// What an operator can do to one client of a limit.
import { api } from "./api.ts";
import type { Card } from "./card.ts";
import { ask } from "./dialog.ts";
import { box, type Child, el, field, select, textInput, userText } from "./dom.ts";
import { DAY, HOUR, number, time } from "./format.ts";
import { describeKey } from "./key-state.ts";
import { hint } from "./parts.ts";

export interface Client {
  limit: string;
  /** What the page shows, which may be masked. */
  key: string;
  /** What calls send: a handle, or the key itself. */
  handle: string;
}

type Outcome = Promise<Child[] | undefined>;

const BAN_LENGTHS = { "1 hour": HOUR, "1 day": DAY, "7 days": 7 * DAY, "Until it is lifted": undefined };

export async function ban(suggested = ""): Outcome {
  const address = textInput({ value: suggested, required: true, placeholder: "203.0.113.0/24" });
  const length = Object.assign(select(Object.keys(BAN_LENGTHS)), { value: "1 day" });
  const note = textInput({ maxLength: 500 });
  const fields = [field("Address or network", address), field("For how long", length), field("Note (optional)", note)];
  if (!(await ask(["Ban an address"], "Ban", hint("It gets 403 on every route that has a limit."), ...fields))) return;
  const made = await api<"addBan">("PUT", "/bans", {
    address: address.value.trim(),
    ttl_ms: BAN_LENGTHS[length.value as keyof typeof BAN_LENGTHS],
    note: note.value.trim() || undefined,
  });
  const end = made.expires_at ? time(made.expires_at) : "the ban is lifted";
  return ["Banned ", userText(made.address), ` until ${end}. It gets 403 on every route that has a limit.`];
}

async function reset({ limit, key, handle }: Client): Outcome {
  const state = await api<"resetLimit">("DELETE", `/limits/${limit}`, { key: handle });
  const [before, after] = state.recorded ? ["Reset ", ""] : ["Nothing was recorded for ", ", so nothing changed"];
  return [before, userText(key), ` in limit ${limit}${after}. ${describeKey({ ...state, recorded: true })}`];
}

export async function removePlan({ limit, key, handle }: Client): Outcome {
  await api<"removePlan">("DELETE", `/limits/${limit}/plan`, { key: handle });
  return [userText(key), ` now has the default of limit ${limit}.`];
}

export function describePlan({ plan, limit }: { plan?: string | null; limit?: number | null }): string {
  if (plan) return `Plan ${plan}`;
  if (limit === 0) return "Blocked";
  return limit ? `Its own limit of ${number(limit)}` : "The default";
}

async function changePlan(client: Client): Outcome {
  const path = `/limits/${client.limit}/plan`;
  const [current, { plans }] = await Promise.all([
    api<"getPlan">("GET", path, { key: client.handle }),
    api<"listPlans">("GET", `${path}s`, { limit: 1 }),
  ]);
  const named = Object.entries(plans).map(([plan, units]): [string, string] => [
    plan,
    `Plan ${plan} (${number(units)})`,
  ]);
  // A plan's name cannot start with a colon.
  const choice = select([...named, [":own", "Its own limit"], [":block", "Blocked"], [":default", "The default"]]);
  const own = el("input", { type: "number", min: "1", required: true });
  const ownField = field("Units", own);
  const showOwn = () => {
    ownField.hidden = own.disabled = choice.value !== ":own";
  };
  choice.onchange = showOwn;
  showOwn();
  const now = hint(`Now in limit ${client.limit}: ${describePlan(current)}.`);
  if (
    !(await ask(["Change the plan of ", userText(client.key)], "Change plan", now, field("New plan", choice), ownField))
  )
    return;

  if (choice.value === ":default") return removePlan(client);
  const wanted = choice.value.startsWith(":")
    ? { limit: own.disabled ? 0 : own.valueAsNumber }
    : { plan: choice.value };
  const assigned = await api<"assignPlan">("PUT", path, { key: client.handle, ...wanted });
  return ["Changed the plan of ", userText(client.key), ` in limit ${client.limit}. Now: ${describePlan(assigned)}.`];
}

/** It offers a ban only if there is an `address` to ban. */
export function clientActions(card: Card, client: Client, address: string | null): HTMLElement {
  return box(
    "actions",
    address && card.button("Ban", () => ban(address), "danger"),
    card.button("Reset", () => reset(client)),
    card.button("Change plan", () => changePlan(client)),
  );
}
