import { CALLS } from "./calls.js";
import { follow } from "./follow.js";
import { withLock } from "./lock.js";
import { createMethod } from "./method.js";
import { remember } from "./remember.js";
import { work } from "./work.js";

/** @import { Calls, Client } from "./types.ts" */

/**
 * @param {import("./method.js").Connection} connection
 * @returns {Client}
 */
export function createClient(connection) {
  const methods = Object.entries(CALLS).map(([name, call]) => [name, createMethod(call, connection)]);
  /** @type {Calls} */
  const calls = Object.fromEntries(methods);
  return {
    ...calls,
    remember: (...parts) => remember(calls, ...parts),
    withLock: (...parts) => withLock(calls, ...parts),
    work: (...parts) => work(calls, ...parts),
    follow: (...parts) => follow(calls, ...parts),
  };
}
