// While Redis answers, no limit admits more than its algorithm allows.
import type { Reply } from "../client.ts";
import type { Ledger, Run } from "../run.ts";
import * as reservations from "./reservations.ts";

interface Rule {
  name: string;
  algorithm: keyof typeof MOST_BETWEEN;
  limit: number;
  per: number;
  keys: number;
  weight: number;
}

/** The most that each algorithm may admit from one time to another. */
const MOST_BETWEEN = {
  "sliding-window": (limit: number, per: number, from: number, to: number) => limit * Math.ceil((to - from + 1) / per),
  "token-bucket": (limit: number, per: number, from: number, to: number) => limit + (limit * (to - from + 1)) / per,
  "fixed-window": (limit: number, per: number, from: number, to: number) =>
    limit * (Math.floor(to / per) - Math.floor(from / per) + 1),
};

const RULES: Rule[] = [
  { name: "sliding", algorithm: "sliding-window", limit: 10, per: 3000, keys: 8, weight: 90 },
  { name: "bucket", algorithm: "token-bucket", limit: 10, per: 3000, keys: 8, weight: 90 },
  { name: "fixed", algorithm: "fixed-window", limit: 10, per: 3000, keys: 8, weight: 90 },
  // Large enough for isolates to prepay units.
  { name: "hot", algorithm: "sliding-window", limit: 4000, per: 20_000, keys: 1, weight: 200 },
];

/** How long an isolate may spend units that a wiped Redis had given it. */
const PREPAID_FOR_MS = 1000;

export const config = RULES.map(
  ({ name, algorithm, limit, per }) =>
    `[limits.${name}]\nalgorithm = "${algorithm}"\nlimit = ${limit}\nper = "${per}ms"`,
)
  .concat(reservations.config)
  .join("\n");

export function open(run: Run): Ledger {
  /** For each key, when its admitted requests were sent, in order. */
  const admitted = new Map<string, number[]>();

  function admit({ name, algorithm, limit, per }: Rule, key: string, { sentAt, receivedAt }: Reply): void {
    const times = admitted.get(name + key) ?? [];
    admitted.set(name + key, times);
    times.splice(times.findLastIndex((time) => time <= sentAt) + 1, 0, sentAt);
    const isPast = (time: number) => time < receivedAt - 2 * per || run.wasWipedSince(time - PREPAID_FOR_MS);
    while (times[0] !== undefined && isPast(times[0])) times.shift();
    // Each was decided between its sending and now.
    const most = MOST_BETWEEN[algorithm];
    const over = times.findIndex((from, at) => times.length - at > most(limit, per, from, receivedAt));
    run.check("nothing is over-admitted", over < 0, { name, key, admitted: times.length - over, since: times[over] });
  }

  const check = (rule: Rule) => async () => {
    const key = String(run.random.below(rule.keys));
    const reply = await run.client.api("POST", `/limits/${rule.name}`, { key });
    if (reply.status === 200 && !JSON.parse(reply.text).degraded) admit(rule, key, reply);
  };
  return { calls: reservations.open(run).calls.concat(RULES.map((rule) => [rule.weight, check(rule)])) };
}
