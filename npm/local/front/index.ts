// Upstash's REST API over a local Redis, with a bill and with faults on demand.
import { randomUUID } from "node:crypto";
import type { IncomingMessage, ServerResponse } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { type Listening, listen, readBody } from "../http.ts";
import { type Argument, type RedisServer, startRedis } from "../redis.ts";
import { Database } from "./database.ts";
import { encodeReplies, parseFormat, parseTrip, Refusal } from "./protocol.ts";

export const FAULTS = ["slow", "hung", "down", "lose-reply", "garbage", "5xx", "quota", "full", "bad-token"] as const;
export type Fault = (typeof FAULTS)[number];

export interface FaultOptions {
  /** How many trips it strikes; by default all, until `heal`. */
  times?: number;
  /** Which trips it strikes, by their commands. */
  when?: (commands: Argument[][]) => boolean;
  /** The delay of "slow". */
  ms?: number;
}

export interface FrontOptions {
  /** False passes scripts on unchanged, so that Redis refuses Upstash's key-locking flag. So does WEIR_KEY_LOCKING=0. */
  keyLocking?: boolean;
  maxRequestBytes?: number;
}

export interface Usage {
  trips: number;
  /** Billed commands: a script call counts, and so does each command that it runs. */
  commands: number;
}

const WRONG_TOKEN = "WRONGPASS invalid or missing auth token";
const METHODS = new Set(["GET", "HEAD", "POST", "PUT"]);

export class Front {
  readonly token = `local-${randomUUID()}`;
  /** Awaited before each trip runs, so a test can watch, hold or interleave it. */
  before: ((commands: Argument[][], request: IncomingMessage) => unknown) | undefined;

  readonly #redis: RedisServer;
  readonly #database: Database;
  readonly #maxRequestBytes: number;
  readonly #hung = new Set<ServerResponse>();
  #http!: Listening;
  #fault: (FaultOptions & { kind: Fault; times: number }) | undefined;
  #full = false;
  #trips = 0;

  /** Starts a Redis of its own, and the front on a free port. */
  static async start(options: FrontOptions = {}): Promise<Front> {
    const front = new Front(await startRedis(), options);
    front.#http = await listen((request, response) => {
      front.#serve(request, response).catch((error: Error) => {
        send(response, error instanceof Refusal ? error.status : 500, JSON.stringify({ error: error.message }));
      });
    });
    return front;
  }

  private constructor(redis: RedisServer, options: FrontOptions) {
    this.#redis = redis;
    this.#database = new Database(redis, options.keyLocking ?? process.env.WEIR_KEY_LOCKING !== "0");
    this.#maxRequestBytes = options.maxRequestBytes ?? 10 * 1024 * 1024;
  }

  get url(): string {
    return this.#http.url;
  }

  get socket(): string {
    return this.#redis.socket;
  }

  /** Replaces any earlier fault. Only "slow", "lose-reply", "garbage" and "full" let the commands run. */
  fail(kind: Fault, options: FaultOptions = {}): void {
    if (!FAULTS.includes(kind)) throw new Error(`unknown fault "${kind}": use one of ${FAULTS.join(", ")}`);
    this.#fault = { ...options, kind, times: options.times ?? Number.POSITIVE_INFINITY };
  }

  heal(): void {
    this.#fault = undefined;
    this.#setFull(false);
    for (const response of this.#hung) response.destroy();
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
  async usage(since: Usage = { trips: 0, commands: 0 }): Promise<Usage> {
    return { trips: this.#trips - since.trips, commands: (await this.#database.billed()) - since.commands };
  }

  async measure(work: () => unknown): Promise<Usage> {
    const start = await this.usage();
    await work();
    return this.usage(start);
  }

  async stop(): Promise<void> {
    await this.#http.stop();
    await this.#redis.stop();
  }

  #setFull(full: boolean): void {
    if (full !== this.#full) this.#database.setFull(full);
    this.#full = full;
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
        this.#hung.add(response.once("close", () => this.#hung.delete(response)));
        return;
      case "down":
        request.socket.resetAndDestroy();
        return;
      case "5xx":
        return send(response, 502, "<html><body>Bad gateway</body></html>", "text/html");
      case "quota":
        throw new Refusal(400, "ERR max requests limit exceeded. Limit: 500000, Usage: 500000");
      case "bad-token":
        throw new Refusal(401, WRONG_TOKEN);
    }
    this.#setFull(fault?.kind === "full");

    const replies = await this.#database.run(trip);
    if (fault?.kind === "lose-reply") return void response.destroy();
    if (fault?.kind === "garbage") return send(response, 200, Buffer.from('{"result":[\xff\x00', "latin1"));
    // With no replica to catch up, the token only has to advance.
    response.setHeader("upstash-sync-token", this.#trips.toString(16));
    const status = trip.endpoint === "command" && replies[0] instanceof Error ? 400 : 200;
    const type = format === "resp2" ? "application/octet-stream" : undefined;
    send(response, status, encodeReplies(trip, replies, format), type);
  }
}

function send(response: ServerResponse, status: number, body: string | Buffer, type = "application/json"): void {
  response.writeHead(status, { "content-type": type, "content-length": Buffer.byteLength(body) }).end(body);
}
