import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { createClient, RESP_TYPES } from "@redis/client";
import { Failure } from "../lib/failure.ts";
import { scratch } from "../lib/scratch.ts";

export type Argument = string | Buffer;

/** Status replies are strings and bulk replies are bytes. */
export type Reply = null | number | string | Buffer | Error | Reply[];

export interface RedisServer {
  /** For `redis-cli -s`. */
  socket: string;
  /** Commands sent in one tick run in order, with none between them. An error is a reply. */
  send(command: Argument[]): Promise<Reply>;
  stop(): Promise<void>;
}

/** Starts an empty Redis, or the program named by WEIR_REDIS_SERVER, on a private socket. */
export async function startRedis(): Promise<RedisServer> {
  const program = process.env.WEIR_REDIS_SERVER || "redis-server";
  const folder = scratch();
  const socket = join(folder, "socket");
  const server = spawn(program, ["--port", "0", "--unixsocket", socket, "--save", "", "--dir", folder], {
    stdio: ["ignore", "pipe", "inherit"],
  });
  const discard = () => server.kill("SIGKILL");
  process.once("exit", discard);

  await once(server, "spawn").catch(() => {
    throw new Failure(`${program} is not on PATH: install Redis 7 or later, or name a program in WEIR_REDIS_SERVER`);
  });
  await new Promise<void>((resolve, reject) => {
    let last = "";
    createInterface(server.stdout).on("line", (line) => {
      last = line;
      if (/ready to accept connections/i.test(line)) resolve();
    });
    server.once("close", () => reject(new Failure(`${program} did not start: ${last}`)));
  });

  const client = createClient({
    RESP: 2,
    socket: { path: socket, tls: false, reconnectStrategy: false },
    commandOptions: { timeout: undefined, typeMapping: { [RESP_TYPES.BLOB_STRING]: Buffer } },
  });
  // A lost connection reaches callers as the replies to their commands.
  client.on("error", () => {});
  await client.connect();

  return {
    socket,
    send: (command) => client.sendCommand<Reply>(command).catch((error: Error) => error),
    async stop() {
      if (client.isOpen) client.destroy();
      process.off("exit", discard);
      discard();
    },
  };
}
