// The client's public types. Those of each call come from the OpenAPI document, and are adjusted here.
import type { Operations } from "./openapi.ts";

declare global {
  /** The names in weir.toml, by section. The weir-env.d.ts that the `weir` command writes fills it in. */
  interface WeirNames {}
}

/** A name from a section of weir.toml, or any text in a project with no weir-env.d.ts. */
export type Name<Section extends string> = WeirNames extends Record<Section, infer Known> ? Known & string : string;

export interface CallOptions {
  /** Stops the wait for the reply. The call may still take effect. */
  signal?: AbortSignal;
  /** Makes a counter add, an enqueue or a publish happen once in 24 hours, however often it is called. */
  idempotency_key?: string;
}

/** `RateLimit`, `RateLimit-Policy` and `Retry-After`, ready for a response. */
export type LimitHeaders = Record<string, string>;

type WithHeaders<Id extends keyof Operations> = Operations[Id]["reply"] & { headers: LimitHeaders };

export type Decision = WithHeaders<"checkLimit">;

type WithDecisions<Id extends keyof Operations> = Omit<WithHeaders<Id>, "results"> & { results: Decision[] };

/** A limit's settings, given in code for a name that weir.toml does not have. */
export type Rule = NonNullable<Operations["checkLimit"]["input"]["rule"]>;

export type Lease = Operations["acquireLock"]["reply"];

export type Found<Value> = { stale: boolean; degraded: boolean; lease?: string } & (
  | { found: true; value: Value }
  | { found: false; value?: undefined }
);

/** The calls whose result is not the JSON reply as it is. */
interface Results {
  checkLimit: Decision;
  peekLimit: WithHeaders<"peekLimit">;
  resetLimit: WithHeaders<"resetLimit">;
  refundLimit: Decision;
  checkLimits: WithDecisions<"checkLimits">;
  settleReservation: WithDecisions<"settleReservation">;
  acquireLock: ({ acquired: true } & Lease) | { acquired: false; retry_after_ms: number };
  renewLock: ({ renewed: true } & Lease) | { renewed: false };
  getBadge: string;
  getMetrics: string;
  getSnapshot: Response;
  sendBeacon: undefined;
}

type Result<Id extends keyof Operations> = Id extends keyof Results ? Results[Id] : Operations[Id]["reply"];

type Arguments<Input> =
  Record<never, never> extends Input ? [input?: Input, options?: CallOptions] : [input: Input, options?: CallOptions];

type Signature<Operation, Input, Reply> = Operation extends { section: infer Section extends string }
  ? (name: Name<Section>, ...rest: Arguments<Input>) => Promise<Reply>
  : (...rest: Arguments<Input>) => Promise<Reply>;

type ManyForm<Operation> = Operation extends { manyInput: infer Input; manyReply: infer Reply }
  ? Signature<Operation, Input, Reply>
  : unknown;

/** A call that brings its rule may use any name. */
type RuleForm<Input, Reply> = Input extends { key: string }
  ? "rule" extends keyof Input
    ? (name: string, input: Omit<Input, "rule"> & { rule: Rule }, options?: CallOptions) => Promise<Reply>
    : unknown
  : unknown;

type Method<Id extends keyof Operations> = ManyForm<Operations[Id]> &
  RuleForm<Operations[Id]["input"], Result<Id>> &
  Signature<Operations[Id], Operations[Id]["input"], Result<Id>>;

type GetInput = Operations["getValue"]["input"];

/** One method for each call of the API, named by its `operationId`. */
export interface Calls extends Omit<{ [Id in keyof Operations]: Method<Id> }, "checkLimit" | "getValue" | "putValue"> {
  /** Checks a limit, and charges it if the check is allowed. A refusal is a result. */
  limit: Method<"checkLimit">;
  /** Reads a value as text, or as its `type` says. */
  getValue: Signature<Operations["getValue"], GetInput & { type: "bytes" }, Found<Uint8Array>> &
    Signature<Operations["getValue"], GetInput & { type: "json" }, Found<unknown>> &
    Signature<Operations["getValue"], GetInput & { type?: "text" }, Found<string>>;
  /** Stores text or bytes. `stored` is false if a purge or another write came after the `lease`. */
  putValue: Signature<
    Operations["putValue"],
    Operations["putValue"]["input"] & { value: string | Uint8Array; lease?: string },
    Result<"putValue">
  >;
}

