// How long a visitor waits. This alone runs on the real clock, with real isolates and Miniflare's Cache API.
import assert from "node:assert/strict";
import { once } from "node:events";
import { get } from "node:http";
import type { Visit } from "../../npm/lib/access-log.ts";
import { localBindings } from "../../npm/local/bindings.ts";
import { Front } from "../../npm/local/front/index.ts";
import { readBody } from "../../npm/local/http.ts";
import { bundleWeir, type Module, Workerd } from "../../npm/local/workerd.ts";
import { startOrigin, withOrigin } from "../../tests/worker/support/origin.ts";
import { bundleBaseline, DIRECT_FETCH, LOOPBACK } from "../run.ts";
import { type Contender, type Inputs, REDIS_DELAY_MS, REQUESTS_PER_ISOLATE, type Row } from "./row.ts";
import { EXACT, htmlPage, RELAXED, untilTwoThirdsHit } from "./traffic.ts";

const PAGE = htmlPage(0);

async function timeVisit(url: string, { target, ip, agent }: Visit): Promise<number> {
  const began = performance.now();
  // Each isolate has its own port, so they share pages only if the host is set, which fetch does not allow.
  const headers = { host: "site.example", "cf-connecting-ip": ip, "user-agent": agent };
  const [response] = await once(get(url + target, { headers }), "response");
  await readBody(response);
  assert.equal(response.statusCode, 200);
  return performance.now() - began;
}

/** Times a stretch from the middle of the log, after another isolate has served those of its pages that came before. */
async function medianWait(contender: Contender, inputs: Inputs): Promise<number> {
  const log = untilTwoThirdsHit(inputs.visits);
  const middle = Math.floor(log.length / 2);
  const timed = log.slice(middle, middle + (inputs.quick ? 10 : 40) * REQUESTS_PER_ISOLATE);
  const earlier = new Map(log.slice(0, middle).map((visit) => [visit.target, visit]));
  const isolateOf = (index: number) => `isolate-${Math.floor(index / REQUESTS_PER_ISOLATE)}`;

  const redis = await Front.start();
  const origin = await startOrigin(() => ({ headers: { "content-type": "text/html" }, body: PAGE }));
  const modules: Module[] = await ("config" in contender
    ? bundleWeir(withOrigin(contender.config, origin), DIRECT_FETCH)
    : bundleBaseline(contender.baseline));
  const bindings = { ...localBindings(redis), ORIGIN_URL: origin.url };
  const names = ["earlier", ...new Set(timed.map((_, index) => isolateOf(index)))];
  const workerd = await Workerd.start({
    workers: names.map((name) => ({ name, modules, bindings, services: { LOOPBACK } })),
  });
  try {
    await workerd.migrate();
    for (const target of new Set(timed.map((visit) => visit.target))) {
      const visit = earlier.get(target);
      if (visit) await timeVisit(workerd.url("earlier"), visit);
    }
    redis.fail("slow", { ms: REDIS_DELAY_MS });
    const waits: number[] = [];
    for (const [index, visit] of timed.entries()) waits.push(await timeVisit(workerd.url(isolateOf(index)), visit));
    // URLs that differ only in campaign parameters are one page to Weir.
    assert.ok(origin.requests.length <= new Set(timed.map(({ target }) => target)).size, "a page missed twice");
    return waits.sort((a, b) => a - b)[Math.floor(waits.length / 2)] ?? 0;
  } finally {
    await workerd.stop();
    await Promise.all([origin.stop(), redis.stop()]);
  }
}

export const wait: Row = async (inputs) => [
  {
    figure: "Median wait, ms",
    baseline: inputs.baseline ? await medianWait({ baseline: "gateway" }, inputs) : undefined,
    weir: await medianWait({ config: EXACT }, inputs),
    target: "22",
  },
];

export const relaxedWait: Row = async (inputs) => [
  {
    figure: 'Median wait with `exact = false` and `memory = "30s"`, ms',
    weir: await medianWait({ config: RELAXED }, inputs),
    target: "8",
  },
];
