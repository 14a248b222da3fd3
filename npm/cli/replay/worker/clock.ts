// Puts the isolate on a simulated clock, so that a day's limits and lifetimes pass in seconds.
// Time stands still while real I/O is under way, so a slow machine changes no result.

const realSetTimeout = globalThis.setTimeout.bind(globalThis);
const timers = new Map<number, { due: number; callback: () => void }>();
const inFlight = new Set<Promise<unknown>>();
let now = 0;
let lastTimer = 0;

Date.now = () => now;
Object.assign(globalThis, {
  setTimeout(callback: () => void, ms = 0): number {
    timers.set(++lastTimer, { due: now + Math.ceil(ms), callback });
    return lastTimer;
  },
  clearTimeout: (id: number) => timers.delete(id),
});

AbortSignal.timeout = (ms) => {
  const controller = new AbortController();
  setTimeout(() => controller.abort(new DOMException("The operation was aborted due to timeout", "TimeoutError")), ms);
  return controller.signal;
};

/** Stops the clock until this I/O is done. */
export function stopClockFor<T>(io: Promise<T>): Promise<T> {
  const release = () => inFlight.delete(io);
  inFlight.add(io);
  io.then(release, release);
  return io;
}

/** Waits until nothing more can happen unless time passes. */
async function idle(): Promise<void> {
  do {
    await Promise.allSettled(inFlight);
    await new Promise((resolve) => realSetTimeout(resolve, 0));
  } while (inFlight.size > 0);
}

function fireNext(latest: number): boolean {
  const [next] = [...timers].sort(([, a], [, b]) => a.due - b.due);
  if (!next || next[1].due > latest) return false;
  const [id, { due, callback }] = next;
  timers.delete(id);
  now = Math.max(now, due);
  callback();
  return true;
}

/** Sets the clock, which may take back the time that the last batch's background work needed. */
export function resumeAt(time: number): void {
  // Timers end with the real request that set them.
  timers.clear();
  now = time;
}

export async function advanceTo(time: number): Promise<void> {
  do await idle();
  while (fireNext(time));
  now = Math.max(now, time);
}

/** Lets as much time pass as the work waits for. */
export async function finish<T>(work: Promise<T>): Promise<T> {
  const done = Promise.allSettled([work]).then(() => true);
  while (!(await Promise.race([done, idle()]))) fireNext(Number.POSITIVE_INFINITY);
  return work;
}
