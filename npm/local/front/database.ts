import { hash } from "node:crypto";
import type { Argument, Connection, LuaEngine, RedisServer, Reply } from "../redis.ts";
import { commandName, objection, Refusal, type Trip } from "./protocol.ts";
import { type Script, Scripts } from "./scripts.ts";

/** Upstash's pay-as-you-go price: $0.20 per 100,000. */
export const DOLLARS_PER_COMMAND = 0.2 / 100_000;

// Upstash's free commands, and those that only frame a transaction.
const FREE = new Set("AUTH HELLO SELECT COMMAND CONFIG INFO PING RESET QUIT MULTI EXEC DISCARD CLIENT".split(" "));

export interface ScriptCall extends Script {
  /** The time in Lua itself, without the script's commands. */
  luaMs: number;
}

export interface RunOptions {
  /** Refuses writes, and still reads and deletes. */
  full?: boolean;
  /** Stops the trip's first script once it has run this many commands. */
  stopAfter?: number;
  /** Only gopher-lua reports its calls, and not those in a transaction. */
  onScript?: (call: ScriptCall) => void;
}

function asText(reply: Reply): unknown {
  if (reply instanceof Error) throw reply;
  if (Array.isArray(reply)) return reply.map(asText);
  return Buffer.isBuffer(reply) ? reply.toString() : reply;
}

/** A real Redis that runs and bills commands as an Upstash database does. */
export class Database {
  /** Room beyond what Redis needed to start, or 0 for no limit. It holds from the next command on. */
  maxBytes = 0;

  readonly #server: RedisServer;
  readonly #lua: LuaEngine;
  readonly #scripts: Scripts;
  #connection: Connection | undefined;
  #connecting: Promise<Connection> | undefined;
  #startupBytes = 0;
  #maxMemory = 0;
  /** What to add to Redis's count: earlier connections' commands, less those that are off the bill. */
  #billAdjustment = 0;
  #lastBill = 0;

  constructor(server: RedisServer, lua: LuaEngine, keyLocking: boolean) {
    this.#server = server;
    this.#lua = lua;
    this.#scripts = new Scripts(keyLocking);
  }

  /** Connects again if Redis went away. Throws `Unreachable` until it is back. */
  async connect(): Promise<Connection> {
    if (this.#connection?.isOpen) return this.#connection;
    this.#connecting ??= this.#open().finally(() => {
      this.#connecting = undefined;
    });
    return this.#connecting;
  }

  async disconnect(): Promise<void> {
    await this.#connecting?.catch(() => {});
    this.#connection?.close();
  }

  async run(trip: Trip, options: RunOptions = {}): Promise<Reply[]> {
    const redis = await this.connect();
    this.#limitMemory(redis, options.full);
    const timed = this.#lua === "gopher" && trip.endpoint !== "multi-exec";
    let { stopAfter } = options;

    const run = async (sent: Argument[]): Promise<Reply> => {
      const refused = objection(commandName(sent), sent);
      if (refused) return new Error(refused);
      const { command, script } = this.#scripts.translate(sent, { stopAfter, maxMemory: this.#maxMemory });
      if (script) stopAfter = undefined;
      const timing = script && timed && options.onScript;
      const [reply, micros] = await Promise.all([redis.send(command), timing ? redis.send(["LUATIME"]) : null]);
      const ran = !(reply instanceof Error && reply.message.startsWith("NOSCRIPT"));
      if (timing && ran) timing({ digest: script.digest, source: script.source, luaMs: Number(micros) / 1000 });
      return asUpstash(sent, reply);
    };
    return trip.endpoint === "multi-exec" ? transact(redis, trip.commands, run) : Promise.all(trip.commands.map(run));
  }

  /** Runs a command of the caller's own, which is left off the bill. Replies are text; errors are thrown. */
  async call(command: Argument[]): Promise<unknown> {
    const redis = await this.connect();
    this.#limitMemory(redis);
    if (!FREE.has(commandName(command))) this.#billAdjustment -= 1;
    return asText(await redis.send(command));
  }

  async billed(): Promise<number> {
    const adjustment = this.#billAdjustment;
    const counts = await this.commandsByName().catch(() => undefined);
    if (counts) this.#lastBill = Object.values(counts).reduce((total, calls) => total + calls, adjustment);
    return this.#lastBill;
  }

  /** Redis's own statistics count each command inside a script, as the bill does, at no cost per trip. */
  async commandsByName(): Promise<Record<string, number>> {
    const redis = this.#connection?.isOpen ? this.#connection : await this.connect();
    const statistics = String(await redis.send(["INFO", "commandstats"]));
    const counts: Record<string, number> = {};
    for (const [, name = "", calls] of statistics.toUpperCase().matchAll(/^CMDSTAT_([^|:]+)[^:]*:CALLS=(\d+)/gm)) {
      if (!FREE.has(name)) counts[name] = (counts[name] ?? 0) + Number(calls);
    }
    return counts;
  }

  async #open(): Promise<Connection> {
    const redis = await this.#server.connect(this.#lua);
    const [memory] = await Promise.all([
      redis.send(["INFO", "memory"]),
      redis.send(["CONFIG", "SET", "maxmemory", "0"]),
      // Redis counts the commands that it replays from its log.
      redis.send(["CONFIG", "RESETSTAT"]),
    ]);
    this.#startupBytes = Number(/used_memory_startup:(\d+)/.exec(String(memory))?.[1]);
    this.#maxMemory = 0;
    this.#billAdjustment = this.#lastBill;
    this.#connection = redis;
    return redis;
  }

  #limitMemory(redis: Connection, full = false): void {
    const wanted = full ? 1 : this.maxBytes && this.#startupBytes + this.maxBytes;
    // If Redis is lost, the command that follows this one reports it.
    if (wanted !== this.#maxMemory) redis.send(["CONFIG", "SET", "maxmemory", String(wanted)]).catch(() => {});
    this.#maxMemory = wanted;
  }
}

async function transact(
  redis: Connection,
  commands: Argument[][],
  run: (command: Argument[]) => Promise<Reply>,
): Promise<Reply[]> {
  const refused = commands.map((command) => objection(commandName(command), command)).find(Boolean);
  if (refused) throw new Refusal(400, refused);
  const [, queued, replies] = await Promise.all([
    redis.send(["MULTI"]),
    Promise.all(commands.map(run)),
    redis.send(["EXEC"]),
  ]);
  if (Array.isArray(replies)) return commands.map((command, index) => asUpstash(command, replies[index] ?? null));
  const cause = [...queued, replies].find((reply) => reply instanceof Error);
  throw new Refusal(400, cause?.message ?? "EXECABORT Transaction discarded");
}

function asUpstash(command: Argument[], reply: Reply): Reply {
  if (reply instanceof Error) {
    return reply.message.startsWith("OOM") ? new Error("ERR DB capacity quota exceeded") : reply;
  }
  // SCRIPT LOAD answers with the digest of the script as it was sent.
  const loaded = Buffer.isBuffer(reply) && command.length === 3 && commandName(command) === "SCRIPT";
  return loaded ? Buffer.from(hash("sha1", command[2] ?? "")) : reply;
}
