// Memory and Redis keys must not grow with the traffic served.
import { ISOLATES, wasmBytes } from "../../tests/worker/support/faults.ts";
import type { Run } from "./run.ts";

export interface Level {
  second: number;
  /** Of the largest isolate, or 0 if isolates are too short-lived to measure. */
  wasmMegabytes: number;
  /** Without the receipts. */
  redisKeys: number;
  /** Keys that let a resent publish be recognised. They live ten minutes, or a day after an outage. */
  receipts: number;
}

const MAX_WASM_MEGABYTES = { usual: 32, withLargeBodies: 64 };
/** Until the shortest-lived keys have begun to expire, their number is bound to rise. */
const SETTLED_AFTER_SECONDS = 400;
const MAX_GROWTH = 1.25;
/** Only state that still has work in it may stay for ever. */
const PERMANENT_KEY = /^weir:(counters(:order|:log|:marks)?|queue:\w+:[a-z]+|topic:\w+(:state)?)$/;
/** If the reply to its first line is lost, it has no expiry until its next fold, which also bounds its size. */
const WRITE_LOG = /^weir:cache-budget:.*:write_log$/;
const RECEIPT = /^weir:topic:\w+:request:/;
const MAX_RECEIPT_LIFE_MS = 24 * 3_600_000;

export async function measure({ weir }: Run, second: number, withMemory: boolean): Promise<Level> {
  const bytes = withMemory ? await Promise.all(ISOLATES.map((isolate) => wasmBytes(weir, isolate))) : [0];
  const keys = (await weir.redis.call("KEYS", "*")) as string[];
  const receipts = keys.filter((key) => RECEIPT.test(key)).length;
  return { second, wasmMegabytes: Math.max(...bytes) / 2 ** 20, redisKeys: keys.length - receipts, receipts };
}

export async function checkLevels(run: Run, levels: Level[], largeBodies = false): Promise<void> {
  const [earlier, last] = [levels[Math.floor((levels.length - 1) * 0.8)], levels.at(-1)];
  if (!earlier || !last) return;
  const most = largeBodies ? MAX_WASM_MEGABYTES.withLargeBodies : MAX_WASM_MEGABYTES.usual;
  // An isolate that was killed took its peak with it, so every reading counts.
  for (const level of levels.filter(({ wasmMegabytes }) => wasmMegabytes > 0)) {
    run.check("memory stays bounded", level.wasmMegabytes <= most, level);
  }
  if (earlier.second >= SETTLED_AFTER_SECONDS) {
    run.check("memory stays level", last.wasmMegabytes <= earlier.wasmMegabytes * MAX_GROWTH, [earlier, last]);
    run.check("the key count stays level", last.redisKeys <= earlier.redisKeys * MAX_GROWTH, [earlier, last]);
  }
  const keys = (await run.weir.redis.call("KEYS", "*")) as string[];
  const checkExpiry = async (key: string) => {
    const life = Number(await run.weir.redis.call("PTTL", key));
    const isBounded = life !== -1 && (!RECEIPT.test(key) || life <= MAX_RECEIPT_LIFE_MS);
    run.check("keys expire", isBounded || PERMANENT_KEY.test(key) || WRITE_LOG.test(key), { key, life });
  };
  await Promise.all(keys.map(checkExpiry));
}
