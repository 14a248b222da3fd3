// Runs inside workerd and plays the visitors, the origin and the cron trigger, so nothing leaves the machine.
// It knows the Worker under test only by its two handlers.
import { simulateCacheApi } from "./cache-api.ts";
import { advanceTo, finish, resumeAt, stopClockFor } from "./clock.ts";
import { answerAsOrigin, conditionsFor, ORIGIN_MARK } from "./origin.ts";
import type { Batch, BatchResult, Call, Meter, Outcome, Step } from "./protocol.ts";

interface Env {
  UPSTASH_REDIS_REST_URL: string;
  DB: { prepare(sql: string): object };
  LOOPBACK: { fetch: typeof fetch };
}

interface Handlers {
  fetch(request: Request, env: Env, context: object): Promise<Response>;
  scheduled?(event: object, env: Env, context: object): Promise<void>;
}

/** The batch being played. */
let playing: { batch: Batch; meter: Meter; step?: Step };

/** A subscription never ends, so only its first event, the confirmation, is waited for. */
async function withFirstEvent(response: Response): Promise<Response> {
  const { readable, writable } = new TransformStream();
  const [reader, writer] = [response.body?.getReader(), writable.getWriter()];
  writer.write((await reader?.read())?.value).catch(() => {});
  reader?.releaseLock();
  writer.releaseLock();
  response.body?.pipeTo(writable).catch(() => {});
  return new Response(readable, response);
}

function interceptFetch(env: Env): void {
  const askRedis = async (input: RequestInfo | URL, init?: RequestInit) => {
    const response = await env.LOOPBACK.fetch(input, init);
    if (response.headers.get("content-type")?.startsWith("text/event-stream")) return withFirstEvent(response);
    return new Response(await response.arrayBuffer(), response);
  };
  globalThis.fetch = async (input, init) => {
    const { batch, meter, step } = playing;
    if (`${input instanceof Request ? input.url : input}/`.startsWith(`${env.UPSTASH_REDIS_REST_URL}/`)) {
      const response = await stopClockFor(askRedis(input, init));
      if (batch.redisDelayMs > 0) await new Promise((resolve) => setTimeout(resolve, batch.redisDelayMs));
      return response;
    }
    meter.originRequests += 1;
    return answerAsOrigin(new Request(input, init), step?.originStatus ?? 200, batch.pages);
  };
}

function meterQueries(object: object, methods: string[]): void {
  const prototype = Object.getPrototypeOf(object);
  for (const name of methods) {
    const method = prototype[name];
    prototype[name] = async function (...args: unknown[]) {
      const reply = await stopClockFor<{ meta?: { rows_read: number; rows_written: number } }>(
        method.apply(this, args),
      );
      for (const result of [reply].flat()) {
        playing.meter.rowsRead += result?.meta?.rows_read ?? 0;
        playing.meter.rowsWritten += result?.meta?.rows_written ?? 0;
      }
      return reply;
    };
  }
}

async function request(isolate: Handlers, call: Call, step: Step, env: Env, context: object): Promise<Outcome> {
  const headers = { ...call.headers, ...conditionsFor(step.originStatus ?? 200) };
  const response = await isolate.fetch(new Request(call.url, { ...call, headers }), env, context);
  const body = await response.text();
  return {
    status: response.status,
    fromOrigin: response.headers.has(ORIGIN_MARK),
    cacheStatus: response.headers.get("cache-status") ?? undefined,
    degraded: response.headers.has("weir-degraded"),
    body: step.wantsBody ? body : undefined,
  };
}

async function cron(isolate: Handlers, env: Env, context: object): Promise<Outcome> {
  try {
    await isolate.scheduled?.({ cron: "* * * * *", scheduledTime: Date.now() }, env, context);
    return { status: 200 };
  } catch (error) {
    return { status: 500, body: String(error) };
  }
}

/** A Worker that takes a Batch and answers with its BatchResult. */
export function player(startIsolate: () => Handlers): Handlers {
  let isolate: Handlers | undefined;
  simulateCacheApi();
  return {
    async fetch(incoming, env) {
      if (!playing) {
        interceptFetch(env);
        meterQueries(env.DB, ["batch"]);
        meterQueries(env.DB.prepare("SELECT 1"), ["all", "run", "first", "raw"]);
      }
      playing = { batch: await incoming.json(), meter: { originRequests: 0, rowsRead: 0, rowsWritten: 0 } };
      const background: Promise<unknown>[] = [];
      const context = { waitUntil: (work: Promise<unknown>) => background.push(work), passThroughOnException() {} };
      const outcomes: Outcome[] = [];

      resumeAt(playing.batch.start);
      for (const step of playing.batch.steps) {
        await advanceTo(step.time ?? Date.now());
        playing.step = step;
        if (step.call === "cron") {
          outcomes.push(await finish(cron(startIsolate(), env, context)));
          continue;
        }
        if (!isolate || step.freshIsolate) isolate = startIsolate();
        outcomes.push(await finish(request(isolate, step.call, step, env, context)));
      }
      const end = Date.now();
      // Work cannot outlive the real request that it runs in.
      while (background.length > 0) await finish(Promise.allSettled(background.splice(0)));
      return Response.json({ ...playing.meter, outcomes, end } satisfies BatchResult);
    },
  };
}
