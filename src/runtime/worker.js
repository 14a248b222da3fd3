// The package's main entry: Weir's handlers, alone or around an application. Its types are in npm/worker.ts.
import * as workers from "cloudflare:workers";
import * as wasm from "../../build/weir.js";
import module from "../../build/weir_bg.wasm";
import { createClient } from "../../npm/client/create.js";
import { WeirError } from "../../npm/client/error.js";

export { WeirError };

wasm.initSync({ module });

/** The trigger that is Weir's when the application has others, unless the variable WEIR_CRON names another. */
const EVERY_MINUTE = "* * * * *";

/** Handlers that an application may have as methods of its class, where `Object.keys` does not find them. */
const HANDLERS = ["queue", "email", "tail", "tailStream", "trace", "connect", "test"];

/** Stands in for `ctx` where there is none at hand. The imported `waitUntil` finds the current request by itself. */
const ambientContext = { waitUntil: workers.waitUntil, passThroughOnException() {}, exports: workers.exports };

/** What `weir` was given, and the latest bindings. An isolate runs one Weir, as it has one Wasm instance. */
const current = { config: undefined, app: undefined, env: workers.env };

/**
 * The application as Weir's origin. Undefined leaves Weir to find the origin in its config or bindings.
 * @param {object} env
 * @param {object} ctx
 */
function originFor(env, ctx) {
  const { app } = current;
  if (!app?.fetch) return undefined;
  return {
    /** @param {Request} request */
    async fetch(request) {
      // The Wasm is still on the stack here, and the application may call it again through env.WEIR.
      await undefined;
      try {
        return await app.fetch(request, env, ctx);
      } catch (error) {
        // As a 500, it lets Weir serve a stale page or retry a push. The log keeps the stack.
        console.error(error);
        return new Response("Internal Server Error", { status: 500 });
      }
    },
  };
}

/**
 * Calls a Wasm export. After a trap the first call gives null, and the second meets a new Wasm instance.
 * @param {(...parts: unknown[]) => unknown} entry
 * @param {unknown[]} input
 * @param {object} env
 * @param {object} ctx
 */
function enter(entry, input, env, ctx) {
  const parts = [...input, env, ctx, current.config, originFor(env, ctx)];
  return entry(...parts) ?? entry(...parts);
}

/** @type {import("../../npm/client/types.ts").Transport} */
async function inProcess(method, target, headers, body) {
  if (current.config === undefined) {
    throw new WeirError("this Worker does not run Weir: its entry must export weir(config, app)", { status: 500 });
  }
  const reply = await enter(wasm.on_call, [method, target, headers, body], current.env, ambientContext);
  if (reply.body instanceof ReadableStream) reply.body = new Uint8Array(await new Response(reply.body).arrayBuffer());
  return reply;
}

/** The client that is `env.WEIR`. No network lies between it and Weir, so it has nothing to retry. */
export const client = createClient({ transport: inProcess, retries: 0 });

/** Lets other Workers call Weir over a service binding. The binding is their access, so they send no key. */
export class WeirEntrypoint extends workers.WorkerEntrypoint {
  /** @type {import("../../npm/client/types.ts").Transport} */
  request(method, target, headers, body) {
    adopt(this.env);
    return inProcess(method, target, headers, body);
  }
}

/**
 * Notes the bindings for in-process calls. `env.WEIR` is set on the object itself and not on a copy, so that
 * the `env` which frameworks import from "cloudflare:workers" has it too.
 * @param {object} env
 */
function adopt(env) {
  current.env = env;
  if (current.app && env.WEIR !== client) env.WEIR = client;
}

/**
 * @param {unknown} config
 * @param {unknown} app
 */
function checkArguments(config, app) {
  if (typeof config !== "string") {
    throw new TypeError(
      'weir needs the text of weir.toml: add a "Text" rule to the wrangler config, or ?raw under Vite',
    );
  }
  if (app === undefined) return;
  if (typeof app !== "object" || app === null) {
    throw new TypeError("weir's second argument must be an object with handlers, such as { fetch } or a Hono app");
  }
  // Thrown at start-up, this makes Cloudflare refuse the deploy. A Weir on its own is checked by its build step.
  // The variable WEIR_CONFIG replaces the file.
  const problem = wasm.check_config(workers.env.WEIR_CONFIG || config, true);
  if (problem) throw new Error(`weir.toml: ${problem}`);
}

/**
 * The Worker's handlers.
 * @param {string} config The text of weir.toml.
 * @param {object} [app] The application's handlers. Its `fetch` stands in for the origin.
 */
export function weir(config, app) {
  checkArguments(config, app);
  Object.assign(current, { config, app });
  // Durable Objects and Workflows can start before any handler here has run.
  adopt(workers.env);

  const handlers = {};
  for (const name of app ? [...HANDLERS, ...Object.keys(app)] : []) {
    if (typeof app[name] !== "function") continue;
    handlers[name] = (event, env, ctx) => {
      adopt(env);
      return app[name](event, env, ctx);
    };
  }
  return {
    ...handlers,
    fetch(request, env, ctx) {
      adopt(env);
      return enter(wasm.on_fetch, [request], env, ctx);
    },
    scheduled(event, env, ctx) {
      adopt(env);
      if (app?.scheduled && event.cron !== (env.WEIR_CRON ?? EVERY_MINUTE)) return app.scheduled(event, env, ctx);
      return enter(wasm.on_scheduled, [], env, ctx);
    },
  };
}
