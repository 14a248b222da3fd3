import { hash } from "node:crypto";
import { statSync } from "node:fs";
import { Failure } from "../../lib/failure.ts";
import { count } from "../../lib/progress.ts";
import { readTotals } from "./read.ts";

const MOST_KEYS = 10_000_000;

const fingerprint = (key: string): bigint => hash("sha1", key, "buffer").readBigUInt64BE();

/** Two keys can share a fingerprint, so the keys themselves decide. */
async function refuseRepeat(path: string, suspect: bigint): Promise<void> {
  const lines = new Map<string, number>();
  for await (const { key, line } of readTotals(path)) {
    if (fingerprint(key) !== suspect) continue;
    const first = lines.get(key);
    if (first)
      throw new Failure(`${path}:${line}: the key ${JSON.stringify(key)} is also on line ${first}: keep one total`);
    lines.set(key, line);
  }
}

/** Reads the whole file before anything is changed, and counts its keys. It keeps 8 bytes for each. */
export async function checkTotals(path: string, onProgress: (keys: number) => void): Promise<number> {
  if (!statSync(path).isFile()) throw new Failure(`${path} is not a file, and an import reads its input twice`);
  // The system gives memory only to the part that is written.
  const fingerprints = new BigUint64Array(MOST_KEYS);
  let keys = 0;
  for await (const { key } of readTotals(path)) {
    if (keys === MOST_KEYS) throw new Failure(`${path} has over ${count(MOST_KEYS)} keys: split it`);
    fingerprints[keys++] = fingerprint(key);
    if (keys % 10_000 === 0) onProgress(keys);
  }
  const sorted = fingerprints.subarray(0, keys).sort();
  for (const [index, suspect] of sorted.entries()) {
    if (suspect === sorted[index + 1]) await refuseRepeat(path, suspect);
  }
  return keys;
}
