// A lock has one holder, and its fences only rise.
import { setTimeout as sleep } from "node:timers/promises";
import type { Ledger, Run } from "../run.ts";

const LOCKS = 6;
const TTL_MS = 1000;

export const config = "";

export function open(run: Run): Ledger {
  const locks = Array.from({ length: LOCKS }, (_, id) => ({
    key: `lock-${id}`,
    fence: 0,
    holders: new Set<{ sentAt: number; expiresAt: number }>(),
  }));

  async function hold(): Promise<void> {
    const lock = run.random.pick(locks);
    const { key, fence: fenceBefore, holders } = lock;
    const { status, text, sentAt, receivedAt } = await run.client.api("POST", "/locks", { key, ttl_ms: TTL_MS });
    if (status !== 200) return;
    const { owner, fence, expires_at } = JSON.parse(text);
    run.check("fences only rise", fence > fenceBefore && fence !== lock.fence, { key, fence, fenceBefore });
    lock.fence = Math.max(lock.fence, fence);

    const holder = { sentAt, expiresAt: Date.parse(expires_at) };
    holders.add(holder);
    const sure = [...holders].filter((held) => receivedAt < held.expiresAt && !run.wasWipedSince(held.sentAt));
    run.check("a lock has one holder", sure.length <= 1, { key, sure });
    await sleep(run.random.below(40));
    holders.delete(holder);
    await run.client.api("POST", "/locks/release", { key, owner });
  }

  return { calls: [[20, hold]] };
}
