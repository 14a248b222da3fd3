// Upstash's REST API over a local Redis, with a bill and with faults on demand.
import { randomUUID } from "node:crypto";
import type { IncomingMessage, ServerResponse } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { Failure } from "../../lib/failure.ts";
import { type Listening, listen, readBody } from "../http.ts";
import { type Argument, type LuaEngine, RedisServer, Unreachable } from "../redis.ts";
import { Database, type ScriptCall } from "./database.ts";
import { Link } from "./link.ts";
import { encodeReplies, parseFormat, parseTrip, Refusal } from "./protocol.ts";
import { streamChannel } from "./subscribe.ts";

/** The faults that can strike any trip. */
export const FAULTS = ["slow", "hung", "down", "lose-reply", "garbage", "5xx", "quota", "full", "bad-token"] as const;
export type Fault = (typeof FAULTS)[number] | "stop-script";

export interface FaultOptions {
  /** How many trips it strikes; by default all, until `heal`. */
  times?: number;
  /** Which trips it strikes, by their commands. */
  when?: (commands: Argument[][]) => boolean;
  /** The delay of "slow". */
  ms?: number;
  /** How many commands "stop-script" lets the trip's first script run. Their writes stay. */
  after?: number;
}

export interface FrontOptions {
  /** False passes scripts on unchanged, so that Redis refuses Upstash's key-locking flag. So does WEIR_KEY_LOCKING=0. */
  keyLocking?: boolean;
  /** The engine that runs scripts. By default WEIR_LUA, or else "c". */
  lua?: LuaEngine;
  maxRequestBytes?: number;
  /** Once Redis has grown by this much, it refuses writes, and still reads and deletes. */
  maxRedisBytes?: number;
  /** Added to each trip: half on the way there, and half on the way back. */
  latencyMs?: number;
  /** The speed of one link, which all trips share. */
  bytesPerSecond?: number;
  port?: number;
  token?: string;
  /** Redis keeps its data in this folder, and finds it there at the next start. */
  dataDir?: string;
}

export interface Usage {
  trips: number;
  /** Billed commands: a script call counts, and so does each command that it runs. */
  commands: number;
  /** The bodies of requests and replies together. */
  bytes: number;
}

const WRONG_TOKEN = "WRONGPASS invalid or missing auth token";
const METHODS = new Set(["GET", "HEAD", "POST", "PUT"]);

export class Front {
  readonly token: string;
  /** Awaited before each trip runs, so a test can watch, hold or interleave it. */
  before: ((commands: Argument[][], request: IncomingMessage) => unknown) | undefined;
  /** Told of each script call on gopher-lua. */
  onScript: ((call: ScriptCall) => void) | undefined;

  readonly #redis: RedisServer;
  readonly #database: Database;
  readonly #link = new Link();
  readonly #maxRequestBytes: number;
  readonly #hung = new Set<ServerResponse>();
  readonly #streams = new Set<ServerResponse>();
  #http: Listening | undefined;
  #fault: (FaultOptions & { kind: Fault; times: number }) | undefined;
  #trips = 0;

