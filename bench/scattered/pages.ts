// What a page costs in Redis, and whether Weir's metrics know it.
import { gzipSync } from "node:zlib";
import { replay, visitCall } from "../../npm/cli/replay/play.ts";
import { futureShift } from "../../npm/cli/replay/simulation.ts";
import type { Outcome, Step } from "../../npm/cli/replay/worker/protocol.ts";
import type { Visit } from "../../npm/lib/access-log.ts";
import {
  type Bill,
  bill,
  type Contender,
  type Inputs,
  type Line,
  REQUESTS_PER_ISOLATE,
  type Row,
  START,
  simulate,
} from "./row.ts";
import { EXACT, htmlPage, MOST_VISITS, RELAXED, untilTwoThirdsHit } from "./traffic.ts";

const REQUESTS_PER_CRON = 20;
const PAGES = Array.from({ length: 8 }, (_, seed) => htmlPage(seed));

/** With no `gapMs`, each request follows the last one's response at once. */
function scatter(visits: Visit[], gapMs?: number, perIsolate = REQUESTS_PER_ISOLATE): Step[] {
  return visits.flatMap((visit, index): Step[] => [
    { call: visitCall(visit), freshIsolate: index % perIsolate === 0, time: gapMs && START + index * gapMs },
    ...((index + 1) % REQUESTS_PER_CRON === 0 ? [{ call: "cron" as const }] : []),
  ]);
}

function billPages(contender: Contender, visits: Visit[], gapMs?: number): Promise<Bill> {
  return simulate(contender, { pages: PAGES }, (simulation) => bill(simulation, scatter(visits, gapMs), visits.length));
}

const countHits = (outcomes: Outcome[]) =>
  outcomes.filter(({ cacheStatus = "" }) => /;\s*hit\b/.test(cacheStatus)).length;

export const page: Row = async (inputs) => {
  const visits = untilTwoThirdsHit(inputs.visits);
  const [weir, baseline] = await Promise.all([
    billPages({ config: EXACT }, visits),
    inputs.baseline ? billPages({ baseline: "gateway" }, visits) : undefined,
  ]);
  const both = (read: (bill: Bill) => number) => ({ weir: read(weir), baseline: baseline && read(baseline) });
  return [
    { figure: "Billed commands a page", ...both(({ commands }) => commands), target: "5", commands: weir.byName },
    { figure: "Trips to Redis a page", ...both(({ trips }) => trips) },
    { figure: "KB to and from Redis a page", ...both(({ bytes }) => bytes / 1024), target: "7" },
    {
      figure: `Hits in these ${visits.length} requests, %`,
      ...both(({ originRequests }) => 100 - (100 * originRequests) / visits.length),
    },
    { figure: "KB of a 30 KB page after gzip", weir: gzipSync(PAGES[0] ?? "").length / 1024 },
  ];
};

function variant(label: string, config: string, gapMs?: number): Row {
  return async ({ visits }) => {
    const { commands, bytes, byName } = await billPages({ config }, untilTwoThirdsHit(visits), gapMs);
    return [
      { figure: `Commands a page, ${label}`, weir: commands, commands: byName },
      { figure: `KB a page, ${label}`, weir: bytes / 1024 },
    ];
  };
}

export const spaced = variant("with requests 3 s apart", EXACT, 3000);
export const relaxed = variant('with `exact = false` and `memory = "30s"`', RELAXED);

export const replayed: Row = (inputs) => {
  const visits = untilTwoThirdsHit(inputs.visits);
  const first = visits[0]?.time ?? 0;
  return simulate({ config: EXACT }, { start: first + futureShift(first), redisDelayMs: 0 }, async (simulation) => {
    const began = performance.now();
    const { commands } = await replay(simulation, visits, { requestsPerIsolate: REQUESTS_PER_ISOLATE });
    const seconds = (performance.now() - began) / 1000;
    return [
      { figure: "Commands a page, as `weir replay` counts them", weir: commands / visits.length },
      { figure: "Lines a second in that replay", weir: visits.length / seconds, target: "1,000" },
    ];
  });
};

function accuracy({ visits: log, quick }: Inputs, perIsolate: number): Promise<Line[]> {
  const count = quick ? 1000 : MOST_VISITS;
  const visits = Array.from({ length: count }, (_, index) => log[index % log.length] as Visit);
  return simulate({ config: EXACT }, {}, async (simulation) => {
    const { outcomes, originRequests } = await bill(simulation, scatter(visits, undefined, perIsolate), 1);
    await simulation.play([{ call: "cron", time: simulation.now + 60_000 }]);
    const { commands } = await simulation.redis.usage();
    const text = await simulation.api("GET", "/metrics");
    const truth = {
      limit_allowed: count,
      cache_hit: countHits(outcomes),
      cache_miss: originRequests,
      redis_commands: commands,
    };
    return Object.entries(truth).map(([name, actual]) => ({
      figure: `Metrics after ${count} requests, ${perIsolate} to an isolate: \`${name}\`, % of the truth`,
      weir: (100 * Number(new RegExp(`^weir_${name}_total\\S* (\\S+)`, "m").exec(text)?.[1] ?? 0)) / actual,
      target: "90 to 110",
    }));
  });
}

export const metrics: Row = (inputs) => accuracy(inputs, REQUESTS_PER_ISOLATE);
export const loneMetrics: Row = (inputs) => accuracy(inputs, 1);
