// Wraps Weir inside workerd and plays both the visitors and the origin, so a replay sends nothing off the machine.
import type { Visit } from "../../../lib/access-log.ts";
import { advanceTo, finish, holdFor, resumeAt } from "./clock.ts";

export interface Tally {
  allowed: number;
  refused: number;
  degraded: number;
  failed: number;
  cacheLookups: number;
  cacheHits: number;
  originRequests: number;
}

interface Env {
  UPSTASH_REDIS_REST_URL: string;
  DB: { prepare(sql: string): object };
}

interface Handlers {
  fetch(request: Request, env: Env, context: object): Promise<Response>;
}

const STATUS = "x-replay-status";
const ETAG = '"replay"';

let originRequests = 0;
let connected = false;

function answerAsOrigin({ headers }: Request): Response {
  originRequests += 1;
  const logged = Number(headers.get(STATUS) ?? 200);
  // A cache may ask for the whole page where the visitor asked for less.
  const whole = (logged === 304 && !headers.has("if-none-match")) || (logged === 206 && !headers.has("range"));
  const status = whole ? 200 : logged;
  return new Response([204, 205, 304].includes(status) ? null : "x", {
    status,
    headers: {
      [STATUS]: String(status),
      etag: ETAG,
      "content-type": "text/html",
      ...(status === 206 && { "content-range": "bytes 0-0/2" }),
    },
  });
}

function holdForCalls(object: object, methods: string[]): void {
  const prototype = Object.getPrototypeOf(object);
  for (const name of methods) {
    const method = prototype[name];
    prototype[name] = function (...args: unknown[]) {
      return holdFor(method.apply(this, args));
    };
  }
}

function connect(env: Env): void {
  const realFetch = globalThis.fetch.bind(globalThis);
  const askRedis = async (request: Request) => {
    const response = await realFetch(request);
    return new Response(await response.arrayBuffer(), response);
  };
  globalThis.fetch = async (input, init) => {
    const request = new Request(input, init);
    const toRedis = new URL(request.url).origin === env.UPSTASH_REDIS_REST_URL;
    return toRedis ? holdFor(askRedis(request)) : answerAsOrigin(request);
  };
  holdForCalls(env.DB, ["batch"]);
  holdForCalls(env.DB.prepare("SELECT 1"), ["all", "run", "first", "raw"]);
  connected = true;
}

function asRequest({ method, target, ip, agent, status }: Visit): Request {
  return new Request(`https://replay.example${target}`, {
    method,
    headers: {
      [STATUS]: String(status),
      "cf-connecting-ip": ip,
      ...(agent && { "user-agent": agent }),
      ...(status === 304 && { "if-none-match": ETAG }),
      ...(status === 206 && { range: "bytes=0-0" }),
    },
  });
}

function record(tally: Tally, { status, headers }: Response): void {
  const own = !headers.has(STATUS);
  if (own && (status === 429 || status === 403)) tally.refused += 1;
  else if (own && status >= 500) tally.failed += 1;
  else tally.allowed += 1;
  if (headers.has("weir-degraded")) tally.degraded += 1;
  const cache = headers.get("cache-status");
  if (cache) tally.cacheLookups += 1;
  if (cache && /;\s*hit\b/.test(cache)) tally.cacheHits += 1;
}

/** POST /visits plays a list of visits and answers with their tally. Anything else goes to Weir as it is. */
export default (weir: Handlers): Handlers => ({
  async fetch(request, env) {
    if (!connected) connect(env);
    const background: Promise<unknown>[] = [];
    const context = { waitUntil: (work: Promise<unknown>) => background.push(work), passThroughOnException() {} };
    const serve = async (request: Request) => {
      const response = await weir.fetch(request, env, context);
      return new Response(response.body && (await response.arrayBuffer()), response);
    };
    // Work cannot outlive the request that it runs in.
    const drain = async () => {
      while (background.length > 0) await finish(Promise.all(background.splice(0)));
    };

    if (new URL(request.url).pathname !== "/visits") return finish(serve(request)).finally(drain);
    const tally = { allowed: 0, refused: 0, degraded: 0, failed: 0, cacheLookups: 0, cacheHits: 0, originRequests: 0 };
    originRequests = 0;
    const visits: Visit[] = await request.json();
    resumeAt(visits[0]?.time ?? 0);
    for (const visit of visits) {
      await advanceTo(visit.time);
      record(tally, await finish(serve(asRequest(visit))));
    }
    await drain();
    return Response.json({ ...tally, originRequests });
  },
});
