import { existsSync } from "node:fs";
import { join } from "node:path";
import { parseEnv } from "node:util";
import { LOCAL_SECRETS } from "../local/bindings.ts";
import { readText } from "./config.ts";

export type Secrets = Record<string, string | undefined>;

/** A file of NAME=value lines. An empty value counts as unset. */
export function readSecrets(path: string): Secrets {
  return Object.fromEntries(Object.entries(parseEnv(readText(path))).filter(([, value]) => value));
}

export function formatSecrets(secrets: Secrets): string {
  return Object.entries(secrets)
    .map(([name, value]) => `${name}='${value}'\n`)
    .join("");
}

/** The secrets of a local run: the folder's .dev.vars, over the well-known local ones. */
export function developmentSecrets(folder: string): Secrets {
  const path = join(folder, ".dev.vars");
  return { ...LOCAL_SECRETS, ...(existsSync(path) && readSecrets(path)) };
}

/** A binding may list several keys, for rotation. */
export function keysIn(list = ""): string[] {
  return list.split(",").map((key) => key.trim());
}

export function isLoopback(url: URL): boolean {
  return /^(localhost|127(\.\d+){3}|\[::1\])$/.test(url.hostname);
}
