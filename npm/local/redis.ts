import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { createClient, ErrorReply, RESP_TYPES } from "@redis/client";
import { Failure } from "../lib/failure.ts";
import { packaged } from "../lib/paths.ts";
import { scratch } from "../lib/scratch.ts";

export type Argument = string | Buffer;

/** Status replies are strings and bulk replies are bytes. */
export type Reply = null | number | string | Buffer | Error | Reply[];

export type LuaEngine = "c" | "gopher";

/** Redis is not running, or went away before it answered. */
export class Unreachable extends Error {
  constructor() {
    super("Redis is unreachable");
  }
}

export interface Connection {
  readonly isOpen: boolean;
  /** Commands sent in one tick run in order, with none between them. Redis's errors are replies. */
  send(command: Argument[]): Promise<Reply>;
  /** Resolves once Redis has confirmed it. The connection can then do nothing else. */
  subscribe(channel: string, onMessage: (message: string) => void, onLost: () => void): Promise<void>;
  close(): void;
}

/** A Redis process, or the program named by WEIR_REDIS_SERVER, on a private socket. */
export class RedisServer {
  /** For `redis-cli -s`. */
  readonly socket = join(scratch(), "socket");
  readonly #dataDir: string | undefined;
  #process: ChildProcess | undefined;

  /** With a folder, the data is kept there, and outlives the process. */
  constructor(dataDir?: string) {
    this.#dataDir = dataDir && resolve(dataDir);
  }

  async start(): Promise<void> {
    await this.stop();
    if (this.#dataDir) mkdirSync(this.#dataDir, { recursive: true });
    const settings = {
      port: "0",
      unixsocket: this.socket,
      dir: this.#dataDir ?? scratch(),
      save: "",
      appendonly: this.#dataDir ? "yes" : "no",
      // Its histograms would count against a limit on Redis's size.
      "latency-tracking": "no",
    };
    this.#process = await startProgram(
      process.env.WEIR_REDIS_SERVER || "redis-server",
      Object.entries(settings).flatMap(([name, value]) => [`--${name}`, value]),
      "install Redis 7 or later, or name a program in WEIR_REDIS_SERVER",
    );
  }

  async stop(): Promise<void> {
    const server = this.#process;
    // Redis writes its log before each reply, so killing it loses nothing that was acknowledged.
    if (server?.kill("SIGKILL")) await once(server, "exit");
  }

  /** With "gopher", this connection's scripts run on gopher-lua: see gopher-bridge.lua. */
  async connect(lua: LuaEngine = "c"): Promise<Connection> {
    const direct = await connect(this.socket);
    if (lua === "c") return direct;
    direct.close();
    const folder = scratch({ "init.lua": readFileSync(packaged("npm/local/front/gopher-bridge.lua")) });
    const socket = join(folder, "socket");
    await startProgram(
      "micro",
      ["-config-dir", folder, "-plugin", "list"],
      "install micro 2.0.15, which embeds gopher-lua",
      { WEIR_BRIDGE_REDIS: this.socket, WEIR_BRIDGE_SOCKET: socket },
    );
    return connect(socket);
  }
}

/** Resolves when the program says that it is ready. It is killed when this process ends. */
async function startProgram(program: string, args: string[], advice: string, env = {}): Promise<ChildProcess> {
  const child = spawn(program, args, { stdio: ["ignore", "pipe", "inherit"], env: { ...process.env, ...env } });
  const kill = () => child.kill("SIGKILL");
  process.once("exit", kill);
  child.once("close", () => process.off("exit", kill));

  await once(child, "spawn").catch(() => {
    throw new Failure(`${program} is not on PATH: ${advice}`);
  });
  return new Promise((resolve, reject) => {
    let last = "";
    createInterface(child.stdout).on("line", (line) => {
      last = line;
      if (/ready to accept connections/i.test(line)) resolve(child);
    });
    child.once("close", () => reject(new Failure(`${program} did not start: ${last}`)));
  });
}

async function connect(path: string): Promise<Connection> {
  const client = createClient({
    RESP: 2,
    socket: { path, tls: false, reconnectStrategy: false },
    commandOptions: { timeout: undefined, typeMapping: { [RESP_TYPES.BLOB_STRING]: Buffer } },
  });
  const unreachable = (): never => {
    throw new Unreachable();
  };
  // A lost connection reaches callers through their commands.
  client.on("error", () => {});
  await client.connect().catch(unreachable);
  return {
    get isOpen() {
      return client.isReady;
    },
    send: (command) =>
      client.sendCommand<Reply>(command).catch((error) => (error instanceof ErrorReply ? error : unreachable())),
    subscribe: (channel, onMessage, onLost) =>
      client.on("error", onLost).subscribe(channel, onMessage).catch(unreachable),
    close() {
      if (client.isOpen) client.destroy();
    },
  };
}
