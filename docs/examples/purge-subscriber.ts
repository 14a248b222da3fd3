// An application server that keeps values of one Weir cache in its own memory, and drops them on a purge.
// Set WEIR_URL and WEIR_API_KEY.
import { connect } from "weir/client";

const weir = connect({ url: process.env.WEIR_URL ?? "", key: process.env.WEIR_API_KEY });

interface Purge {
  cache: string;
  keys?: string[];
  paths?: string[];
  tags?: string[];
  all?: boolean;
}

/** Where to start. Ask before filling the memory. */
export async function startingPoint(): Promise<string> {
  return (await weir.readEvents("purges", { after: "latest" })).next;
}

/** Follows the purges after `after` until `signal` aborts. Store the result with whatever outlives a restart. */
export async function dropPurged(
  cache: string,
  memory: Map<string, unknown>,
  after: string,
  signal: AbortSignal,
): Promise<string> {
  let place = after;
  for await (const { id, missed, payload: purge } of weir.follow<Purge>("purges", { after, signal })) {
    place = id;
    if (missed) memory.clear();
    if (purge?.cache !== cache) continue;
    // This memory knows its entries by key alone, so any wider purge empties it.
    if (purge.all || purge.tags?.length || purge.paths?.length) memory.clear();
    for (const key of purge.keys ?? []) memory.delete(key);
  }
  return place;
}
