// weir/hono: a rate limit as Hono middleware.

/** @import { Context, MiddlewareHandler } from "hono" */
/** @import { Client, Decision, Name, Rule } from "./client/types.ts" */

/**
 * @typedef {object} RateLimitOptions
 * @property {(c: Context) => string | undefined | Promise<string | undefined>} [key] Who is calling. The client's
 *   address stands in when there is no such function, or it gives nothing.
 * @property {number | ((c: Context) => number | Promise<number>)} [cost] 1 by default.
 * @property {(c: Context) => string | undefined | Promise<string | undefined>} [plan]
 * @property {(c: Context, decision: Decision) => Response | Promise<Response>} [refuse] Replaces the 429's problem.
 * @property {Client} [weir] `c.env.WEIR` by default.
 */

/** @param {Context} c */
function address(c) {
  const found = c.req.header("cf-connecting-ip");
  if (!found) throw new Error("rateLimit needs a key: this request has no CF-Connecting-IP header");
  return found;
}

/** @type {NonNullable<RateLimitOptions["refuse"]>} */
function problem(c, { name }) {
  const body = {
    type: "about:blank",
    title: "Too Many Requests",
    status: 429,
    detail: `the limit "${name}" is used up`,
  };
  return c.json(body, 429, { "content-type": "application/problem+json" });
}

/**
 * Answers 429 past a limit from weir.toml, and gives every response the limit's headers.
 * @overload
 * @param {Name<"limits">} name
 * @param {RateLimitOptions} [options]
 * @returns {MiddlewareHandler}
 */
/**
 * The same, for a limit that is given here.
 * @overload
 * @param {string} name
 * @param {RateLimitOptions & Rule} options
 * @returns {MiddlewareHandler}
 */
/**
 * @param {string} name
 * @param {RateLimitOptions & Partial<Rule>} [options]
 * @returns {MiddlewareHandler}
 */
export function rateLimit(name, { key, cost, plan, refuse = problem, weir, ...settings } = {}) {
  const rule = Object.keys(settings).length > 0 ? /** @type {Rule} */ (settings) : undefined;
  return async (c, next) => {
    /** @type {Client | undefined} */
    const client = weir ?? c.env?.WEIR;
    if (!client) throw new Error("rateLimit found no env.WEIR: export weir(config, app), or pass the weir option");
    const decision = await client.limit(name, {
      key: (await key?.(c)) || address(c),
      cost: typeof cost === "function" ? await cost(c) : cost,
      plan: await plan?.(c),
      rule,
    });
    if (decision.allowed) await next();
    else c.res = await refuse(c, decision);
    // The RateLimit headers are lists, so that each limit on a path can add its own item.
    for (const [header, value] of Object.entries(decision.headers)) {
      c.header(header, value, { append: header !== "retry-after" });
    }
  };
}
