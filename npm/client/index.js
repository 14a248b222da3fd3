// weir/client: Weir from Node, Bun, Deno or another Worker.
import { createClient } from "./create.js";

/** @import { Client, ConnectOptions, Transport } from "./types.ts" */

export { WeirError } from "./error.js";

/**
 * @param {string | URL} url
 * @param {string} [key]
 * @returns {Transport}
 */
function overHttp(url, key) {
  if (!/^https?:\/\//i.test(String(url))) {
    throw new TypeError(`connect needs a service binding, or a url that starts with https:// or http://, not ${url}`);
  }
  const base = new URL("/_weir/v1", url).href;
  const access = key ? { authorization: `Bearer ${key.trim()}` } : undefined;
  return async (method, target, headers, body, signal) => {
    const response = await fetch(base + target, {
      method,
      headers: { ...access, ...headers },
      body: /** @type {BodyInit} */ (body),
      signal,
      // Following a redirect would turn a POST into a GET, which answers without charging.
      redirect: "manual",
    });
    const bytes = new Uint8Array(await response.arrayBuffer());
    return { status: response.status, headers: Object.fromEntries(response.headers), body: bytes };
  };
}

/**
 * @param {object} service
 * @returns {Transport}
 */
function overRpc(service) {
  if (!service) throw new TypeError("connect was given no service: is the binding in the wrangler config?");
  const entrypoint = /** @type {{ request: Transport }} */ (service);
  return async (method, target, headers, body) => entrypoint.request(method, target, headers, body);
}

/**
 * A client for a Weir that runs elsewhere.
 * @param {ConnectOptions} options
 * @returns {Client}
 */
export function connect({ retries = 2, timeout_ms = 30_000, ...to }) {
  const transport = "service" in to ? overRpc(to.service) : overHttp(to.url, to.key);
  return createClient({ transport, retries, timeout_ms });
}
