// Wraps Weir in the Workers plan's limits on one invocation, which the local runtime does not apply.
import { AsyncLocalStorage } from "node:async_hooks";
import { withBatch } from "./d1.js";

const PLANS = { free: { subrequests: 50, queries: 50 }, paid: { subrequests: 10_000, queries: 1000 } };

/** The current invocation: what it is, what it may still spend, and how many of its fetches timed out. */
export const invocations = new AsyncLocalStorage();

function spend(allowance) {
  const invocation = invocations.getStore();
  if (!invocation || invocation[allowance]-- > 0) return;
  console.error(`Past the plan's limit on ${allowance}: ${invocation.name}`);
  throw new Error("Too many subrequests.");
}

const unlimitedFetch = globalThis.fetch;
globalThis.fetch = async (...request) => {
  spend("subrequests");
  return unlimitedFetch(...request);
};

// The Cache API's calls come out of the same allowance.
for (const method of ["match", "put", "delete"]) {
  const unlimited = Cache.prototype[method];
  Cache.prototype[method] = async function (...call) {
    spend("subrequests");
    return unlimited.apply(this, call);
  };
}

const limited = withBatch((run) => {
  spend("queries");
  return run();
});

export default (handlers, config) => {
  const within = (handler) => (event, env, ctx) => {
    const plan = /workers_plan\W+paid/.test(env.WEIR_CONFIG ?? config) ? PLANS.paid : PLANS.free;
    const name = event.url ? `${event.method} ${new URL(event.url).pathname}` : "cron";
    return invocations.run({ name, timeouts: 0, ...plan }, handler, event, limited(env), ctx);
  };
  return { fetch: within(handlers.fetch), scheduled: within(handlers.scheduled) };
};
