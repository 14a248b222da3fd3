// Turns a line of the table of calls into a method: it builds the request, retries it, and reads the reply.
import { json, text } from "./body.js";
import { isOutage, WeirError } from "./error.js";
import { backoff, sleep, unlessAborted } from "./wait.js";

/** @import { Call } from "./calls.js" */
/** @import { CallOptions, Reply, Transport } from "./types.ts" */

/**
 * @typedef {object} Connection
 * @property {Transport} transport
 * @property {number} retries
 * @property {number} [timeout_ms]
 */

/** @param {object} query */
function queryString(query) {
  const pairs = Object.entries(query).flatMap(([name, values]) =>
    [values]
      .flat()
      .filter((value) => value !== undefined && value !== null)
      .map((value) => `${name}=${encodeURIComponent(value.constructor === Object ? JSON.stringify(value) : value)}`),
  );
  return pairs.length > 0 ? `?${pairs.join("&")}` : "";
}

/** @param {Reply} reply */
function isJson({ headers }) {
  return /^application\/(problem\+)?json/.test(headers["content-type"] ?? "");
}

/**
 * @param {string} label
 * @param {Reply} reply
 */
function errorFrom(label, reply) {
  const { detail = text(reply).slice(0, 200), field } = isJson(reply) ? json(reply) : {};
  return new WeirError(`${label} got ${reply.status}: ${detail}`, { status: reply.status, field: field ?? undefined });
}

/**
 * @param {Call} call
 * @param {Connection} connection
 * @returns {(...parts: any[]) => Promise<unknown>}
 */
export function createMethod(call, { transport, retries, timeout_ms }) {
  const [method = "", template = ""] = call.route.split(" ");
  const [start = "", end] = template.split("{name}");
  const { repeat = method === "GET", read = json, refusals } = call;
  /** @type {NonNullable<Call["send"]>} */
  const send =
    call.send ??
    (method === "GET" || method === "DELETE" ? (query) => ({ query }) : (input) => ({ body: JSON.stringify(input) }));

  /** @type {NonNullable<Call["read"]>} */
  function readSuccess(reply, input) {
    try {
      return read(reply, input);
    } catch (cause) {
      if (!(cause instanceof SyntaxError)) throw cause;
      const message = `${call.route} got a reply that is not JSON: ${text(reply).slice(0, 200)}`;
      throw new WeirError(message, { status: reply.status, cause });
    }
  }

  /** @type {(name: string, input?: any, options?: CallOptions) => Promise<unknown>} */
  async function run(name, input = {}, { signal, idempotency_key } = {}) {
    let { query, headers, body } = send(input);
    const path = end === undefined ? start : start + encodeURIComponent(name) + end;
    const target = query ? path + queryString(query) : path;
    const key =
      idempotency_key ?? (repeat === "with-key" && retries > 0 ? `weir-retry-${crypto.randomUUID()}` : undefined);
    // A header carries ASCII only.
    if (key !== undefined) headers = { ...headers, "idempotency-key": key.replace(/[^ -~]/gu, encodeURIComponent) };
    const allowedRetries = (typeof repeat === "function" ? repeat(input) : repeat) ? retries : 0;

    for (let failures = 0; ; failures++) {
      signal?.throwIfAborted();
      const timeout = timeout_ms && AbortSignal.timeout(timeout_ms + (input.wait_ms ?? 0));
      const stop = timeout && signal ? AbortSignal.any([timeout, signal]) : timeout || signal;
      let reply;
      let error;
      try {
        const sent = transport(method, target, headers, body, stop);
        reply = await (stop ? unlessAborted(sent, stop) : sent);
      } catch (cause) {
        signal?.throwIfAborted();
        error =
          cause instanceof WeirError ? cause : new WeirError(`${method} ${path} got no reply: ${cause}`, { cause });
      }
      if (reply) {
        if (reply.status < 300) return readSuccess(reply, input);
        const refusal = isJson(reply) ? refusals?.[reply.status]?.(reply, input) : undefined;
        if (refusal) return refusal;
        error = errorFrom(`${method} ${path}`, reply);
      }
      if (failures >= allowedRetries || !isOutage(error)) throw error;
      await sleep(backoff(failures + 1, 2000), signal);
    }
  }

  return end === undefined ? (input, options) => run("", input, options) : run;
}
