import { hash } from "node:crypto";
import type { Argument, RedisServer, Reply } from "../redis.ts";
import { KeyLocking } from "./key-locking.ts";
import { commandName, objection, Refusal, type Trip } from "./protocol.ts";

/** Upstash's pay-as-you-go price: $0.20 per 100,000. */
export const DOLLARS_PER_COMMAND = 0.2 / 100_000;

// Upstash's free commands, and the two that only frame a transaction.
const FREE = new Set("AUTH HELLO SELECT COMMAND CONFIG INFO PING RESET QUIT MULTI EXEC CLIENT".split(" "));

function asText(reply: Reply): unknown {
  if (reply instanceof Error) throw reply;
  if (Array.isArray(reply)) return reply.map(asText);
  return Buffer.isBuffer(reply) ? reply.toString() : reply;
}

/** A real Redis that runs and bills commands as an Upstash database does. */
export class Database {
  readonly #redis: RedisServer;
  readonly #keyLocking: KeyLocking | undefined;
  #unbilled = 0;

  constructor(redis: RedisServer, keyLocking: boolean) {
    this.#redis = redis;
    this.#keyLocking = keyLocking ? new KeyLocking() : undefined;
  }

  run(trip: Trip): Promise<Reply[]> {
    if (trip.endpoint === "multi-exec") return this.#transact(trip.commands);
    return Promise.all(trip.commands.map((command) => this.#run(command)));
  }

  /** Runs a command of the caller's own, which is left off the bill. Replies are text; errors are thrown. */
  async call(command: Argument[]): Promise<unknown> {
    if (!FREE.has(commandName(command))) this.#unbilled += 1;
    return asText(await this.#redis.send(command));
  }

  /** Redis's own statistics count each command inside a script, as the bill does, at no cost per trip. */
  async billed(): Promise<number> {
    let total = -this.#unbilled;
    const statistics = String(await this.#redis.send(["INFO", "commandstats"]));
    for (const [, name = "", calls] of statistics.matchAll(/^cmdstat_([^|:]+)[^:]*:calls=(\d+)/gm)) {
      if (!FREE.has(name.toUpperCase())) total += Number(calls);
    }
    return total;
  }

  /** A full database refuses writes, and still reads and deletes. It holds from the next command on. */
  setFull(full: boolean): void {
    void this.#redis.send(["CONFIG", "SET", "maxmemory", full ? "1" : "0"]);
  }

  async #run(command: Argument[]): Promise<Reply> {
    const name = commandName(command);
    const refused = objection(name, command);
    if (refused) return new Error(refused);
    return asUpstash(command, await this.#redis.send(this.#keyLocking?.translate(name, command) ?? command));
  }

  async #transact(commands: Argument[][]): Promise<Reply[]> {
    const refused = commands.map((command) => objection(commandName(command), command)).find(Boolean);
    if (refused) throw new Refusal(400, refused);
    void this.#redis.send(["MULTI"]);
    const queued = Promise.all(commands.map((command) => this.#run(command)));
    const replies = await this.#redis.send(["EXEC"]);
    if (Array.isArray(replies)) return commands.map((command, index) => asUpstash(command, replies[index] ?? null));
    const cause = [...(await queued), replies].find((reply) => reply instanceof Error);
    throw new Refusal(400, cause?.message ?? "EXECABORT Transaction discarded");
  }
}

function asUpstash(command: Argument[], reply: Reply): Reply {
  if (reply instanceof Error) {
    return reply.message.startsWith("OOM") ? new Error("ERR DB capacity quota exceeded") : reply;
  }
  // SCRIPT LOAD answers with the digest of the script as it was sent.
  const loaded = Buffer.isBuffer(reply) && command.length === 3 && commandName(command) === "SCRIPT";
  return loaded ? Buffer.from(hash("sha1", command[2] ?? "")) : reply;
}