  /** Starts a Redis of its own, and the front on a free port unless given one. */
  static async start(options: FrontOptions = {}): Promise<Front> {
    const front = new Front(options);
    try {
      await front.startRedis();
      front.#http = await listen((request, response) => {
        front.#serve(request, response).catch((error: Error) => {
          if (error instanceof Unreachable) return void request.socket.resetAndDestroy();
          const status = error instanceof Refusal ? error.status : 500;
          return front.#send(response, status, JSON.stringify({ error: error.message }));
        });
      }, options.port);
    } catch (error) {
      await front.stop();
      throw error;
    }
    return front;
  }

  private constructor(options: FrontOptions) {
    const { lua = process.env.WEIR_LUA || "c", keyLocking = process.env.WEIR_KEY_LOCKING !== "0" } = options;
    if (lua !== "c" && lua !== "gopher") throw new Failure(`WEIR_LUA is "${lua}": use "c" or "gopher"`);
    this.token = options.token ?? `local-${randomUUID()}`;
    this.#redis = new RedisServer(options.dataDir);
    this.#database = new Database(this.#redis, lua, keyLocking);
    this.#maxRequestBytes = options.maxRequestBytes ?? 10 * 1024 * 1024;
    this.latencyMs = options.latencyMs ?? 0;
    this.bytesPerSecond = options.bytesPerSecond ?? 0;
    this.setMaxRedisBytes(options.maxRedisBytes ?? 0);
  }

  get url(): string {
    return this.#http?.url ?? "";
  }

  get socket(): string {
    return this.#redis.socket;
  }

  get latencyMs(): number {
    return this.#link.latencyMs;
  }

  set latencyMs(ms: number) {
    this.#link.latencyMs = ms;
  }

  get bytesPerSecond(): number {
    return this.#link.bytesPerSecond;
  }

  /** 0 lifts the limit. */
  set bytesPerSecond(speed: number) {
    this.#link.bytesPerSecond = speed;
  }

  /** 0 lifts the limit. */
  setMaxRedisBytes(bytes: number): void {
    this.#database.maxBytes = bytes;
  }

  /**
   * Replaces any earlier fault. Only "slow", "lose-reply", "garbage", "full" and "stop-script" let commands run.
   * A "down" that strikes every trip also ends the open subscriptions.
   */
  fail(kind: Fault, options: FaultOptions = {}): void {
    const kinds: Fault[] = [...FAULTS, "stop-script"];
    if (!kinds.includes(kind)) throw new Error(`unknown fault "${kind}": use one of ${kinds.join(", ")}`);
    this.#fault = { ...options, kind, times: options.times ?? Number.POSITIVE_INFINITY };
    if (kind !== "down" || options.times !== undefined || options.when) return;
    for (const response of this.#streams) response.destroy();
  }

  heal(): void {
    this.#fault = undefined;
    for (const response of this.#hung) response.destroy();
  }

  /** Until a Redis listens at `socket` again, the front resets each connection. */
  async stopRedis(): Promise<void> {
    await this.#database.billed();
    await this.#redis.stop();
    await this.#database.disconnect();
  }

  /** Redis comes back without its scripts, and empty unless it has a data folder. */
  async startRedis(): Promise<void> {
    await this.stopRedis();
    await this.#redis.start();
    await this.#database.connect();
  }

  /** Runs a command straight on Redis: past any fault, and off the bill. */
  call(...command: (Argument | number)[]): Promise<unknown> {
    return this.#database.call(command.map((argument) => (typeof argument === "number" ? String(argument) : argument)));
  }

  /** Redis comes back empty, without its scripts. */
  async wipe(): Promise<void> {
    await Promise.all([this.call("FLUSHALL"), this.call("SCRIPT", "FLUSH")]);
  }

  /** Use since the start, or since an earlier reading. */
  async usage(since: Usage = { trips: 0, commands: 0, bytes: 0 }): Promise<Usage> {
    return {
      trips: this.#trips - since.trips,
      bytes: this.#link.bytes - since.bytes,
      commands: (await this.#database.billed()) - since.commands,
    };
  }

  /** Billed commands since Redis started, and those of `call`, by upper-case name. On gopher-lua, EVALSHA counts as EVAL. */
  commandsByName(): Promise<Record<string, number>> {
    return this.#database.commandsByName();
  }

  async measure(work: () => unknown): Promise<Usage> {
    const start = await this.usage();
    await work();
    return this.usage(start);
  }

  async stop(): Promise<void> {
    await this.#http?.stop();
    await this.stopRedis();
  }

  #strike(commands: Argument[][]): (FaultOptions & { kind: Fault }) | undefined {
    const fault = this.#fault;
    if (!fault || fault.times <= 0 || (fault.when && !fault.when(commands))) return undefined;
    fault.times -= 1;
    return fault;
  }

  async #serve(request: IncomingMessage, response: ServerResponse): Promise<void> {
    this.#trips += 1;
    const body = await readBody(request);
    await this.#link.carry(body.length);
    const [path = "/", query = ""] = (request.url ?? "/").split(/\?(.*)/s);
    if (!METHODS.has(request.method ?? "")) throw new Refusal(405, "ERR method not allowed");
    if (request.headers.authorization !== `Bearer ${this.token}`) {
      if (new URLSearchParams(query).get("_token") !== this.token) throw new Refusal(401, WRONG_TOKEN);
    }
    if (body.length > this.#maxRequestBytes) throw new Refusal(400, "ERR max request size exceeded");
    const trip = parseTrip(path, query, body);
    const format = parseFormat(request.headers, trip);

    if (this.before) await this.before(trip.commands, request);
    const fault = this.#strike(trip.commands);
    switch (fault?.kind) {
      case "slow":
        await sleep(fault.ms ?? 1000);
        break;
      case "hung":
        return keepWhileOpen(this.#hung, response);
      case "down":
        throw new Unreachable();
      case "5xx":
        return this.#send(response, 502, "<html><body>Bad gateway</body></html>", "text/html");
      case "quota":
        throw new Refusal(400, "ERR max requests limit exceeded. Limit: 500000, Usage: 500000");
      case "bad-token":
        throw new Refusal(401, WRONG_TOKEN);
    }

    const replies =
      trip.endpoint === "subscribe"
        ? []
        : await this.#database.run(trip, {
            full: fault?.kind === "full",
            stopAfter: fault?.kind === "stop-script" ? (fault.after ?? 1) : undefined,
            onScript: this.onScript,
          });
    if (fault?.kind === "lose-reply") return void response.destroy();
    if (fault?.kind === "garbage") return this.#send(response, 200, Buffer.from('{"result":[\xff\x00', "latin1"));
    if (trip.endpoint === "subscribe") {
      keepWhileOpen(this.#streams, response);
      return streamChannel(this.#redis, this.#link, String(trip.commands[0]?.[1]), response);
    }
    // With no replica to catch up, the token only has to advance.
    response.setHeader("upstash-sync-token", this.#trips.toString(16));
    const status = trip.endpoint === "command" && replies[0] instanceof Error ? 400 : 200;
    const type = format === "resp2" ? "application/octet-stream" : undefined;
    await this.#send(response, status, encodeReplies(trip, replies, format), type);
  }

  async #send(response: ServerResponse, status: number, body: Argument, type = "application/json"): Promise<void> {
    const length = Buffer.byteLength(body);
    await this.#link.carry(length);
    response.writeHead(status, { "content-type": type, "content-length": length }).end(body);
  }
}

function keepWhileOpen(responses: Set<ServerResponse>, response: ServerResponse): void {
  responses.add(response.once("close", () => responses.delete(response)));
}
