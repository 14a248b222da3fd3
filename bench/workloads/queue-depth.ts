import type { Weir } from "../../tests/worker/support/weir.ts";
import type { Measurement } from "../workload.ts";

const BATCH = 1000;
const CLAIMS = 300;

async function post(weir: Weir, path: string, body: unknown): Promise<{ jobs: unknown[] }> {
  const reply = await weir.api("POST", `/queues/${path}`, body);
  if (reply.status !== 200) throw new Error(`${path} answered ${reply.status}`);
  return reply.body;
}

export default {
  title: "A claim's median time, by the length of the queue",
  async measure({ start, quick }) {
    const lengths = { short: 1000, long: quick ? 100_000 : 1_000_000 };
    // A claim reads Redis alone, so a queue that fills without D1 gives the same figure sooner.
    const rules = Object.keys(lengths).map(
      (name) => `[queues.${name}]\ndurable = false\nlease = "1h"\nmax_jobs = 2000000\nmax_bytes = 2000000000`,
    );
    const weir = await start({ config: `[redis]\ntimeout = "10s"\n${rules.join("\n")}` });
    const jobs = Array.from({ length: BATCH }, (_, user) => ({ payload: { user } }));
    for (const [name, length] of Object.entries(lengths)) {
      for (let added = 0; added < length; added += BATCH) await post(weir, `${name}/jobs`, jobs);
      await post(weir, `${name}/jobs`, jobs.slice(0, CLAIMS));
    }

    const times = { short: [] as number[], long: [] as number[] };
    for (let claim = 0; claim < CLAIMS; claim++) {
      for (const [name, samples] of Object.entries(times)) {
        const started = performance.now();
        if ((await post(weir, `${name}/claim`, {})).jobs.length !== 1) throw new Error("a claim found no job");
        samples.push(performance.now() - started);
      }
    }
    const [short = 0, long = 0] = Object.values(times).map((samples) => samples.sort((a, b) => a - b)[CLAIMS / 2]);
    return { [`ms with ${lengths.short} jobs`]: short, [`ms with ${lengths.long} jobs`]: long, ratio: long / short };
  },
} satisfies Measurement;
