import { localBindings } from "../../npm/local/bindings.ts";
import type { Front } from "../../npm/local/front/index.ts";
import { bundle, Workerd } from "../../npm/local/workerd.ts";
import type { Figures, Measurement } from "../workload.ts";

/** Enqueues, claims and acknowledges `size` jobs. */
async function live(queueUrl: string, key: string, size: number): Promise<void> {
  const post = async (action: string, body: unknown) => {
    const request = { method: "POST", headers: { authorization: `Bearer ${key}` }, body: JSON.stringify(body) };
    const response = await fetch(`${queueUrl}/${action}`, request);
    if (!response.ok) throw new Error(`${action} answered ${response.status}`);
    return response.json();
  };
  const payloads = Array.from({ length: size }, (_, user) => ({ payload: { user, subject: "Welcome" } }));
  await post("jobs", payloads);
  const jobs: { receipt: string }[] = (await post("claim", { max: size })).jobs;
  if (jobs.length !== size) throw new Error(`claimed ${jobs.length} jobs of ${size}`);
  const receipts = jobs.map(({ receipt }) => ({ receipt }));
  await post("ack", receipts);
}

async function figures(name: string, queueUrl: string, redis: Front, rounds: number): Promise<Figures> {
  const key = localBindings(redis).WEIR_API_KEY ?? "";
  const found: Figures = {};
  for (const size of [1, 100]) {
    await live(queueUrl, key, size);
    const started = performance.now();
    const { trips, commands } = await redis.measure(async () => {
      for (let round = 0; round < rounds; round++) await live(queueUrl, key, size);
    });
    const label = `${name}, ${size} at a time:`;
    found[`${label} jobs/s`] = (rounds * size * 1000) / (performance.now() - started);
    found[`${label} commands per job`] = commands / rounds / size;
    found[`${label} trips per call`] = trips / rounds / 3;
  }
  return found;
}

export default {
  title: "A job's whole life, one caller, beside @upstash/queue",
  async measure({ start, quick }) {
    const room = "max_bytes = 2000000000";
    const weir = await start({ config: `[queues.durable]\n${room}\n[queues.light]\n${room}\ndurable = false` });
    const modules = await bundle(`export { default } from "./bench/baselines/queue.ts";`);
    const baseline = await Workerd.start({ workers: [{ name: "sdk", modules, bindings: localBindings(weir.redis) }] });
    const rounds = quick ? 10 : 100;
    try {
      return {
        ...(await figures("durable", `${weir.url()}/_weir/v1/queues/durable`, weir.redis, rounds)),
        ...(await figures("Redis only", `${weir.url()}/_weir/v1/queues/light`, weir.redis, rounds)),
        ...(await figures("@upstash/queue", baseline.url("sdk"), weir.redis, rounds)),
      };
    } finally {
      await baseline.stop();
    }
  },
} satisfies Measurement;
