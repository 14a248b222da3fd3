// What the ledgers and the faults share.
import type { Weir } from "../../tests/worker/support/weir.ts";
import { Client } from "./client.ts";

export interface Ledger {
  /** Each kind of call, with its share of the traffic. */
  calls: [weight: number, call: () => Promise<unknown>][];
  /** Checks what can only be checked once the faults and the traffic have ended. */
  close?(): Promise<void>;
}

/** A time in which Weir may lose what its promises let it. */
export interface Loss {
  kind: "wipe" | "kill";
  from: number;
  to: number;
  /** Adds acknowledged before this time were in D1 by then. */
  flushedUpTo: number;
}

const MAX_BROKEN_KEPT = 50;

export class Random {
  #state: number;

  constructor(seed: number) {
    this.#state = Math.imul(seed + 1, 0x9e3779b1);
  }

  /** From 0 up to `bound`, by a linear congruential generator's high bits. */
  below(bound: number): number {
    this.#state = (Math.imul(this.#state, 1664525) + 1013904223) >>> 0;
    return Math.floor((this.#state / 2 ** 32) * bound);
  }

  pick<T>(items: readonly T[]): T {
    return items[this.below(items.length)] as T;
  }
}

export class Run {
  readonly weir: Weir;
  readonly client: Client;
  readonly random: Random;
  readonly losses: Loss[] = [];
  /** How often each promise was put to the test. */
  readonly checked: Record<string, number> = {};
  readonly broken: string[] = [];
  flushedUpTo = 0;
  /** The origin cuts its replies short. */
  isOriginDying = false;

  readonly #onBroken?: (line: string) => void;

  constructor(weir: Weir, seed: number, onBroken?: (line: string) => void) {
    this.#onBroken = onBroken;
    this.weir = weir;
    this.client = new Client(weir);
    this.random = new Random(seed);
  }

  check(promise: string, holds: boolean, evidence: unknown): void {
    this.checked[promise] = (this.checked[promise] ?? 0) + 1;
    if (holds || this.broken.length >= MAX_BROKEN_KEPT) return;
    const line = `${new Date().toISOString()} ${promise}: ${JSON.stringify(evidence)}`;
    this.broken.push(line);
    this.#onBroken?.(line);
  }

  wasWipedSince(time: number): boolean {
    return this.losses.some(({ kind, to }) => kind === "wipe" && to >= time);
  }

  /** Runs every scheduled job, and says whether all went well. */
  async cron(): Promise<boolean> {
    const { status, text, sentAt } = await this.client.api("POST", "/cron");
    const jobs: { name: string; status: string }[] = (status && JSON.parse(text).jobs) || [];
    if (jobs.some((job) => job.name === "flush" && job.status === "ok")) this.flushedUpTo = sentAt;
    return status === 200;
  }
}
