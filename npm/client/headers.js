// A decision's headers, in the form that the gateway sends: the IETF's RateLimit drafts 8 to 11.

/** @typedef {Omit<import("./types.ts").Decision, "headers">} Decision */

/**
 * Rounded up: a client told to wait 1 s for a 1.2 s delay would be refused again.
 * @param {number} ms
 */
const seconds = (ms) => Math.ceil(ms / 1000);

/** @param {Decision} decision */
function policy({ name, limit, window_ms }) {
  return `"${name}";q=${limit};${window_ms === null ? 'qu="concurrent-requests"' : `w=${seconds(window_ms)}`}`;
}

/** @param {Decision} decision */
function standing({ name, allowed, remaining, reset_ms, retry_after_ms }) {
  const waitMs = allowed ? reset_ms : retry_after_ms;
  return `"${name}";r=${remaining}${waitMs === null ? "" : `;t=${seconds(waitMs)}`}`;
}

/**
 * @param {Decision[]} decisions
 * @returns {import("./types.ts").LimitHeaders}
 */
export function limitHeaders(decisions) {
  /** @type {Record<string, string>} */
  const headers = {};
  if (decisions.length > 0) headers["ratelimit-policy"] = decisions.map(policy).join(", ");
  const known = decisions.filter(({ remaining }) => remaining !== null);
  if (known.length > 0) headers.ratelimit = known.map(standing).join(", ");
  // A refusal with no wait will never pass, so no time is worth naming.
  const waits = decisions.filter(({ allowed }) => !allowed).map(({ retry_after_ms }) => retry_after_ms ?? Infinity);
  const longest = Math.max(...waits);
  if (Number.isFinite(longest)) headers["retry-after"] = String(seconds(longest));
  return headers;
}
