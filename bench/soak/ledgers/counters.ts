// An acknowledged add is counted exactly once, and a read is exact even in the middle of a flush.
//
// A key's n-th add is of 4^n, so each digit of its total in base 4 says how often one add counted.
import { eventually } from "../../../tests/worker/support/weir.ts";
import type { Ledger, Run } from "../run.ts";

interface Add {
  sentAt: number;
  acknowledgedAt?: number;
  wasTurnedAway?: boolean;
}

const ADDS_PER_KEY = 24;
const OPEN_KEYS = 20;
const KEYS_PER_READ = 200;

export const config = `[counters.adds]\n[rankings.top]\ncounter = "adds"`;

/** A counter's totals, once Weir can give exact ones. */
export async function exactTotals(run: Run, counter: string, keys: unknown[]): Promise<number[]> {
  const totals: number[] = [];
  for (let first = 0; first < keys.length; first += KEYS_PER_READ) {
    const some = keys.slice(first, first + KEYS_PER_READ);
    const values = await eventually(async () => {
      const { text } = await run.client.api("GET", `/counters/${counter}?key=${some.join("&key=")}`);
      const { values, degraded } = JSON.parse(text);
      return !degraded && values;
    });
    totals.push(...some.map((key) => values[String(key)]));
  }
  return totals;
}

export function open(run: Run): Ledger {
  const keys: Add[][] = Array.from({ length: OPEN_KEYS }, () => []);
  const openKeys = [...keys.keys()];

  function mustCount({ sentAt, acknowledgedAt = Number.POSITIVE_INFINITY }: Add, readAt: number): boolean {
    const isLost = run.losses.some(
      ({ kind, to, flushedUpTo }) => kind === "wipe" && sentAt <= to && acknowledgedAt >= flushedUpTo,
    );
    return acknowledgedAt < readAt && !isLost;
  }

  function audit(promise: string, key: number, total: number, readAt: number): void {
    const adds = keys[key] ?? [];
    run.check("a total holds only what was added", total >= 0 && total < 4 ** adds.length, { key, total });
    for (const [place, add] of adds.entries()) {
      const times = Math.floor(total / 4 ** place) % 4;
      const isRight = times >= Number(mustCount(add, readAt)) && times <= Number(!add.wasTurnedAway);
      run.check(promise, isRight, { key, place, times, readAt, ...add });
    }
  }

  async function add(): Promise<void> {
    const slot = run.random.below(OPEN_KEYS);
    const key = openKeys[slot] ?? 0;
    const add: Add = { sentAt: Date.now() };
    const count = keys[key]?.push(add) ?? 0;
    if (count === ADDS_PER_KEY) openKeys[slot] = keys.push([]) - 1;
    const reply = await run.client.api("POST", "/counters/adds", { key: String(key), by: 4 ** (count - 1) });
    if (reply.status === 200) add.acknowledgedAt = reply.receivedAt;
    else add.wasTurnedAway = reply.text.includes("did not reach it");
  }

  async function read(): Promise<void> {
    const key = keys.length - 1 - run.random.below(Math.min(keys.length, 3 * OPEN_KEYS));
    const { status, text, sentAt } = await run.client.api("GET", `/counters/adds?key=${key}`);
    if (status !== 200) return;
    const { values, degraded } = JSON.parse(text);
    // A degraded read may leave out any add, but still counts none twice.
    audit("a read is exact", key, values[key], degraded ? 0 : sentAt);
  }

  async function readRanking(): Promise<void> {
    const { status, text } = await run.client.api("GET", "/rankings/top");
    if (status !== 0) run.check("a ranking is always served", status === 200, text);
  }

  return {
    calls: [
      [100, add],
      [5, read],
      [5, readRanking],
    ],
    async close() {
      const readAt = Date.now();
      for (const [key, total] of (await exactTotals(run, "adds", [...keys.keys()])).entries()) {
        audit("an add counts exactly once", key, total, readAt);
      }
    },
  };
}
