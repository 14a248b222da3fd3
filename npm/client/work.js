import { mayPass } from "./error.js";
import { whileRenewing } from "./renewing.js";
import { backoff, sleep } from "./wait.js";

/** @import { Calls, Job, Name, WorkOptions } from "./types.ts" */

// Each wait is billed, so it is long. But a stop lets a claim finish, or its jobs would each lose an attempt, and
// process managers usually allow 30 seconds for a stop.
const CLAIM_WAIT_MS = 25_000;
const MOST_JOBS_IN_A_CLAIM = 1000;
const MOST_RESENDS_AT_ONCE = 32;
const MOST_RESENDS_AFTER_A_STOP = 5;

/**
 * @template Payload
 * @param {Calls} weir
 * @param {Name<"queues">} queue
 * @param {(job: Job<Payload>) => unknown} handle
 * @param {WorkOptions} [options]
 * @returns {Promise<void>}
 */
export async function work(weir, queue, handle, options = {}) {
  const { concurrency = 1, lease_ms = 30_000, drain = false, signal, onError = console.error } = options;
  const wait_ms = drain ? 0 : (options.wait_ms ?? CLAIM_WAIT_MS);
  if (!Number.isInteger(concurrency) || concurrency < 1) {
    throw new RangeError(`concurrency must be a whole number from 1, not ${concurrency}`);
  }

  /** @param {Awaited<ReturnType<Calls["claimJobs"]>>["jobs"][number]} job */
  async function runJob({ receipt, id, attempt, payload }) {
    /** @param {AbortSignal} signal */
    const renew = async (signal) =>
      (await weir.extendJobs(queue, { receipt, lease_ms }, { signal })).outcome === "extended";
    try {
      await whileRenewing({ what: `the lease of job ${id}`, lease_ms, renew }, async (signal) => {
        let isWatched = false;
        await handle({
          id,
          attempt,
          payload: /** @type {Payload} */ (payload),
          get signal() {
            isWatched = true;
            return signal;
          },
        });
        // A function that watches the signal may have returned only because it was told to stop.
        if (isWatched) signal.throwIfAborted();
      });
    } catch (error) {
      onError(error);
      return answer(() => weir.retryJobs(queue, { receipt, error: String(error).slice(0, 1000).toWellFormed() }));
    }
    return answer(() => weir.ackJobs(queue, { receipt }));
  }

  /**
   * Sends a job's answer. If that fails it is resent in the background, because claims still work while D1 is down.
   * @param {() => Promise<unknown>} send
   */
  async function answer(send) {
    try {
      await send();
    } catch (error) {
      if (drain || !mayPass(error) || resending.size >= MOST_RESENDS_AT_ONCE) throw error;
      track(resending, resend(send));
    }
  }

  /**
   * An answer is safe to repeat, and is of use for as long as the job's lease can last.
   * @param {() => Promise<unknown>} send
   */
  async function resend(send) {
    const deadline = Date.now() + lease_ms;
    for (let failures = 1; ; failures++) {
      await sleep(backoff(failures, 5000));
      try {
        return await send();
      } catch (error) {
        const isStopping = signal?.aborted && failures >= MOST_RESENDS_AFTER_A_STOP;
        if (!mayPass(error) || isStopping || Date.now() >= deadline) throw error;
      }
    }
  }

  /**
   * Keeps `task` among `tasks` until it ends.
   * @param {Set<Promise<unknown>>} tasks
   * @param {Promise<unknown>} task
   */
  function track(tasks, task) {
    /** @type {Promise<unknown>} */
    const done = task.catch(onError).finally(() => tasks.delete(done));
    tasks.add(done);
  }

  /** @type {Set<Promise<unknown>>} */
  const running = new Set();
  /** @type {Set<Promise<unknown>>} */
  const resending = new Set();
  try {
    for (let failures = 0; !signal?.aborted; ) {
      if (running.size >= concurrency) {
        await Promise.race(running);
        continue;
      }
      const max = Math.min(concurrency - running.size, MOST_JOBS_IN_A_CLAIM);
      // A job that finishes can free the next of its group, so an empty claim proves nothing while one runs.
      const wasIdle = running.size === 0;
      try {
        const { jobs } = await weir.claimJobs(queue, { max, lease_ms, wait_ms });
        failures = 0;
        for (const job of jobs) track(running, runJob(job));
        if (drain && jobs.length === 0) {
          if (wasIdle) return;
          if (running.size > 0) await Promise.race(running);
        }
      } catch (error) {
        if (drain || !mayPass(error)) throw error;
        onError(error);
        await sleep(backoff(++failures, 10_000), signal);
      }
    }
  } finally {
    await Promise.all(running);
    await Promise.all(resending);
  }
}
