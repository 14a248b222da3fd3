import { WeirError } from "./error.js";
import { whileRenewing } from "./renewing.js";

/** @import { Calls, HeldLock, LockOptions } from "./types.ts" */

/**
 * @template Value
 * @param {Calls} weir
 * @param {string} key
 * @param {(lock: HeldLock) => Value | Promise<Value>} run
 * @param {LockOptions} [options]
 * @returns {Promise<Value>}
 */
export async function withLock(weir, key, run, { ttl_ms = 30_000, wait_ms = 10_000 } = {}) {
  const lock = await weir.acquireLock({ key, ttl_ms, wait_ms });
  if (!lock.acquired) throw new WeirError(`the lock "${key}" is taken`, { status: 409 });
  const holder = { key, owner: lock.owner };
  /** @param {AbortSignal} signal */
  const renew = async (signal) => (await weir.renewLock(holder, { signal })).renewed;
  try {
    const { value, signal } = await whileRenewing(
      { what: `the lock "${key}"`, lease_ms: ttl_ms, renew },
      async (signal) => ({ value: await run({ fence: lock.fence, signal }), signal }),
    );
    signal.throwIfAborted();
    return value;
  } finally {
    // A lock that cannot be released ends with its lease.
    await weir.releaseLock(holder).catch(() => {});
  }
}
