// Turns a log into the steps of a simulation, and tallies what came of them.
import type { Visit } from "../../lib/access-log.ts";
import { futureShift, type Played, type Simulation } from "./simulation.ts";
import type { Call, Outcome, Step } from "./worker/protocol.ts";

export const MINUTE_MS = 60_000;
const BATCH = 2000;
const DEFAULT_HOST = "replay.example";
/** A cache's default `max_bytes`. */
const LARGEST_STORED_PAGE = 2 ** 20;

export interface ReplayOptions {
  requestsPerIsolate: number;
  onProgress?(done: number): void;
}

/** What Redis and D1 were asked to do. */
export type Use = Pick<Played, "commands" | "bytes" | "rowsRead" | "rowsWritten">;

export interface Tally extends Use {
  allowed: number;
  refused: number;
  degraded: number;
  failed: number;
  cacheLookups: number;
  cacheHits: number;
  originRequests: number;
  cronRuns: number;
}

export function visitCall({ method, host, target, ip, agent }: Visit): Call {
  const headers = { "cf-connecting-ip": ip, ...(agent && { "user-agent": agent }) };
  return { method, url: `https://${host || DEFAULT_HOST}${target}`, headers };
}

function record(tally: Tally, visit: Visit, { status, fromOrigin, degraded, cacheStatus = "" }: Outcome): void {
  if (!fromOrigin && (status === 429 || status === 403)) tally.refused += 1;
  else if (!fromOrigin && status >= 500) tally.failed += 1;
  else tally.allowed += 1;
  if (degraded) tally.degraded += 1;
  if (cacheStatus) tally.cacheLookups += 1;
  if (/;\s*hit\b/.test(cacheStatus)) tally.cacheHits += 1;
  // The simulated origin's pages are nearly empty, so a stored page is charged at the size that the log gives.
  if (/;\s*stored\b/.test(cacheStatus) && visit.bytes <= LARGEST_STORED_PAGE) tally.bytes += visit.bytes;
}

/**
 * Plays visits in order on their own clock, moved by the first one's `futureShift`. Cron runs at the end of each
 * minute that had a request. The other minutes' runs would be most of the work in a quiet log, so they are left out.
 */
export async function replay(simulation: Simulation, visits: Visit[], options: ReplayOptions): Promise<Tally> {
  const shift = futureShift(visits[0]?.time ?? 0);
  const tally: Tally = {
    ...{ allowed: 0, refused: 0, degraded: 0, failed: 0, cacheLookups: 0, cacheHits: 0, originRequests: 0 },
    ...{ cronRuns: 0, commands: 0, bytes: 0, rowsRead: 0, rowsWritten: 0 },
  };
  const stepsOf = (visit: Visit, index: number): Step[] => {
    const freshIsolate = index % options.requestsPerIsolate === 0;
    const request = { call: visitCall(visit), time: visit.time + shift, originStatus: visit.status, freshIsolate };
    const minuteEnd = (Math.floor(visit.time / MINUTE_MS) + 1) * MINUTE_MS;
    const endsMinute = (visits[index + 1]?.time ?? minuteEnd) >= minuteEnd;
    return endsMinute ? [request, { call: "cron", time: minuteEnd + shift }] : [request];
  };

  for (let first = 0; first < visits.length; first += BATCH) {
    options.onProgress?.(first);
    const batch = visits.slice(first, first + BATCH);
    const steps = batch.flatMap((visit, index) => stepsOf(visit, first + index));
    const played = await simulation.play(steps);
    const responses = played.outcomes.filter((_, index) => steps[index]?.call !== "cron");
    for (const [index, visit] of batch.entries()) record(tally, visit, responses[index] as Outcome);
    tally.cronRuns += steps.length - batch.length;
    for (const name of ["originRequests", "commands", "bytes", "rowsRead", "rowsWritten"] as const) {
      tally[name] += played[name];
    }
  }
  options.onProgress?.(visits.length);
  return tally;
}
