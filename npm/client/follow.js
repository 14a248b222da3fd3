import { mayPass } from "./error.js";
import { backoff, sleep } from "./wait.js";

/** @import { Calls, Followed, FollowOptions, Name } from "./types.ts" */

// Each wait is billed, so it is long; but proxies often close a connection that is silent for a minute.
const READ_WAIT_MS = 50_000;

/**
 * @template Payload
 * @param {Calls} weir
 * @param {Name<"topics">} topic
 * @param {FollowOptions} [options]
 * @returns {AsyncGenerator<Followed<Payload>, void>}
 */
export async function* follow(weir, topic, { after = "oldest", signal, onError = console.error } = {}) {
  for (let failures = 0; !signal?.aborted; ) {
    let page;
    try {
      // "latest" is turned into an id at once. If a long wait on it failed, the events that came meanwhile would be lost.
      page = await weir.readEvents(topic, { after, wait_ms: after === "latest" ? 0 : READ_WAIT_MS }, { signal });
      failures = 0;
    } catch (error) {
      if (signal?.aborted) return;
      if (!mayPass(error)) throw error;
      onError(error);
      await sleep(backoff(++failures, 10_000), signal);
      continue;
    }
    if (page.missed) yield { missed: true, id: page.events.length > 0 ? after : page.next };
    for (const event of page.events) {
      if (signal?.aborted) return;
      yield { missed: false, ...event, payload: /** @type {Payload} */ (event.payload) };
    }
    after = page.next;
  }
}
