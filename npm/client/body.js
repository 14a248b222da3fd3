// A reply's body is text or bytes, as suits its transport.

/** @import { Reply } from "./types.ts" */

// A value that starts with a byte order mark comes back as it was stored.
const decoder = new TextDecoder("utf-8", { ignoreBOM: true, fatal: false });

/** @param {Reply} reply */
export function text({ body }) {
  return typeof body === "string" ? body : decoder.decode(body ?? undefined);
}

/** @param {Reply} reply */
export function json(reply) {
  return JSON.parse(text(reply));
}

/** @param {Reply} reply */
export function bytes({ body }) {
  return body instanceof Uint8Array ? body : new TextEncoder().encode(body ?? "");
}
