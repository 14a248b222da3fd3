import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { parseArgs } from "node:util";
import { readConfig } from "../lib/config.ts";
import { Failure, wholeNumber } from "../lib/failure.ts";
import { exitOnSignal } from "../lib/lifetime.ts";
import { findDatabase, findWranglerFile, parseWranglerFile } from "../lib/project.ts";
import { developmentSecrets, formatSecrets, isLoopback, LOCAL_REDIS } from "../lib/secrets.ts";
import { updateTypes } from "../lib/types.ts";
import { migrateLocal, stateFolder } from "./dev/database.ts";
import { claimPort } from "./dev/port.ts";
import { startLocalRedis, startSwitch } from "./dev/redis.ts";

/** `wrangler dev` and Vite apply no migrations, and Weir needs its tables. */
async function migrateProject(env?: string): Promise<void> {
  const file = findWranglerFile(".");
  if (!file) return;
  const settings = parseWranglerFile(file);
  const database = findDatabase(".", (env && settings.env?.[env]) || settings);
  if (database) await migrateLocal(file, database, stateFolder("."), env);
}

async function runAlongside([program = "", ...args]: string[]): Promise<never> {
  const child = spawn(program, args, { stdio: "inherit" });
  process.once("exit", () => child.kill());
  const [code] = await once(child, "exit").catch((error) => {
    throw new Failure(`cannot run ${program} (${error.code})`);
  });
  process.exit(code ?? 1);
}

export async function run(args: string[]): Promise<void> {
  const { values, positionals: command } = parseArgs({
    args,
    allowPositionals: true,
    options: { port: { type: "string" }, env: { type: "string" }, persist: { type: "boolean", default: false } },
  });
  exitOnSignal();
  if (existsSync("weir.toml")) updateTypes("weir.toml", await readConfig("weir.toml"));
  const own = developmentSecrets(".", values.env);
  const named = URL.parse(own.UPSTASH_REDIS_REST_URL ?? "");
  const wanted = { ...LOCAL_REDIS, ...(named && isLoopback(named) && own) };
  const usualPort = new URL(wanted.UPSTASH_REDIS_REST_URL).port;
  const port = await claimPort(wholeNumber("port", values.port ?? usualPort, 0, 65_535));
  const token = wanted.UPSTASH_REDIS_REST_TOKEN;

  const [redis] = await Promise.all([
    startLocalRedis(".", values.persist, { port, token }),
    migrateProject(values.env),
  ]);
  const isNamed = named && isLoopback(named) && Number(named.port) === port && own.UPSTASH_REDIS_REST_TOKEN === token;
  console.log(`Redis is running at ${redis.url}
To look inside: redis-cli -s ${redis.socket}

${isNamed ? "Your local secrets point to it:" : "For your Worker to use it, put these in .dev.vars:"}
${formatSecrets({ UPSTASH_REDIS_REST_URL: redis.url, UPSTASH_REDIS_REST_TOKEN: token })}
${await startSwitch(redis, command.length === 0)}

Ctrl-C stops it, and ${values.persist ? "the data stays in .wrangler/state" : "discards its data (--persist keeps it)"}.`);
  if (command.length > 0) await runAlongside(command);
}
