import { existsSync } from "node:fs";
import { join } from "node:path";
import { parseEnv } from "node:util";
import { LOCAL_SECRETS } from "../local/bindings.ts";
import { readText } from "./text.ts";

export type Secrets = Record<string, string | undefined>;

export const REQUIRED_SECRETS = ["UPSTASH_REDIS_REST_URL", "UPSTASH_REDIS_REST_TOKEN", "WEIR_SECRET"];

/** Where `weir redis` listens. `weir init` writes these, so that `wrangler dev` and Vite find it. */
export const LOCAL_REDIS = {
  UPSTASH_REDIS_REST_URL: "http://127.0.0.1:8079",
  UPSTASH_REDIS_REST_TOKEN: "local-redis-token-for-development",
};

/** A file of NAME=value lines. An empty value counts as unset. */
export function readSecrets(path: string): Secrets {
  // Node drops a carriage return, which would join the lines of a file that ends them with nothing else.
  const text = readText(path).replace(/\r\n?/g, "\n");
  return Object.fromEntries(Object.entries(parseEnv(text)).filter(([, value]) => value));
}

export function formatSecrets(secrets: Secrets): string {
  return Object.entries(secrets)
    .map(([name, value]) => `${name}='${value}'\n`)
    .join("");
}

/** The files that wrangler reads for a local run. A later one overrides an earlier one. */
export function localSecretsFiles(folder: string, env?: string): string[] {
  const present = (names: string[]) => names.map((name) => join(folder, name)).filter((path) => existsSync(path));
  const [devVars] = present(env ? [`.dev.vars.${env}`, ".dev.vars"] : [".dev.vars"]);
  return devVars ? [devVars] : present([".env", ".env.local", ...(env ? [`.env.${env}`, `.env.${env}.local`] : [])]);
}

/** The secrets of a local run: the folder's own, over the well-known local ones. */
export function developmentSecrets(folder: string, env?: string): Secrets {
  return Object.assign({}, LOCAL_SECRETS, ...localSecretsFiles(folder, env).map(readSecrets));
}

/** An environment has a file of its own, so that staging is never handed production's Redis. */
export function deploySecretsFile(env?: string): string {
  return env ? `.deploy.vars.${env}` : ".deploy.vars";
}

/** Whether these secrets name a Redis other than the one that the command starts. */
export function hasOwnRedis(secrets: Secrets): boolean {
  return !!secrets.UPSTASH_REDIS_REST_URL && secrets.UPSTASH_REDIS_REST_TOKEN !== LOCAL_REDIS.UPSTASH_REDIS_REST_TOKEN;
}

/** A binding may list several keys, for rotation. */
export function keysIn(list = ""): string[] {
  return list.split(",").map((key) => key.trim());
}

export function isLoopback(url: URL): boolean {
  return /^((.+\.)?localhost\.?|127(\.\d+){3}|\[::1\])$/.test(url.hostname);
}