export interface RememberOptions {
  /** The cache's `ttl` by default. */
  ttl_ms?: number;
  tags?: string[];
  /** How long to wait for another caller's result before computing one too. 15 seconds by default. */
  wait_ms?: number;
}

export interface LockOptions {
  /** How long the lock outlives a holder that dies. 30 seconds by default. */
  ttl_ms?: number;
  /** How long to wait for the lock. 10 seconds by default. */
  wait_ms?: number;
}

export interface HeldLock {
  /** Higher than that of every earlier holder. */
  fence: number;
  /** Aborts if the lock is lost. */
  signal: AbortSignal;
}

export interface Job<Payload = unknown> {
  /** The same each time that the job is delivered. */
  id: string;
  attempt: number;
  payload: Payload;
  /** Aborts if the job's lease is lost, after which another worker may have it. */
  signal: AbortSignal;
}

export interface WorkOptions {
  /** How many jobs run at once. 1 by default. */
  concurrency?: number;
  /** How long a job stays hidden after its worker dies. 30 seconds by default. */
  lease_ms?: number;
  /** How long each claim waits for a job, and so how long a stop can take. 25 seconds by default. */
  wait_ms?: number;
  /** Return once no job is ready, instead of waiting for more. */
  drain?: boolean;
  /** Stops claiming. Jobs that were claimed still finish. */
  signal?: AbortSignal;
  /** Told of each failed job and each outage. `console.error` by default. */
  onError?: (error: unknown) => void;
}

export interface FollowOptions {
  /** An event's `id`, "oldest" (the default) or "latest". */
  after?: string;
  /** Ends the loop. */
  signal?: AbortSignal;
  /** Told of each outage. `console.error` by default. */
  onError?: (error: unknown) => void;
}

/** An event, or notice that some are gone. Either way, `id` is the place to go on from. */
export type Followed<Payload = unknown> =
  | { missed: false; id: string; published_at: string; payload: Payload }
  | { missed: true; id: string; payload?: undefined };

export interface Client extends Calls {
  /** The cached value, or else the result of `compute`, which one caller runs for all. Values are kept as JSON. */
  remember<Value>(
    cache: Name<"caches">,
    key: string,
    compute: () => Value | Promise<Value>,
    options?: RememberOptions,
  ): Promise<Value>;
  /** Runs `run` while holding a lock. Throws a `WeirError` of status 409 if the lock stays taken, or is lost. */
  withLock<Value>(key: string, run: (lock: HeldLock) => Value | Promise<Value>, options?: LockOptions): Promise<Value>;
  /** Runs `handle` on each job of a queue. A job is done when it returns, and is retried when it throws. */
  work<Payload = unknown>(
    queue: Name<"queues">,
    handle: (job: Job<Payload>) => unknown,
    options?: WorkOptions,
  ): Promise<void>;
  /** A topic's events in order, for `for await`. It waits for new ones, and outlasts an outage. */
  follow<Payload = unknown>(topic: Name<"topics">, options?: FollowOptions): AsyncGenerator<Followed<Payload>, void>;
}

export interface Reply {
  status: number;
  /** By lower-case name. */
  headers: Record<string, string>;
  body: string | Uint8Array | null;
}

/** Carries one call to Weir. `target` is the path and query below /_weir/v1. */
export type Transport = (
  method: string,
  target: string,
  headers: Record<string, string> | undefined,
  body: string | Uint8Array | undefined,
  signal?: AbortSignal,
) => Promise<Reply>;

export type ConnectOptions = {
  /** How many more times a call that is safe to repeat is tried. 2 by default. */
  retries?: number;
  /** How long each try may take, beyond its `wait_ms`. 30 seconds by default. */
  timeout_ms?: number;
} & (
  | {
      /** Where Weir is deployed, such as "https://weir.example.com". */
      url: string | URL;
      /** The API key, or the admin key. Public calls need none. */
      key?: string;
    }
  | {
      /** A service binding to a Worker's `WeirEntrypoint`. */
      service: object;
    }
);
