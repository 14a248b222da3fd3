// Calls that travel alone, so that they share no trip.
import { visitCall } from "../../npm/cli/replay/play.ts";
import { apiCall, type Simulation } from "../../npm/cli/replay/simulation.ts";
import type { Call, Step } from "../../npm/cli/replay/worker/protocol.ts";
import type { Visit } from "../../npm/lib/access-log.ts";
import { gatewayConfig, many } from "../inputs.ts";
import { type Bill, bill, REQUESTS_PER_ISOLATE, type Row, simulate } from "./row.ts";

const ROUNDS = 30;
const GAP_MS = 3000;
const QUEUE = "[queues.jobs]";

/** After one round that is not counted, which leaves Redis with the scripts. */
async function billRounds(
  simulation: Simulation,
  call: (round: number) => Call,
  { perIsolate = REQUESTS_PER_ISOLATE, status = 200 } = {},
): Promise<Bill> {
  await bill(simulation, [{ call: call(ROUNDS) }], 1, [status]);
  const step = (round: number): Step => ({
    call: call(round),
    time: simulation.now + (round + 1) * GAP_MS,
    freshIsolate: round % perIsolate === 0,
  });
  return bill(simulation, many(ROUNDS, step), ROUNDS, [status]);
}

function row(
  figure: string,
  target: number,
  contenders: { config: string; baseline?: string },
  measure: (simulation: Simulation) => Promise<Pick<Bill, "commands" | "byName">>,
): Row {
  return async (inputs) => {
    const { config, baseline } = contenders;
    const [weir, sdk] = await Promise.all([
      simulate({ config }, {}, measure),
      baseline && inputs.baseline ? simulate({ baseline }, {}, measure) : undefined,
    ]);
    return [{ figure, baseline: sdk?.commands, weir: weir.commands, target: String(target), commands: weir.byName }];
  };
}

export const add = row(
  "Commands for a lone counter add",
  2,
  { config: "[counters.views]", baseline: "counter" },
  (simulation) => billRounds(simulation, (round) => apiCall("POST", "/counters/views", { key: `key-${round % 7}` })),
);

const VALUES = { config: "[caches.values]", baseline: "values" };
const KEYS = many(100, (index) => `key-${index}`);

async function billReads(simulation: Simulation, read: (round: number) => Call): Promise<Bill> {
  const puts = KEYS.map((key) => ({ call: apiCall("PUT", `/caches/values?key=${key}`, "x".repeat(200)) }));
  await bill(simulation, puts, 1);
  return billRounds(simulation, read);
}

export const value = row("Commands for a value read", 1, VALUES, (simulation) =>
  billReads(simulation, (round) => apiCall("GET", `/caches/values?key=key-${round}`)),
);

export const values = row("Commands for a read of 100 values", 1, VALUES, (simulation) =>
  billReads(simulation, () => apiCall("POST", "/caches/values/get", { keys: KEYS })),
);

/** The one request that the limit allows is for page 0, which is then cached. */
function refusal(figure: string, pageOf: (round: number) => number): Row {
  return (inputs) => {
    const visit = (page: number) => visitCall({ ...(inputs.visits[0] as Visit), target: `/posts/${page}` });
    const config = gatewayConfig({ rate: 'limit = 1\nper = "1h"' });
    return row(figure, 2, { config }, async (simulation) => {
      await bill(simulation, [{ call: visit(0) }], 1);
      return billRounds(simulation, (round) => visit(pageOf(round)), { perIsolate: 1, status: 429 });
    })(inputs);
  };
}

export const refused: Row = async (inputs) => [
  ...(await refusal("Commands for a refused page on a fresh isolate", () => 0)(inputs)),
  ...(await refusal("The same, for a page that is not cached", (round) => round + 1)(inputs)),
];

/** An isolate serves six calls, which is two jobs' lives. */
async function billJob(simulation: Simulation, round = 0): Promise<Bill[]> {
  const post = (action: string, body: unknown, freshIsolate: boolean) => {
    const call = apiCall("POST", `/queues/jobs/${action}`, body);
    return bill(simulation, [{ call, freshIsolate, wantsBody: true, time: simulation.now + GAP_MS }], ROUNDS);
  };
  const enqueued = await post("jobs", { payload: { user: 7, subject: "Welcome" } }, round % 2 === 0);
  const claimed = await post("claim", {}, false);
  const [{ receipt }] = JSON.parse(claimed.outcomes[0]?.body ?? "").jobs;
  return [enqueued, claimed, await post("ack", { receipt }, false)];
}

export const job = row(
  "Commands for a lone job's whole life",
  15,
  { config: QUEUE, baseline: "queue" },
  async (simulation) => {
    await billJob(simulation);
    const total = { commands: 0, byName: {} as Record<string, number> };
    for (let round = 0; round < ROUNDS; round++) {
      for (const { commands, byName } of await billJob(simulation, round)) {
        total.commands += commands;
        for (const [name, calls] of Object.entries(byName)) total.byName[name] = (total.byName[name] ?? 0) + calls;
      }
    }
    return total;
  },
);

export const worker = row(
  "Commands for a worker that waits 30 s on an empty queue",
  4,
  { config: QUEUE },
  async (simulation) => {
    await billJob(simulation);
    const call = apiCall("POST", "/queues/jobs/claim", { wait_ms: 30_000 });
    return bill(simulation, [{ call, freshIsolate: true }], 1);
  },
);
