// Moves totals that were counted under another spelling of a page's key to the spelling that the gateway counts.
import { hash } from "node:crypto";
import type { AdminApi } from "../../lib/admin.ts";
import { Failure } from "../../lib/failure.ts";

/** An add dated before any series that is kept changes only the total, so it makes no spike in a ranking. */
const LONG_AGO = "2000-01-01T00:00:00Z";

/** A run of escapes other than those of "%" and "/", which would change the path's meaning if they were decoded. */
const ESCAPES = /(%(?!25|2f)[\da-f]{2})+/gi;

/** Escapes that are not UTF-8 stay, so that two pages do not become one. */
function decode(escapes: string): string {
  try {
    return decodeURIComponent(escapes);
  } catch {
    return escapes.toUpperCase();
  }
}

/** Percent-decoded, in NFC, and with no trailing slash. */
export function pageKey(key: string, lowerCase = false): string {
  const decoded = key
    .replace(ESCAPES, decode)
    .replaceAll("%2f", "%2F")
    .replace(/(?<=.)\/+$/s, "");
  return (lowerCase ? decoded.toLowerCase() : decoded).normalize("NFC");
}

/**
 * Adds to the new key, so views that arrive there meanwhile are kept. If this is cut short and run again within a
 * day, the idempotency key stops a second add.
 */
export async function moveTotal(api: AdminApi, counterPath: string, from: string, to: string): Promise<void> {
  const oldKey = `${counterPath}?${new URLSearchParams({ key: from })}`;
  const { values, degraded } = await api.call<{ values: Record<string, number>; degraded: boolean }>("GET", oldKey);
  const by = values[from];
  if (degraded || by === undefined) throw new Failure(`Weir could not read the whole total of ${JSON.stringify(from)}`);
  const headers = { "idempotency-key": `merge-${hash("sha256", from)}` };
  if (by !== 0) await api.call("POST", counterPath, { key: to, by, at: LONG_AGO }, headers);
  await api.call("DELETE", oldKey);
}
