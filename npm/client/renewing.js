import { WeirError } from "./error.js";
import { sleep } from "./wait.js";

/** However short the lease, a renewal gets this long to be answered. */
const LEAST_PATIENCE_MS = 2000;

/**
 * Runs `run` under a lease that was just granted, and renews the lease until it ends.
 * The signal given to `run` aborts when a renewal is refused, or the lease runs out with none answered.
 * @template Value
 * @param {{ what: string, lease_ms: number, renew: (signal: AbortSignal) => Promise<boolean> }} lease
 * @param {(signal: AbortSignal) => Value | Promise<Value>} run
 * @returns {Promise<Value>}
 */
export async function whileRenewing({ what, lease_ms, renew }, run) {
  const [lost, finished] = [new AbortController(), new AbortController()];
  const lose = () => lost.abort(new WeirError(`${what} was lost`, { status: 409 }));
  let endsAt = Date.now() + lease_ms;

  async function watchExpiry() {
    // A timer cannot wait longer than 2^31 ms, and a lease can be longer.
    while (!finished.signal.aborted && Date.now() < endsAt) {
      await sleep(Math.min(endsAt - Date.now(), 2 ** 30), finished.signal);
    }
    if (!finished.signal.aborted) lose();
  }

  async function keepRenewing() {
    for (;;) {
      await sleep(Math.min(lease_ms / 3, 2 ** 30), finished.signal);
      if (finished.signal.aborted || lost.signal.aborted) return;
      const sentAt = Date.now();
      // After a failed or stalled renewal the lease still stands, and there is time for another.
      const stalled = AbortSignal.timeout(Math.max(Math.ceil(lease_ms / 6), LEAST_PATIENCE_MS));
      const renewed = await renew(AbortSignal.any([finished.signal, stalled])).catch(() => undefined);
      if (renewed) endsAt = sentAt + lease_ms;
      else if (renewed === false) lose();
    }
  }

  watchExpiry();
  keepRenewing();
  try {
    return await run(lost.signal);
  } finally {
    // Work that blocks the thread keeps the timers from noticing.
    if (Date.now() >= endsAt) lose();
    finished.abort();
  }
}
