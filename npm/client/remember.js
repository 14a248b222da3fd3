import { isOutage, WeirError } from "./error.js";
import { backoff, sleep } from "./wait.js";

/** @import { Calls, Name, RememberOptions } from "./types.ts" */

/**
 * JSON has no undefined, so that is stored as no text.
 * @param {string} text
 */
const parse = (text) => (text === "" ? undefined : JSON.parse(text));

/**
 * @template Value
 * @param {Calls} weir
 * @param {Name<"caches">} cache
 * @param {string} key
 * @param {() => Value | Promise<Value>} compute
 * @param {RememberOptions} [options]
 * @returns {Promise<Value>}
 */
export async function remember(weir, cache, key, compute, { ttl_ms, tags, wait_ms = 15_000 } = {}) {
  const deadline = Date.now() + wait_ms;
  let lease;
  let stale;
  for (let polls = 0; ; polls++) {
    const entry = await weir.getValue(cache, { key }).catch((error) => {
      // Weir answers a read with 503 only for a cache that is set to shield its origin during an outage.
      if (!isOutage(error) || error.status === 503) throw error;
    });
    if (!entry) break;
    if (entry.found && !entry.lease) return parse(entry.value);
    ({ lease, value: stale } = entry);
    if (lease || entry.degraded || Date.now() >= deadline) break;
    await sleep(Math.min(backoff(polls, 1000), deadline - Date.now()));
  }

  let value;
  try {
    value = JSON.stringify(await compute()) ?? "";
  } catch (error) {
    if (stale === undefined) throw error;
    // Weir gives out a stale value only while the cache's settings allow its use.
    console.error(error);
    return parse(stale);
  }
  // Without a lease, the write could bring back a value that was purged meanwhile.
  if (lease) {
    await weir.putValue(cache, { key, value, lease, ttl_ms, tag: tags }).catch((error) => {
      if (error instanceof WeirError && error.status === 413) console.warn(`Not cached: ${error.message}`);
      else if (!isOutage(error)) throw error;
    });
  }
  // Parsed again, so that this caller gets just what later ones will.
  return parse(value);
}
