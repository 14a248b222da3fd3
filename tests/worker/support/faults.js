// Wraps Weir with the faults that can only be made from inside an isolate. faults.ts drives it.
import measureMemory from "../../../bench/wasm-memory.js";
import { withBatch } from "./d1.js";
import { invocations } from "./plan-limits.js";

let d1Fault = "none";

const ORDERS = {
  d1: (fault) => {
    d1Fault = fault;
  },
  skip: (ms) => {
    const now = Date.now;
    Date.now = () => now() + Number(ms);
  },
};

const faulty = withBatch(async (run) => {
  if (d1Fault === "none") return run();
  if (d1Fault === "lose-reply") await run();
  // As long as D1 lets a query take.
  if (d1Fault === "hung") await scheduler.wait(30_000);
  throw new Error("D1_ERROR: Network connection lost.");
});

const uncountedFetch = globalThis.fetch;
globalThis.fetch = (...request) =>
  uncountedFetch(...request).catch((error) => {
    if (error.name === "TimeoutError") invocations.getStore().timeouts += 1;
    throw error;
  });

/** An exception from here unwinds through the Wasm with no clean-up, as a trap does. */
const TRAP = {
  method: "GET",
  get url() {
    throw new WebAssembly.RuntimeError("unreachable");
  },
};

async function withTimeouts(answer) {
  const response = await answer;
  const copy = new Response(response.body, response);
  copy.headers.set("test-timeouts", invocations.getStore().timeouts);
  return copy;
}

export default (handlers) =>
  measureMemory({
    scheduled: (event, env, ctx) => handlers.scheduled(event, faulty(env), ctx),
    fetch(request, env, ctx) {
      const [order, argument] = request.headers.get("test-order")?.split(" ") ?? [];
      if (order in ORDERS) return new Response(ORDERS[order](argument));
      const answer = handlers.fetch(order === "trap" ? TRAP : request, faulty(env), ctx);
      return order === "count-timeouts" ? withTimeouts(answer) : answer;
    },
  });
