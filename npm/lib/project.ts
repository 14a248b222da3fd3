// A user's project: the folder that holds weir.toml and a wrangler config.
import { existsSync } from "node:fs";
import { join, resolve } from "node:path";
import { type ParseError, parse as parseJsonc, printParseErrorCode } from "jsonc-parser";
import { parse as parseToml } from "smol-toml";
import { Failure } from "./failure.ts";
import { readText } from "./text.ts";

/** In the order in which wrangler prefers them. */
const WRANGLER_FILES = ["wrangler.json", "wrangler.jsonc", "wrangler.toml"];

export const CRON = "* * * * *";

export interface Database {
  binding: string;
  database_name?: string;
  database_id?: string;
  jurisdiction?: string;
  migrations_dir?: string;
}

/** The settings of a wrangler config, or of one of its environments, that the command looks at. */
export interface WorkerSettings {
  name?: string;
  main?: string;
  compatibility_date?: string;
  compatibility_flags?: string[];
  pages_build_output_dir?: string;
  build?: { command?: string };
  vars?: Record<string, unknown>;
  secrets?: { required?: string[] };
  d1_databases?: Database[];
  services?: { binding: string; service: string }[];
  triggers?: { crons?: string[] };
  rules?: { type: string; globs: string[]; fallthrough?: boolean }[];
  route?: Route;
  routes?: Route[];
  placement?: { mode?: string; region?: string; hint?: string };
  cache?: { enabled?: boolean };
  env?: Record<string, WorkerSettings>;
}

export type Route = string | { pattern: string; custom_domain?: boolean };

/** Looks in this folder only. Wrangler's own search goes on to the parents, which may hold another Worker. */
export function findWranglerFile(folder: string): string | undefined {
  return WRANGLER_FILES.map((name) => join(folder, name)).find((path) => existsSync(path));
}

export function parseWranglerFile(path: string, text = readText(path)): WorkerSettings {
  try {
    if (path.endsWith(".toml")) return parseToml(text);
    const errors: ParseError[] = [];
    const settings = parseJsonc(text, errors, { allowTrailingComma: true });
    const [first] = errors;
    if (!first) return settings;
    throw new Error(`line ${text.slice(0, first.offset).split("\n").length}: ${printParseErrorCode(first.error)}`);
  } catch (error) {
    throw new Failure(`${path}: ${(error as Error).message}`);
  }
}

/** Whether the user wrote this entry. A framework's may be in a package, or be written by each build. */
export function isOwnEntry(folder: string, main: string): boolean {
  return existsSync(resolve(folder, main)) && !/^(\.\/)?(\.[^./][^/]*|node_modules|dist|build)\//.test(main);
}

/** The trigger that runs Weir's cron. */
export function cronOf({ vars }: WorkerSettings): string {
  return String(vars?.WEIR_CRON ?? CRON);
}

/** Says what stands in for `origin` in weir.toml, if anything does. */
export function builtInOrigin(folder: string, { main, services }: WorkerSettings): string | undefined {
  const entry = main && resolve(folder, main);
  // Any entry but a bare `weir(config)` is an application, even if it calls Weir from another module.
  if (entry && !(existsSync(entry) && /\bweir\(\s*\w+\s*\)/.test(readText(entry)))) return "your Worker's handler";
  const bound = services?.find(({ binding }) => binding === "ORIGIN");
  return bound && `the Worker "${bound.service}", bound as ORIGIN`;
}

/** Whether any environment of the project in this folder has an origin that weir.toml need not name. */
export function hasBuiltInOrigin(folder: string): boolean {
  const file = findWranglerFile(folder);
  if (!file) return false;
  const settings = parseWranglerFile(file);
  return [settings, ...Object.values(settings.env ?? {})].some((each) => builtInOrigin(folder, each));
}

/** The D1 binding that the Worker gives Weir, provided that it has Weir's migrations and not an application's. */
export function findDatabase(folder: string, { d1_databases = [] }: WorkerSettings): Database | undefined {
  const named = (name: string) => d1_databases.find(({ binding }) => binding === name);
  const shared = named("DB");
  const migrations = resolve(folder, shared?.migrations_dir ?? "migrations");
  return named("WEIR_DB") ?? (existsSync(join(migrations, "0001_limits.sql")) ? shared : undefined);
}
