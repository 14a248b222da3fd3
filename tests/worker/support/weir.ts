// The built Worker in several isolates, over a real Redis, one D1 and an origin that the test programs.
import type { TestContext } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { LOCAL_SECRETS, localBindings } from "../../../npm/local/bindings.ts";
import { Front, type FrontOptions } from "../../../npm/local/front/index.ts";
import {
  bundleShortLivedWeir,
  bundleWeir,
  type Module,
  Workerd,
  type WorkerdOptions,
  type WorkerOptions,
} from "../../../npm/local/workerd.ts";
import { type Origin, type OriginHandler, startOrigin, withOrigin } from "./origin.ts";

export const API_KEY = LOCAL_SECRETS.WEIR_API_KEY;
export const ADMIN_KEY = LOCAL_SECRETS.WEIR_ADMIN_KEY;

export interface WeirOptions {
  /** weir.toml. `origin` is added unless it is there; `{origin}` stands for the origin's URL. */
  config?: string;
  isolates?: number;
  /** Idle isolates for `replace`. */
  spares?: number;
  /** Weir starts afresh, with nothing in memory, after this many requests or cron runs in an isolate. */
  requestsPerIsolate?: number;
  /** "none" gives the isolates a Cache API that stores nothing. By default they share one. */
  cache?: WorkerdOptions["cache"];
  /** The host that Weir sees in every URL, such as "localhost". By default each isolate has its own port. */
  host?: string;
  origin?: OriginHandler;
  /** Service bindings, such as `ORIGIN`, to the Workers in `workers`. */
  services?: WorkerOptions["services"];
  /** Over the local ones; `undefined` unsets one. */
  bindings?: Record<string, string | undefined>;
  front?: FrontOptions;
  cacheRedis?: boolean;
  migrate?: boolean;
  /** A module, by its path from the project's root, whose default export wraps Weir's handlers. */
  wrapper?: string;
  /** Makes `stop` throw if an invocation went past its Workers plan's limits. On by default in tests. */
  planLimits?: boolean;
  /** More Workers in the same process. Weir's isolates are named weir-0, weir-1 and so on. */
  workers?: WorkerOptions[];
  inspector?: boolean;
  /** Bundles some other build of Weir. */
  bundle?: (config: string, ...wrappers: string[]) => Promise<Module[]>;
}

export interface FetchOptions extends RequestInit {
  /** Wraps around, so a loop's index spreads requests over the isolates. */
  isolate?: number;
  /** The visitor's address. */
  ip?: string;
}

export interface ApiOptions extends FetchOptions {
  /** `null` sends none. */
  key?: string | null;
}

export interface ApiReply {
  status: number;
  headers: Headers;
  /** Parsed when the reply is JSON, else its text. */
  // biome-ignore lint/suspicious/noExplicitAny: tests assert its shape
  body: any;
}

/** On a busy machine, the default timeout would turn a slow Redis into an outage. A test of that states its own. */
export function withTestTimeout(config: string): string {
  const keepsOwn = !("NODE_TEST_CONTEXT" in process.env) || /^\s*(\[redis\]|redis\s*[.=])/m.test(config);
  return keepsOwn ? config : `redis.timeout = "5s"\n${config}`;
}

export class Weir {
  redis!: Front;
  cacheRedis: Front | undefined;
  origin!: Origin;
  workerd!: Workerd;
  /** The latest lines that the Worker logged. WEIR_TEST_LOGS=1 also prints them. */
  readonly logs: string[] = [];

  readonly #overruns = new Set<string>();
  readonly #options: WeirOptions;
  readonly #serving: string[];
  readonly #spare: string[];
  readonly #names: string[];

  constructor(options: WeirOptions) {
    const isolates = options.isolates ?? 1;
    this.#options = { ...options };
    this.#names = Array.from({ length: isolates + (options.spares ?? 0) }, (_, index) => `weir-${index}`);
    this.#serving = this.#names.slice(0, isolates);
    this.#spare = this.#names.slice(isolates);
  }

