import { existsSync, readFileSync } from "node:fs";
import { dirname } from "node:path";
import { pathToFileURL } from "node:url";
import { parse, type TomlTable } from "smol-toml";
import { Failure } from "./failure.ts";
import { packaged } from "./paths.ts";
import { hasBuiltInOrigin } from "./project.ts";
import { readText } from "./text.ts";

/** `hasOrigin` says that a wrapped handler or an ORIGIN binding stands in for the config's `origin`. */
interface Validator {
  check_config(text: string, hasOrigin?: boolean): string | undefined;
  explain(text: string, method: string, url: string, hasOrigin?: boolean): string;
}

/** The Worker's own Wasm, so the command and a deployment never disagree about a config. */
export async function validator(): Promise<Validator> {
  const wasm = await import(pathToFileURL(packaged("build/weir.js")).href);
  wasm.initSync({ module: readFileSync(packaged("build/weir_bg.wasm")) });
  return wasm;
}

/** The text of a config that the Worker accepts. */
export async function readConfig(path: string, hasOrigin = hasBuiltInOrigin(dirname(path))): Promise<string> {
  if (!existsSync(path)) throw new Failure(`${path} does not exist: name a file with --config, or run "weir init"`);
  const text = readText(path);
  await checkConfig(path, text, hasOrigin);
  return text;
}

export async function checkConfig(source: string, text: string, hasOrigin = false): Promise<void> {
  const errors = (await validator()).check_config(text, hasOrigin)?.trim().split("\n");
  if (!errors) return;
  if (errors.length === 1) throw new Failure(`${source}: ${errors[0]}`);
  throw new Failure(`${source} has ${errors.length} errors:\n  ${errors.join("\n  ")}`);
}

export type RouteConfig = {
  path: string;
  methods?: string[];
  limits?: { name: string; by?: string; plan?: string }[];
  cache?: string;
  count?: { counter: string };
  ranking?: string;
  snapshot?: string;
};

/** The parts of a valid config that these tools look at. */
export type Config = TomlTable & {
  origin?: string;
  redis?: { prefix?: string };
  jwt?: { jwks_url?: string };
  limits?: Record<string, TomlTable>;
  counters?: Record<string, TomlTable>;
  rankings?: Record<string, TomlTable>;
  queues?: Record<string, { push?: string }>;
  routes?: RouteConfig[];
};

export function parseConfig(text: string): Config {
  return parse(text, { integersAsBigInt: "asNeeded" });
}
