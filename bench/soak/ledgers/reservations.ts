// While Redis answers, a settle counts once, slots are never over-filled, and a lockout holds.
import { setTimeout as sleep } from "node:timers/promises";
import type { Reply } from "../client.ts";
import type { Ledger, Run } from "../run.ts";

const BUDGET = 1_000_000;
const BUDGET_MS = 60_000;
const SLOTS = 2;
const LEASE_MS = 2000;
/** Lockouts double, so the keys take turns of this length. */
const LOCKOUT_TURN_MS = 4000;
const LOCKOUT_KEYS = 16;

export const config = `
[limits.budget]
limit = ${BUDGET}
per = "${BUDGET_MS}ms"
[limits.slots]
algorithm = "concurrency"
limit = ${SLOTS}
lease = "${LEASE_MS}ms"
[limits.strict]
limit = 1
per = "200ms"
lockout = "500ms"`;

/** The body of an answer that Redis backed, or nothing. */
function backed({ status, text }: Reply) {
  const body = status === 200 || status === 429 ? JSON.parse(text) : undefined;
  return body?.degraded ? undefined : body;
}

export function open(run: Run): Ledger {
  const settle = (reservation: string, cost?: number) =>
    run.client.api("POST", "/reservations/settle", { reservation, cost });
  let budgets = 0;
  /**
   * Keys are used again once their charges have ended. Isolates remember 10,000 keys, and Redis keeps an unsettled one
   * for a day, so ever new keys would grow for hours and hide a leak.
   */
  const spare: { key: string; freeAt: number }[] = [];

  async function* spendAnyBudget(): AsyncGenerator<void> {
    const isFree = (spare[0]?.freeAt ?? Number.POSITIVE_INFINITY) < Date.now();
    const key = (isFree ? spare.shift()?.key : undefined) ?? String(budgets++);
    yield* spendBudget(key);
    spare.push({ key, freeAt: Date.now() + 1.5 * BUDGET_MS });
  }

  /** Reserves twice, settles each twice, and looks. It pauses so that no call makes over two requests. */
  async function* spendBudget(key: string): AsyncGenerator<void> {
    const startedAt = Date.now();
    const reserve = () => run.client.api("POST", "/limits/budget", { key, cost: 1000, reserve: true });
    let expected = BUDGET;
    for (const reply of await Promise.all([reserve(), reserve()])) {
      yield;
      const [reservation, cost] = [backed(reply)?.reservation, run.random.below(2000)];
      const settles = reservation ? await Promise.all([1, 2].map(() => settle(reservation, cost).then(backed))) : [];
      if (reservation) run.check("a reservation is settled once", !settles.every((one) => one?.applied), { key });
      // A fault leaves the charge in doubt.
      expected -= settles.some(Boolean) ? cost : Number.NaN;
    }
    yield;
    const seen = backed(await run.client.api("GET", `/limits/budget?key=${key}`));
    if (!seen || Number.isNaN(expected) || run.wasWipedSince(startedAt) || Date.now() - startedAt >= BUDGET_MS) return;
    run.check("the charge is the sum of the real costs", seen.remaining === expected, { key, expected, seen });
  }

  const paused: AsyncGenerator<void>[] = [];

  async function resumeBudget(): Promise<void> {
    const spending = paused.pop() ?? spendAnyBudget();
    if (!(await spending.next()).done) paused.push(spending);
  }

  /** The checks that have a slot which they have not begun to settle. */
  const inFlight = new Set<Reply>();

  async function useSlot(): Promise<void> {
    const reply = await run.client.api("POST", "/limits/slots", { key: "all" });
    if (reply.status !== 200) return;
    if (backed(reply)) {
      inFlight.add(reply);
      const isTaken = ({ sentAt }: Reply) => Date.now() < sentAt + LEASE_MS && !run.wasWipedSince(sentAt);
      const taken = [...inFlight].filter(isTaken).length;
      run.check("no more slots are taken than there are", taken <= SLOTS, { taken });
    }
    await sleep(run.random.below(100));
    inFlight.delete(reply);
    // One in twenty is left to its lease.
    if (run.random.below(20) > 0) await settle(JSON.parse(reply.text).reservation);
  }

  let lockout = { key: "", since: 0, until: 0 };

  async function riskLockout(): Promise<void> {
    const [key, known] = [String(Math.floor(Date.now() / LOCKOUT_TURN_MS) % LOCKOUT_KEYS), lockout];
    const reply = await run.client.api("POST", "/limits/strict", { key });
    const decision = backed(reply);
    if (!decision) return;
    // An isolate may repeat, for a second, a refusal that a wipe has since undone.
    if (known.key === key && reply.receivedAt < known.until && !run.wasWipedSince(known.since - 2000)) {
      run.check("a lockout holds", !decision.allowed, { ...known, at: reply.receivedAt });
    }
    if (decision.reason === "locked_out") {
      lockout = { key, since: reply.sentAt, until: reply.sentAt + decision.retry_after_ms };
    }
  }

  return {
    calls: [
      [20, resumeBudget],
      [20, useSlot],
      [15, () => riskLockout().then(riskLockout)],
    ],
  };
}
