// An accepted job is delivered at least once, and never again once it is acknowledged.
import { eventually } from "../../../tests/worker/support/weir.ts";
import type { Ledger, Run } from "../run.ts";

const BATCH = 5;
const CRASHES_ONE_IN = 20;

export const config = `
[queues.jobs]
lease = "1s"
attempts = 999
[topics.events]
keep = 1000
queues = ["jobs"]`;

export function open(run: Run): Ledger {
  const undelivered = new Set<number>();
  const delivered = new Set<number>();
  const acknowledgedAt = new Map<number, number>();
  let serial = 0;

  async function produce(): Promise<void> {
    const jobs = Array.from({ length: BATCH }, () => ({ payload: ++serial }));
    const { status } = await run.client.api("POST", run.random.pick(["/queues/jobs/jobs", "/topics/events"]), jobs);
    if (status !== 200 && status !== 202) return;
    for (const { payload } of jobs) if (!delivered.has(payload)) undelivered.add(payload);
  }

  async function consume(max = 4 * BATCH): Promise<void> {
    const claim = await run.client.api("POST", "/queues/jobs/claim", { max });
    const jobs: { payload: number; receipt: string }[] = claim.status === 200 ? JSON.parse(claim.text).jobs : [];
    for (const job of jobs) {
      const isOpen = claim.sentAt <= (acknowledgedAt.get(job.payload) ?? claim.sentAt);
      run.check("an acknowledged job stays gone", isOpen, job);
    }
    // A consumer that crashes has not done the job, so it must come again.
    if (jobs.length === 0 || run.random.below(CRASHES_ONE_IN) === 0) return;
    for (const { payload } of jobs) {
      delivered.add(payload);
      undelivered.delete(payload);
    }
    const receipts = jobs.map(({ receipt }) => ({ receipt }));
    const ack = await run.client.api("POST", "/queues/jobs/ack", receipts);
    const outcomes: string[] = ack.status === 200 ? JSON.parse(ack.text).outcomes : [];
    for (const [at, { payload }] of jobs.entries()) {
      if (outcomes[at] === "done") acknowledgedAt.set(payload, ack.receivedAt);
    }
  }

  return {
    calls: [
      [2, produce],
      [2, consume],
    ],
    async close() {
      const drain = async () => (await run.cron()) && (await consume(1000).then(() => undelivered.size === 0));
      await eventually(drain, 30_000).catch(() => {});
      for (const payload of [...delivered, ...undelivered]) {
        run.check("an accepted job is delivered", delivered.has(payload), payload);
      }
    },
  };
}
