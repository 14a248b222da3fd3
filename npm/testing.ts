// weir/testing: a local Redis, and a project's Worker on it, for the project's own tests.
import { existsSync, readFileSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { connect } from "./client/index.js";
import type { Client } from "./client/types.ts";
import { findWranglerFile } from "./lib/project.ts";
import { LOCAL_SECRETS, localBindings } from "./local/bindings.ts";
import { Front } from "./local/front/index.ts";

export type Fault = "slow" | "hung" | "down" | "lose-reply" | "garbage" | "5xx" | "quota" | "full" | "bad-token";

export interface TestRedis {
  /** The secrets that point a Worker at this Redis, with local keys for Weir. */
  secrets: Record<string, string>;
  /** Makes trips to Redis fail: the next `times` of them, or all until `heal`. `ms` is the delay of "slow". */
  fail(fault: Fault, options?: { times?: number; ms?: number }): void;
  heal(): void;
  /** Empties Redis. */
  wipe(): Promise<void>;
  /** The trips made, and the commands that Upstash would bill, since the start. */
  usage(): Promise<{ trips: number; commands: number }>;
  stop(): Promise<void>;
}

export interface TestWorker {
  url: string;
  redis: TestRedis;
  /** A client with the admin key. */
  weir: Client;
  /** A visitor's request to a path. Redirects are not followed. */
  fetch(path: string, init?: RequestInit): Promise<Response>;
  stop(): Promise<void>;
}

export interface WorkerOptions {
  /** The wrangler config. By default it is the one that a deploy from this folder uses: under Vite, the last build's. */
  config?: string;
  /** One of the config's environments. */
  env?: string;
  /** More secrets for the Worker. */
  secrets?: Record<string, string>;
}

/** Starts an empty Redis behind Upstash's REST API. It needs redis-server on PATH. */
export async function startRedis(): Promise<TestRedis> {
  const front = await Front.start();
  return {
    secrets: localBindings(front),
    fail: (fault, options) => front.fail(fault, options),
    heal: () => front.heal(),
    wipe: () => front.wipe(),
    usage: () => front.usage(),
    stop: () => front.stop(),
  };
}

function findConfig(): string {
  const built = ".wrangler/deploy/config.json";
  if (existsSync(built)) return resolve(dirname(built), JSON.parse(readFileSync(built, "utf8")).configPath);
  const found = findWranglerFile(".");
  if (!found) throw new Error(`${process.cwd()} has no wrangler config: name one with the config option`);
  return found;
}

/** Starts a project's Worker in workerd, with an empty Redis and a new D1 of its own. */
export async function startWorker({ config = findConfig(), env, secrets }: WorkerOptions = {}): Promise<TestWorker> {
  const { createTestHarness } = await import("wrangler");
  const redis = await startRedis();
  // The blanks keep a second Redis that .dev.vars may name out of the test.
  const all = { CACHE_REDIS_REST_URL: "", CACHE_REDIS_REST_TOKEN: "", ...redis.secrets, ...secrets };
  const harness = createTestHarness({ workers: [{ configPath: config, env, secrets: all }] });
  const stop = () => harness.close().finally(redis.stop);
  try {
    const { origin: url } = (await harness.listen()).url;
    const worker = harness.getWorker();
    await worker.applyD1Migrations((await worker.getEnv()).WEIR_DB ? "WEIR_DB" : "DB");
    return {
      url,
      redis,
      weir: connect({ url, key: secrets?.WEIR_ADMIN_KEY ?? LOCAL_SECRETS.WEIR_ADMIN_KEY }),
      fetch: (path, init) => fetch(new URL(path, url), { redirect: "manual", ...init }),
      stop,
    };
  } catch (error) {
    await stop();
    throw error;
  }
}
