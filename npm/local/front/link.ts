import { setTimeout as sleep } from "node:timers/promises";

const TICK_MS = 2;

interface Transfer {
  bytesLeft: number;
  finish: () => void;
}

/** The network between the Worker and Redis. Transfers in either direction share its speed equally. */
export class Link {
  /** For a whole round trip. */
  latencyMs = 0;
  /** 0 is no limit. */
  bytesPerSecond = 0;
  /** Carried so far, both ways. */
  bytes = 0;

  readonly #transfers = new Set<Transfer>();

  /** Resolves when this many bytes would have crossed, one way. */
  async carry(bytes: number): Promise<void> {
    this.bytes += bytes;
    if (this.bytesPerSecond > 0) {
      await new Promise<void>((finish) => {
        if (this.#transfers.add({ bytesLeft: bytes, finish }).size === 1) void this.#drain();
      });
    }
    if (this.latencyMs > 0) await sleep(this.latencyMs / 2);
  }

  async #drain(): Promise<void> {
    let last = performance.now();
    while (this.#transfers.size > 0) {
      await sleep(TICK_MS);
      const now = performance.now();
      let budget = ((now - last) / 1000) * (this.bytesPerSecond || Number.POSITIVE_INFINITY);
      last = now;
      // Smallest first, so that what one leaves of its share goes to the others.
      const transfers = [...this.#transfers].sort((a, b) => a.bytesLeft - b.bytesLeft);
      for (const [index, transfer] of transfers.entries()) {
        const sent = Math.min(transfer.bytesLeft, budget / (transfers.length - index));
        budget -= sent;
        transfer.bytesLeft -= sent;
        if (transfer.bytesLeft > 0) continue;
        this.#transfers.delete(transfer);
        transfer.finish();
      }
    }
  }
}
