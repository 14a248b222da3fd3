// Large pages, values and jobs come back whole, or are refused.
import type { Ledger, Run } from "../run.ts";

const VALUES = 8;
const MAX_BODY_BYTES = 1_000_000;
const MAX_JOB_BYTES = 120_000;

export const config = `
[caches.bulk]
ttl = "10m"
[queues.bulk]
lease = "1s"
attempts = 999
[[routes]]
path = "/bulk/{*rest}"
cache = "bulk"`;

/** A body that states its own length, so that any copy can be checked alone. */
const bodyOf = (length: number) => `${length} `.padEnd(length, "x");
const isWhole = (text: string) => text === bodyOf(Number.parseInt(text, 10));

export function open(run: Run): Ledger {
  const length = (most: number) => most / 10 + run.random.below(most - most / 10);
  const otherPages = run.weir.origin.handler;
  run.weir.origin.handler = (request, response) =>
    request.url.startsWith("/bulk/") ? { body: bodyOf(Number(request.url.slice(6))) } : otherPages(request, response);

  // Nearly every URL is new, as in a flood that would fill Redis.
  async function visit(): Promise<void> {
    const bytes = length(MAX_BODY_BYTES);
    const { status, text } = await run.client.visit(`/bulk/${bytes}`);
    if (status === 200) run.check("a large page is whole", text === bodyOf(bytes), { bytes, got: text.length });
  }

  async function writeAndRead(): Promise<void> {
    const path = () => `/caches/bulk?key=${run.random.below(VALUES)}`;
    await run.client.api("PUT", path(), bodyOf(length(MAX_BODY_BYTES)));
    const { status, text } = await run.client.api("GET", `${path()}&lease=false`);
    if (status === 200) run.check("a large value is whole", isWhole(JSON.parse(text)), { got: text.length });
  }

  async function work(): Promise<void> {
    const batch = Array.from({ length: 5 }, () => ({ payload: bodyOf(length(MAX_JOB_BYTES)) }));
    await run.client.api("POST", "/queues/bulk/jobs", batch);
    const claim = await run.client.api("POST", "/queues/bulk/claim", { max: 10 });
    const jobs: { payload: string; receipt: string }[] = claim.status === 200 ? JSON.parse(claim.text).jobs : [];
    for (const { payload } of jobs) run.check("a large job is whole", isWhole(payload), { got: payload.length });
    const receipts = jobs.map(({ receipt }) => ({ receipt }));
    if (receipts.length > 0) await run.client.api("POST", "/queues/bulk/ack", receipts);
  }

  return {
    calls: [
      [10, visit],
      [3, writeAndRead],
      [1, work],
    ],
  };
}