  async start(): Promise<void> {
    const { front, cacheRedis, origin, migrate = true } = this.#options;
    this.redis = await Front.start(front);
    if (cacheRedis) this.cacheRedis = await Front.start(front);
    this.origin = await startOrigin(origin);
    this.workerd = await Workerd.start(await this.#workerdOptions());
    if (migrate) await this.workerd.migrate();
  }

  url(isolate = 0): string {
    return this.workerd.url(this.#name(isolate));
  }

  /** A visitor's request. Redirects are not followed. */
  fetch(path: string, { isolate, ip = "192.0.2.1", ...init }: FetchOptions = {}): Promise<Response> {
    const headers = new Headers(init.headers);
    if (!headers.has("cf-connecting-ip")) headers.set("cf-connecting-ip", ip);
    return fetch(this.url(isolate) + path, { redirect: "manual", ...init, headers });
  }

  /** A call under /_weir/v1. Text and bytes are sent as they are, and any other body as JSON. */
  async api(method: string, path: string, body?: unknown, options: ApiOptions = {}): Promise<ApiReply> {
    const { key = API_KEY, ...init } = options;
    const headers = new Headers(init.headers);
    if (key !== null) headers.set("authorization", `Bearer ${key}`);
    const raw = body === undefined || typeof body === "string" || body instanceof Uint8Array;
    if (!raw) headers.set("content-type", "application/json");
    const payload = raw ? (body as BodyInit | undefined) : JSON.stringify(body);
    const response = await this.fetch(`/_weir/v1${path}`, { ...init, method, headers, body: payload });
    const text = await response.text();
    const json = text !== "" && /^application\/(problem\+)?json/.test(response.headers.get("content-type") ?? "");
    return { status: response.status, headers: response.headers, body: json ? JSON.parse(text) : text };
  }

  admin(method: string, path: string, body?: unknown, options: ApiOptions = {}): Promise<ApiReply> {
    return this.api(method, path, body, { key: ADMIN_KEY, ...options });
  }

  /** Fires the cron trigger. The outcome is "ok" or "exception". */
  cron(isolate = 0): Promise<string> {
    return this.workerd.cron(this.#name(isolate));
  }

  async sql(statement: string, ...parameters: unknown[]): Promise<Record<string, unknown>[]> {
    const prepared = (await this.workerd.database()).prepare(statement);
    return (await prepared.bind(...parameters).all()).results;
  }

  /** Waits for a line in the log. */
  logged(pattern: RegExp): Promise<string> {
    return eventually(() => this.logs.find((line) => pattern.test(line)) ?? null);
  }

  /** Kills every isolate in mid-work and starts them afresh, perhaps changed. Redis and D1 keep their data. */
  async restart(changes: Pick<WeirOptions, "config" | "bindings"> = {}): Promise<void> {
    Object.assign(this.#options, changes);
    await this.workerd.restart(await this.#workerdOptions());
  }

  /** Sends one isolate's traffic to a fresh one from now on. Its background work may still finish. */
  replace(isolate: number): void {
    const spare = this.#spare.shift();
    if (!spare) throw new Error("no isolate is spare: raise the `spares` option");
    this.#serving[isolate % this.#serving.length] = spare;
  }

  async stop(): Promise<void> {
    await this.workerd?.stop();
    await Promise.all([this.origin?.stop(), this.redis?.stop(), this.cacheRedis?.stop()]);
    if (this.#overruns.size > 0) throw new Error([...this.#overruns].join("\n"));
  }

  #name(isolate: number): string {
    return this.#serving[isolate % this.#serving.length] ?? "";
  }

  #modules(): Promise<Module[]> {
    const { wrapper, host, requestsPerIsolate, bundle = bundleWeir } = this.#options;
    const { planLimits = "NODE_TEST_CONTEXT" in process.env } = this.#options;
    const config = withOrigin(withTestTimeout(this.#options.config ?? ""), this.origin);
    const wrappers = [
      wrapper,
      host && "./tests/worker/support/one-host.js",
      planLimits && "./tests/worker/support/plan-limits.js",
    ].filter((path): path is string => !!path);
    if (requestsPerIsolate) return bundleShortLivedWeir(config, requestsPerIsolate, ...wrappers);
    return bundle(config, ...wrappers);
  }

  async #workerdOptions(): Promise<WorkerdOptions> {
    const { workers = [], services, inspector, cache, host } = this.#options;
    const modules = await this.#modules();
    const wanted = Object.entries({
      ...localBindings(this.redis, this.cacheRedis),
      TEST_HOST: host,
      ...this.#options.bindings,
    });
    const bindings = Object.fromEntries(wanted.filter((entry): entry is [string, string] => entry[1] !== undefined));
    return {
      workers: [...this.#names.map((name) => ({ name, modules, bindings, services })), ...workers],
      inspector,
      cache,
      onLog: ({ message }) => {
        if (process.env.WEIR_TEST_LOGS) console.error(message);
        if (message.startsWith("Past the plan's limit")) this.#overruns.add(message);
        if (this.logs.push(message) > 20_000) this.logs.splice(0, 10_000);
      },
    };
  }
}

/** Starts everything. Given a test, it stops when that test ends; else call `stop`. */
export async function startWeir(options: WeirOptions = {}, test?: TestContext): Promise<Weir> {
  const weir = new Weir(options);
  await weir.start().catch(async (error) => {
    await weir.stop();
    throw error;
  });
  test?.after(() => weir.stop());
  return weir;
}

/** Retries until `check` neither throws nor returns false or null. For work done after the response. */
export async function eventually<T>(check: () => T | Promise<T>, timeoutMs = 10_000): Promise<NonNullable<T>> {
  const deadline = Date.now() + timeoutMs;
  for (;;) {
    try {
      const value = await check();
      if (value === false || value === null) throw new Error(`never held: ${check}`);
      return value as NonNullable<T>;
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
    await sleep(25);
  }
}
