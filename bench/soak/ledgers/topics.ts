// A reader gets each published event once and in order, or is told that it missed some.
import { eventually } from "../../../tests/worker/support/weir.ts";
import type { Ledger, Run } from "../run.ts";

const READERS = 3;
const BATCH = 3;

export const config = `
[topics.feed]
keep = 1000`;

interface Page {
  events: { id: string; payload: number }[];
  next: string;
  missed: boolean;
  more: boolean;
}

class Reader {
  after = "oldest";
  isReading = false;
  /** The last event read, as the stream's start and the event's number in it. */
  last: [epoch: number, number: number] | undefined;
  readonly seen = new Set<number>();
  /** Events sent for publishing before this time may never reach this reader. */
  missedUpTo = 0;
}

export function open(run: Run): Ledger {
  const readers = Array.from({ length: READERS }, () => new Reader());
  const published: { payload: number; sentAt: number }[] = [];
  let serial = 0;

  async function publish(): Promise<void> {
    const events = Array.from({ length: BATCH }, () => ({ payload: ++serial }));
    const { status, sentAt } = await run.client.api("POST", "/topics/feed", events);
    if (status === 200) published.push(...events.map(({ payload }) => ({ payload, sentAt })));
  }

  /** True once the reader has caught up. */
  async function read(reader: Reader): Promise<boolean> {
    if (reader.isReading) return false;
    reader.isReading = true;
    const { status, text, receivedAt } = await run.client.api("GET", `/topics/feed?after=${reader.after}`);
    reader.isReading = false;
    if (status !== 200) return false;
    const { events, next, missed, more }: Page = JSON.parse(text);
    if (missed) Object.assign(reader, { missedUpTo: receivedAt, last: undefined });
    for (const { id, payload } of events) {
      const [epoch = 0, number = 0] = id.split("-").map(Number);
      const follows = !reader.last || (epoch === reader.last[0] && number === reader.last[1] + 1);
      run.check("a reader is told of every gap", follows, { id, last: reader.last });
      // A publish that is sent again after a wipe is appended again.
      const isFirstSight = !reader.seen.has(payload) || reader.missedUpTo > 0;
      run.check("an event is read once", isFirstSight && payload <= serial, { id, payload });
      reader.last = [epoch, number];
      reader.seen.add(payload);
    }
    reader.after = next;
    return !more;
  }

  return {
    calls: [
      [3, publish],
      [6, () => read(run.random.pick(readers))],
    ],
    async close() {
      for (const reader of readers) {
        await eventually(() => read(reader), 30_000);
        for (const { payload, sentAt } of published) {
          if (sentAt <= reader.missedUpTo || run.wasWipedSince(sentAt)) continue;
          run.check("a published event is read", reader.seen.has(payload), { payload, sentAt });
        }
      }
    },
  };
}
