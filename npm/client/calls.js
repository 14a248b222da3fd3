// Every call of the API, by its method's name. To add one, add its line here: its types come from openapi.json.
import { bytes, json, text } from "./body.js";
import { limitHeaders } from "./headers.js";

/** @import { Reply } from "./types.ts" */

/**
 * @typedef {object} Call
 * @property {string} route The HTTP method, and the path below /_weir/v1.
 * @property {boolean | "with-key" | ((input: any) => boolean)} [repeat] Whether the call may be sent again when its
 *   outcome is unknown. By default only a GET may. "with-key" takes an Idempotency-Key to make it so.
 * @property {(input: any) => { query?: object, headers?: Record<string, string>, body?: string | Uint8Array }} [send]
 *   By default the input is the query of a GET or DELETE, and the JSON body of anything else.
 * @property {(reply: Reply, input: any) => unknown} [read] The result of a 2xx. By default, its JSON.
 * @property {Record<number, (reply: Reply, input: any) => unknown>} [refusals] The results of other
 *   statuses. Any other status is an error, and so is one whose function gives undefined.
 */

/** @param {any} decision */
function withHeaders(decision) {
  decision.headers = limitHeaders([decision]);
  return decision;
}

/** @param {Reply} reply */
const decision = (reply) => withHeaders(json(reply));

/** @param {Reply} reply */
function decisions(reply) {
  const all = json(reply);
  return { ...all, results: all.results.map(withHeaders), headers: limitHeaders(all.results) };
}

/** @type {(reply: Reply, input: { type?: "text" | "json" | "bytes" }) => object} */
function cachedValue(reply, { type = "text" }) {
  const { "weir-lease": lease, "weir-stale": stale, "weir-degraded": degraded } = reply.headers;
  const value = reply.status === 200 ? { found: true, value: { text, json, bytes }[type](reply) } : { found: false };
  return { ...value, stale: !!stale, degraded: !!degraded, ...(lease && { lease }) };
}

/** @type {Call["refusals"]} */
const missing = {
  // A cache that is not in the config is a 404 too, and that is an error.
  404: (reply, input) => (json(reply).field === "key" ? cachedValue(reply, input) : undefined),
};

/** @type {Call["refusals"]} */
const superseded = { 409: () => ({ outcome: "superseded" }) };

/** @type {Record<string, Call>} */
export const CALLS = {
  limit: { route: "POST /limits/{name}", read: decision, refusals: { 429: decision } },
  checkLimits: { route: "POST /limits", read: decisions, refusals: { 429: decisions } },
  peekLimit: { route: "GET /limits/{name}", read: decision },
  resetLimit: { route: "DELETE /limits/{name}", repeat: true, read: decision },
  refundLimit: { route: "POST /limits/{name}/refund", read: decision },
  assignPlan: { route: "PUT /limits/{name}/plan", repeat: true },
  getPlan: { route: "GET /limits/{name}/plan" },
  removePlan: { route: "DELETE /limits/{name}/plan", repeat: true },
  listPlans: { route: "GET /limits/{name}/plans" },
  listRefused: { route: "GET /limits/{name}/refused" },
  settleReservation: { route: "POST /reservations/settle", repeat: true, read: decisions },
  addBan: { route: "PUT /bans", repeat: true },
  listBans: { route: "GET /bans" },
  removeBan: { route: "DELETE /bans", repeat: true },

  addToCounter: { route: "POST /counters/{name}", repeat: "with-key" },
  getTotals: { route: "GET /counters/{name}" },
  setTotals: { route: "PUT /counters/{name}" },
  eraseKey: { route: "DELETE /counters/{name}" },
  listKeys: { route: "GET /counters/{name}/keys" },
  getTop: { route: "GET /counters/{name}/top" },
  getSeries: { route: "GET /counters/{name}/series" },
  getUniques: { route: "GET /counters/{name}/uniques" },
  getBadge: { route: "GET /counters/{name}/badge.svg", read: text },
  sendBeacon: { route: "POST /counters/{name}/beacon", send: (query) => ({ query }), read: () => undefined },
  getRanking: { route: "GET /rankings/{name}" },
  getSnapshot: {
    route: "GET /snapshots/{name}",
    read: ({ body, headers }) => new Response(/** @type {BodyInit} */ (body), { headers }),
  },

  getValue: {
    route: "GET /caches/{name}",
    send: ({ type: _, ...query }) => ({ query }),
    read: cachedValue,
    refusals: missing,
  },
  putValue: {
    route: "PUT /caches/{name}",
    // A repeat of a write with `if_absent` would find its own value, and report that it stored nothing.
    repeat: ({ if_absent }) => !if_absent,
    send: ({ value, lease, ...query }) => {
      if (typeof value === "string" || value instanceof Uint8Array) {
        return { query, body: value, headers: lease && { "weir-lease": lease } };
      }
      throw new TypeError("putValue: value must be a string or a Uint8Array");
    },
    refusals: { 409: () => ({ stored: false }) },
  },
  getValues: { route: "POST /caches/{name}/get", repeat: true },
  setValues: {
    route: "POST /caches/{name}/set",
    repeat: (/** @type {{ entries: { if_absent?: boolean }[] }} */ { entries }) =>
      !entries.some((each) => each.if_absent),
  },
  touchValue: { route: "POST /caches/{name}/touch", repeat: true },
  incrementValue: { route: "POST /caches/{name}/increment" },
  purge: { route: "POST /caches/{name}/purge", repeat: true },

  acquireLock: {
    route: "POST /locks",
    // Every try names the same owner, so a repeat finds the lock already its own.
    repeat: true,
    send: (input) => ({ body: JSON.stringify({ ...input, owner: input.owner ?? crypto.randomUUID() }) }),
    read: (reply) => ({ acquired: true, ...json(reply) }),
    refusals: { 409: ({ headers }) => ({ acquired: false, retry_after_ms: Number(headers["retry-after"]) * 1000 }) },
  },
  renewLock: {
    route: "POST /locks/renew",
    repeat: true,
    read: (reply) => ({ renewed: true, ...json(reply) }),
    refusals: { 409: () => ({ renewed: false }) },
  },
  releaseLock: { route: "POST /locks/release", repeat: true, refusals: { 409: () => ({ released: false }) } },
  getLock: { route: "GET /locks" },

  enqueue: { route: "POST /queues/{name}/jobs", repeat: "with-key" },
  claimJobs: { route: "POST /queues/{name}/claim" },
  ackJobs: { route: "POST /queues/{name}/ack", repeat: true, refusals: superseded },
  retryJobs: { route: "POST /queues/{name}/retry", repeat: true, refusals: superseded },
  extendJobs: { route: "POST /queues/{name}/extend", repeat: true, refusals: superseded },
  getDepths: { route: "GET /queues/{name}" },
  listDeadLetters: { route: "GET /queues/{name}/dead" },
  deleteDeadLetters: { route: "DELETE /queues/{name}/dead" },
  redrive: { route: "POST /queues/{name}/redrive" },
  publish: { route: "POST /topics/{name}", repeat: "with-key" },
  readEvents: { route: "GET /topics/{name}" },

  runCron: { route: "POST /cron", send: () => ({}), refusals: { 500: (reply) => json(reply).jobs && json(reply) } },
  getStatus: { route: "GET /status" },
  getMetrics: { route: "GET /metrics", read: text },
  getHistory: { route: "GET /metrics/history" },
  getHealth: { route: "GET /health" },
  getOpenApi: { route: "GET /openapi.json" },
};
